"""Finds where the sentences of text or of glosses end, from what has arrived so far."""

from collections.abc import Callable, Sequence

from fairseq_divslt.backends.base import Unit
from fairseq_divslt.simul.sentences import english
from fairseq_divslt.simul.sentences.finder import Ending, Extent, Finder, Piece, silence_after
from fairseq_divslt.simul.sentences.stops import CLOSERS, OPENERS, Stop, stop_of
from fairseq_divslt.simul.sources.units import is_character

_COMMAS = tuple(",;:，、；：")
_ELLIPSES = ("..", "…")
_BRACKETS = {"「": 1, "『": 1, "（": 1, "“": 1, "」": -1, "』": -1, "）": -1, "”": -1}  # of Japanese and Chinese

# Lengths are in words. On TED talks, t5-small starts to lose clauses at about 70.
_SHORTEST = 3  # before a guessed end
_PUNCTUATED_LONG, _PUNCTUATED_LONGEST = 60, 80  # from the first on, a comma ends the sentence
_UNPUNCTUATED_LONG, _UNPUNCTUATED_LONGEST = 8, 24  # from the first on, the start of a clause ends it
_TRUST_AT_START, _TRUST_AFTER_MARK = 60, 120  # words without any mark after which a talk counts as unpunctuated
_LIVE_TALK = 30  # words without an end after which live text counts as a talk
_LONGEST_LINE, _LONGEST_TIMED_LINE = 100, 40  # beyond which a source counts as a talk


def is_talk(units: Sequence[Unit]) -> bool:
    """Tell whether a source is too long to be a test set's line."""
    return sum(map(_length_in_words, units)) > (_LONGEST_TIMED_LINE if units and units[0].time else _LONGEST_LINE)


def _length_in_words(unit: Unit) -> float:
    """Count a word as 1, and a Japanese or Chinese character as half."""
    return 0.5 if len(unit.text) == 1 and is_character(unit.text) else 1


class TextFinder(Finder):
    """Passes each unit of a text in the language `lang` on exactly once, and says where its sentences end.

    A line is cut only where it clearly holds several sentences, which the word after a stop must confirm. In a talk,
    a sure stop ends its sentence at once, and ends without a stop are guessed from pauses, capitals and length. No
    sentence outgrows a fixed length, nor the `most_tokens` of the model, so time and memory do not grow with a talk.
    """

    def __init__(
        self, extent: Extent, lang: str | None, count_tokens: Callable[[str], int] = len, most_tokens: int = 1 << 30
    ) -> None:
        self._extent, self._lang, self._count_tokens, self._most_tokens = extent, lang, count_tokens, most_tokens
        self._is_talk = extent is Extent.LONG
        self._trust: float | None = None  # how many more words may pass before the talk counts as unpunctuated
        self._cased = False  # a capital has been seen
        self._held: Unit | None = None  # a capitalised word that starts a sentence unless it starts a name
        self._start_sentence()

    def read(self, unit: Unit | None, last: bool) -> list[Piece]:
        pieces: list[Piece] = []
        if held := self._held:
            self._held = None
            if unit and unit.text[0].islower():
                pieces += self._end()
            pieces += self._add(held, last and not unit)
        if unit is None:
            return pieces or self._end()
        if self._units and (ending := self._ending_before(unit)):
            pieces += self._end(ending)
        elif self._is_talk and not last and self._may_start_unmarked(unit):
            self._held = unit
            return pieces
        return pieces + self._add(unit, last)

    def tick(self, time: float) -> list[Piece]:
        latest = self._held or (self._units[-1] if self._units else None)
        is_pause, is_long = silence_after(latest, time)
        if not (latest and is_pause):
            return []
        if self._stop is Stop.NONE:
            is_enough = self._may_guess
        else:
            is_enough = not (self._stop is Stop.UNLIKELY or self._is_quoting or latest.text.endswith(_ELLIPSES))
        return self.read(None, last=True) if is_long or (is_enough and not self._held) else []

    def _start_sentence(self) -> None:
        self._units: list[Unit] = []
        self._stop = Stop.NONE  # at the end of the previous unit, and still undecided
        self._words = 0.0
        self._bytes = self._open_brackets = self._straight_quotes = 0

    def _end(self, ending: Ending = Ending.FOUND) -> list[Piece]:
        self._start_sentence()
        return [(None, ending)]

    def _add(self, unit: Unit, last: bool) -> list[Piece]:
        text, size = unit.text, _length_in_words(unit)
        self._cased = self._cased or text != text.lower()
        if self._trust is None:  # a talk that starts in lower case probably has no punctuation either
            self._trust = 0 if text[0].islower() else _TRUST_AT_START
        if text.strip(CLOSERS) or not self._units:  # a closing quote by itself leaves the stop before it undecided
            self._stop = stop_of(text, self._lang, self._cased)
        is_marked = self._stop in (Stop.SURE, Stop.LIKELY) or text.rstrip(CLOSERS).endswith(_COMMAS)
        self._trust = _TRUST_AFTER_MARK if is_marked else self._trust - size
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
    def _may_guess(self) -> bool:
        """Tell whether the sentence may end here, although it has no stop."""
        is_long_enough = self._is_unpunctuated_talk and self._words >= _SHORTEST
        return is_long_enough and self._units[-1].text.lower() not in english.LINKING

    def _ending_before(self, unit: Unit) -> Ending | None:
        if self._stop is not Stop.NONE:
            found = self._follows_an_end(unit.text) and (self._is_talk or self._is_clear_end(unit.text))
        else:
            starts_clause = unit.text in english.CLAUSE_STARTERS and not self._units[-1].text.endswith(("ing", "s"))
            found = self._may_guess and not self._cased and starts_clause and self._words >= _UNPUNCTUATED_LONG
        longest = _UNPUNCTUATED_LONGEST if self._is_unpunctuated_talk else _PUNCTUATED_LONGEST
        return Ending.FOUND if found else Ending.LENGTH if self._words >= longest or self._overflows(unit) else None

    def _overflows(self, unit: Unit) -> bool:
        """Tell whether `unit` would not fit. A talk's sentence leaves room for a translation of twice its length."""
        most = self._most_tokens * (0.5 if self._is_talk else 0.9)
        may_overflow = self._bytes + len(unit.text.encode()) >= most  # counting bytes is quicker than tokenising
        return may_overflow and sum(self._count_tokens(one.text) for one in (*self._units, unit)) > most

    def _follows_an_end(self, text: str) -> bool:
        """Tell whether `text`, which comes after an undecided stop, starts a new sentence."""
        if not text.strip(CLOSERS) and (self._is_quoting or text not in OPENERS):
            return False
        word = text.lstrip(OPENERS) or text
        if self._stop is Stop.UNLIKELY:
            return word[0].isupper() and word.rstrip(",").lower() in english.STARTERS
        continues_quotation = self._open_brackets > 0 or word[0] in "とっ" or word.startswith(_COMMAS)
        return not continues_quotation and not (self._cased and word[0].islower())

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
        starts_plainly = word.rstrip(",").lower() in english.STARTERS or text[0] in OPENERS
        return word[0].isupper() and (ends_plainly or starts_plainly or before[-1] in "?!")

    def _may_start_unmarked(self, unit: Unit) -> bool:
        """Tell whether `unit` looks like the first word of a sentence, although no stop came before it."""
        if self._words < _SHORTEST or not unit.text.istitle():
            return False
        before = self._units[-1].text
        if unit.text == "A" and before.lower() in english.LETTERED:
            return False
        can_end = before[-1].isalnum() and before.lower() not in english.LINKING
        return can_end and unit.text.lower() in english.STARTERS and (before.islower() or self._is_unpunctuated_talk)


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
