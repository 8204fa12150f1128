"""Finds where the sentences of text or of glosses end, from what has arrived so far."""

import re
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from fairseq_divslt.backends.base import Backend, Unit
from fairseq_divslt.simul.sentences.finder import Ending, Extent, Finder, Piece, silence_after
from fairseq_divslt.simul.sentences.stops import CLOSERS, OPENERS, Stop, stop_of
from fairseq_divslt.simul.sources.units import is_character
from fairseq_divslt.text.punctuation import CASES, COMMA, CONTEXT, MARKS, STOP, unmarked

if TYPE_CHECKING:
    import numpy as np

    from fairseq_divslt.models.sentence_ends import TextEnds

_COMMAS = tuple(",;:，、；：")
_ELLIPSES = ("..", "…")
_BRACKETS = {"「": 1, "『": 1, "（": 1, "“": 1, "」": -1, "』": -1, "）": -1, "”": -1}  # of Japanese and Chinese

# Lengths are in words. On TED talks, t5-small starts to lose clauses at about 70.
_SHORTEST = 3  # before a guessed end
_PUNCTUATED_LONG, _PUNCTUATED_LONGEST = 60, 80  # from the first on, a comma ends the sentence
_UNPUNCTUATED_LONGEST = 24  # where no model restores the punctuation
_TRUST_AT_START, _TRUST_AFTER_MARK = 60, 120  # words without any mark after which a talk counts as unpunctuated
_LIVE_TALK = 30  # words without an end after which live text counts as a talk
_LONGEST_LINE, _LONGEST_TIMED_LINE = 100, 40  # beyond which a source counts as a talk

# A bare word is passed on once the chance of an end lies outside these bounds, or so many more words have come.
_DOUBTFUL, _LOOK_AHEAD = (0.02, 0.8), 2
_LIKELY_END, _POSSIBLE_END = 0.35, 0.01  # the chance that ends a sentence; that which will do before a capital
# The odds of an end grow with the square of the silence after a word, and of a sentence's length beyond the usual.
_DOUBLING_GAP, _USUAL_LENGTH = 200, 16  # milliseconds, and words

# English words that often start a sentence. Written with a capital, they seldom do anything else.
_STARTERS = re.compile(
    "a|after|all|also|although|an|and|as|at|because|before|both|but|children|each|eight|every|five|for|four|he|her|"
    "here|his|how|however|if|in|it|its|man|many|meanwhile|men|most|my|nine|now|on|one|our|people|seven|several|she|"
    "six|so|some|ten|that|the|their|then|there|these|they|this|those|three|two|we|what|when|where|while|who|why|"
    "woman|women|yet|you|young",
    re.IGNORECASE,
)
_LETTERED = ("class", "grade", "group", "hepatitis", "plan", "series", "type", "vitamin")  # `A` after these is a letter
_ONLY_ENGLISH = ("the", "and", "this", "that", "with", "you")  # tell the language, where the translator names none


def is_talk(units: Sequence[Unit]) -> bool:
    """Tell whether a source is too long to be a test set's line."""
    return sum(_length_in_words(u.text) for u in units) > (
        _LONGEST_TIMED_LINE if units and units[0].time else _LONGEST_LINE
    )


def _length_in_words(text: str) -> float:
    """Count a word as 1, and a Japanese or Chinese character as half."""
    return 0.5 if len(text) == 1 and is_character(text) else 1


class TextFinder(Finder):
    """Passes each unit of a text on exactly once, and says where its sentences end.

    A line is cut only where it clearly holds several sentences, which the word after a stop must confirm. In a talk,
    a sure stop ends its sentence at once, and ends without a stop are guessed from pauses and length. No
    sentence outgrows a fixed length, nor what the `backend` takes, so time and memory do not grow with a talk.
    """

    def __init__(self, extent: Extent, backend: Backend | None) -> None:
        self._extent, self._backend, self._lang = extent, backend, backend.source_lang if backend else None
        self._is_talk = extent is Extent.LONG
        self._trust: float | None = None  # how many more words may pass before the talk counts as unpunctuated
        self._cased = False  # a capital has been seen
        self._start_sentence()

    def read(self, unit: Unit | None, last: bool) -> list[Piece]:
        if unit is None:
            return self._end()
        self._note(unit.text)
        return self._pass(unit, last)

    def tick(self, time: float) -> list[Piece]:
        is_pause, is_long = silence_after(self._units[-1] if self._units else None, time)
        if not is_pause:
            return []
        if self._stop is Stop.NONE:
            is_enough = self._must_guess and self._words >= _SHORTEST
        else:
            is_enough = not (
                self._stop is Stop.UNLIKELY or self._is_quoting or self._units[-1].text.endswith(_ELLIPSES)
            )
        return self._end() if is_long or is_enough else []

    def _note(self, text: str) -> None:
        """Learn from the next unit's `text` whether the source has capitals, and punctuation."""
        self._cased = self._cased or text != text.lower()
        if self._trust is None:  # a talk that starts in lower case probably has no punctuation either
            self._trust = 0 if text[0].islower() else _TRUST_AT_START
        has_stop = stop_of(text, self._lang, self._cased) in (Stop.SURE, Stop.LIKELY)
        is_marked = has_stop or text.rstrip(CLOSERS).endswith(_COMMAS)
        self._trust = _TRUST_AFTER_MARK if is_marked else self._trust - _length_in_words(text)

    def _pass(self, unit: Unit, last: bool) -> list[Piece]:
        ending = self._ending_before(unit) if self._units else None
        return (self._end(ending) if ending else []) + self._add(unit, last)

    def _start_sentence(self) -> None:
        self._units: list[Unit] = []
        self._stop = Stop.NONE  # at the end of the previous unit, and still undecided
        self._words = 0.0
        self._bytes = self._open_brackets = self._straight_quotes = 0

    def _end(self, ending: Ending = Ending.FOUND) -> list[Piece]:
        self._start_sentence()
        return [(None, ending)]

    def _add(self, unit: Unit, last: bool) -> list[Piece]:
        text, size = unit.text, _length_in_words(unit.text)
        if text.strip(CLOSERS) or not self._units:  # a closing quote by itself leaves the stop before it undecided
            self._stop = stop_of(text, self._lang, self._cased)
        self._units.append(unit)
        self._words, self._bytes = self._words + size, self._bytes + len(text.encode()) + 1
        self._open_brackets += _BRACKETS.get(text, 0)
        self._straight_quotes += text == '"'
        self._is_talk = self._is_talk or (self._extent is Extent.LIVE and self._words >= _LIVE_TALK)
        if self._stop is Stop.SURE and self._is_quoting and self._is_talk:
            self._stop = Stop.LIKELY  # the closing mark comes as a unit of its own
        ending = Ending.LENGTH if self._words >= _PUNCTUATED_LONG and text.endswith(_COMMAS) else None
        if last or (self._is_talk and self._stop is Stop.SURE):
            ending = Ending.FOUND
        if ending:
            self._start_sentence()
        return [(unit, ending)]

    @property
    def _is_quoting(self) -> bool:
        return self._open_brackets > 0 or self._straight_quotes % 2 == 1

    @property
    def _is_unpunctuated_talk(self) -> bool:
        return self._is_talk and self._trust is not None and self._trust <= 0

    @property
    def _must_guess(self) -> bool:
        """Tell whether only pauses and length can end a sentence."""
        return self._is_unpunctuated_talk

    def _ending_before(self, unit: Unit) -> Ending | None:
        found = self._stop is not Stop.NONE and self._follows_an_end(unit.text)
        found = found and (self._is_talk or self._is_clear_end(unit.text))
        longest = _UNPUNCTUATED_LONGEST if self._must_guess else _PUNCTUATED_LONGEST
        return Ending.FOUND if found else Ending.LENGTH if self._words >= longest or self._overflows(unit) else None

    def _overflows(self, unit: Unit) -> bool:
        """Tell whether `unit` would not fit. A talk's sentence leaves room for a translation of twice its length."""
        if not (backend := self._backend):
            return False
        most = backend.most_source_tokens * (0.5 if self._is_talk else 0.9)
        may_overflow = self._bytes + len(unit.text.encode()) >= most  # counting bytes is quicker than tokenising
        return may_overflow and sum(backend.count_tokens(one.text) for one in (*self._units, unit)) > most

    def _follows_an_end(self, text: str) -> bool:
        """Tell whether `text`, which comes after an undecided stop, starts a new sentence."""
        if not text.strip(CLOSERS) and (self._is_quoting or text not in OPENERS):
            return False
        word = text.lstrip(OPENERS) or text
        if self._stop is Stop.UNLIKELY:
            return word[0].isupper() and bool(_STARTERS.fullmatch(word.rstrip(",")))
        continues_quotation = self._open_brackets > 0 or word[0] in "とっ" or word.startswith(_COMMAS)
        return not continues_quotation and not (self._cased and word[0].islower() and word.islower())

    def _is_clear_end(self, text: str) -> bool:
        """Tell whether there is no doubt that `text` starts a new sentence, and what precedes it is one."""
        written, word = " ".join(unit.text for unit in self._units), text.lstrip(OPENERS) or "A"
        before = written.replace(" .", ".").rpartition(" ")[2]  # tokenised text sets the stop of `mr .` apart
        if Stop.UNLIKELY in (self._stop, stop_of(before, self._lang, self._cased)) or self._straight_quotes % 2:
            return False
        if not any(map(str.isalpha, written)) or not word[0].isalnum():  # the number of a list's item, or `! !`
            return False
        if self._stop is Stop.SURE:
            return True
        ends_plainly = before.rstrip(CLOSERS).endswith(".") and not before.rstrip(CLOSERS).endswith(_ELLIPSES)
        starts_plainly = bool(_STARTERS.fullmatch(word.rstrip(","))) or text[0] in OPENERS
        return word[0].isupper() and (ends_plainly or starts_plainly or before[-1] in "?!")


class RestoringFinder(TextFinder):
    """Also asks a `model`, or else the English one, for the ends, commas and capitals that a talk lacks.

    A bare word is held back until the model is sure of it. It gets no capital or mark that the translator could not
    read, as one that was trained without them cannot.
    """

    def __init__(self, extent: Extent, backend: Backend | None, model: "TextEnds | None" = None) -> None:
        super().__init__(extent, backend)
        self._model, self._unreadable = model, backend.unreadable if backend else lambda text: ()
        self._is_talk, self._knows_language = self._is_talk or bool(model), bool(model) or self._lang == "en"
        self._context: deque[str] = deque(maxlen=CONTEXT)  # the latest words, bare, the held ones among them
        self._held: list[Unit] = []

    def read(self, unit: Unit | None, last: bool) -> list[Piece]:
        if unit is None:
            return self._release(ends=True) or self._end()
        self._note(unit.text)
        self._context.append(unmarked(unit.text).lower() or unit.text)
        self._knows_language = self._knows_language or (not self._lang and self._context[-1] in _ONLY_ENGLISH)
        self._held.append(unit)
        if self._knows_language and self._is_unpunctuated_talk:
            return self._release(ends=last)
        held, self._held = self._held, []
        pieces = self._end() if len(held) == 1 and self._starts_unmarked(unit.text) else []
        return pieces + [piece for one in held for piece in self._pass(one, last and one is unit)]

    def tick(self, time: float) -> list[Piece]:
        is_pause, is_long = silence_after(self._held[-1] if self._held else None, time)
        return (self._release(is_long, time) if is_pause else []) + ([] if self._held else super().tick(time))

    @property
    def _must_guess(self) -> bool:
        return self._is_unpunctuated_talk and not self._knows_language

    def _chances(self) -> "np.ndarray":
        from fairseq_divslt.models.sentence_ends import english_model  # most text never needs it

        return (self._model or english_model()[0]).chances(self._context)

    def _starts_unmarked(self, text: str) -> bool:
        """Tell whether `text` starts a sentence of an English talk, although its writer has left out the stop."""
        if not (self._is_talk and self._words >= _SHORTEST and text.istitle() and _STARTERS.fullmatch(text)):
            return False
        before = self._units[-1].text
        is_plain = before.islower() and before[-1].isalpha() and not (text == "A" and before in _LETTERED)
        least = _POSSIBLE_END * (10 if text == "The" else 1)  # which also starts many names
        return self._knows_language and is_plain and bool(self._chances()[-2, STOP:].sum() > least)

    def _release(self, ends: bool, now: float | None = None) -> list[Piece]:
        """Restore the held words that are decided. All are if the last `ends` a sentence, or at a pause `now`."""
        pieces: list[Piece] = []
        for chances in self._chances()[-len(self._held) :] if self._held else ():
            unit, *ahead = self._held
            is_doubtful = _DOUBTFUL[0] < chances[STOP:].sum() < _DOUBTFUL[1]
            if is_doubtful and len(ahead) < _LOOK_AHEAD and not (ends or now):
                break
            gap = max(0, ((ahead[0].start if ahead else now) or 0) - (unit.time or 0))
            marks, case = chances.sum(1), CASES[chances.sum(0).argmax()]
            marks[COMMA] *= 1 + min(gap / _DOUBLING_GAP, 2) ** 2  # a short silence is as much a sign of a comma
            boost = (1 + (gap / _DOUBLING_GAP) ** 2) * max(1, self._words / _USUAL_LENGTH) ** 2
            end, other = boost * marks[STOP:].sum(), marks[:STOP].sum()
            is_end = end > _LIKELY_END * (end + other) and self._words + 1 >= _SHORTEST
            is_end = is_end or (ends and not ahead)
            mark = MARKS[STOP + marks[STOP:].argmax() if is_end else marks[:STOP].argmax()]
            word = case(unit.text) if unit.text.islower() else unit.text
            word = word if self._units else word[0].upper() + word[1:]
            forms = word + mark * word[-1].isalnum(), unit.text + mark * word[-1].isalnum(), word, unit.text
            lacking = set(self._unreadable(unit.text))
            text = next(form for form in forms if lacking.issuperset(self._unreadable(form)))
            pieces += self._pass(replace(unit, text=text), bool(is_end))
            self._held = ahead
        return pieces


class GlossFinder(Finder):
    """Ends a sentence of glosses at a pause, or after `longest` of them. In a recording, a short pause will do."""

    def __init__(self, extent: Extent, longest: int) -> None:
        self._is_recording, self._longest = extent is Extent.LONG, longest
        self._units: list[Unit] = []

    def read(self, unit: Unit | None, last: bool) -> list[Piece]:
        pieces = self._end(Ending.LENGTH) if unit and len(self._units) == self._longest else []
        self._units += [unit] if unit else []
        return pieces + super().read(unit, last)

    def tick(self, time: float) -> list[Piece]:
        is_pause, is_long = silence_after(self._units[-1] if self._units else None, time)
        return self._end(Ending.FOUND) if is_long or (is_pause and self._is_recording) else []

    def _end(self, ending: Ending) -> list[Piece]:
        self._units = []
        return [(None, ending)]
