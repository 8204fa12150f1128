"""Finds where the sentences of a talk end, from what has arrived so far."""

from fairseq_divslt.backends.base import Backend
from fairseq_divslt.simul.sources.characters import is_character
from fairseq_divslt.simul.sources.units import Unit
from fairseq_divslt.simul.talks import english
from fairseq_divslt.simul.talks.stops import CLOSERS, OPENERS, Stop, stop_of

# A unit to add to the open sentence, or None, and whether that sentence then ends.
Piece = tuple[Unit | None, bool]

_COMMAS = tuple(",;:，、；：")
_BRACKETS = {"「": 1, "『": 1, "（": 1, "“": 1, "」": -1, "』": -1, "）": -1, "”": -1}  # of Japanese and Chinese

# Lengths are in words.
_SHORTEST = 3  # before a guessed end
_PUNCTUATED_LONG, _PUNCTUATED_LONGEST = 80, 120  # from the first on, a comma ends the sentence
_UNPUNCTUATED_LONG, _UNPUNCTUATED_LONGEST = 8, 24  # from the first on, the start of a clause ends it
_TRUST_AT_START, _TRUST_AFTER_MARK = 60, 120  # words without any mark after which a talk counts as unpunctuated
_PAUSE = 600  # milliseconds


def length_in_words(unit: Unit) -> float:
    """Count a word as 1, and a Japanese or Chinese character as half."""
    return 0.5 if len(unit.text) == 1 and is_character(unit.text) else 1


class SentenceFinder:
    """Passes each unit of a talk on exactly once, and says where its sentences end.

    A sure stop ends its sentence at once. Where the next word decides, as after an abbreviation, the end comes with
    that word. Without punctuation, the ends are guessed from pauses, capitals and length. No sentence outgrows a
    fixed length, nor half of what the model takes, so neither time per word nor memory grows with the talk.
    """

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._trust: float | None = None  # how many more words may pass before the talk counts as unpunctuated
        self._cased = False  # a capital has been seen
        self._held: Unit | None = None  # a capitalised word that starts a sentence unless it starts a name
        self._start_sentence()

    def read(self, unit: Unit | None, last: bool) -> list[Piece]:
        """Take the next unit, or None if the one before was the `last`, and return what can now be passed on."""
        pieces: list[Piece] = []
        if held := self._held:
            self._held = None
            if unit and unit.text[0].islower():
                pieces += self._end()
            pieces += self._add(held, last and not unit)
        if unit is None:
            return pieces or self._end()
        if self._ends_before(unit):
            pieces += self._end()
        elif not last and self._may_start_unmarked(unit):
            self._held = unit
            return pieces
        return pieces + self._add(unit, last)

    def _start_sentence(self) -> None:
        self._previous: Unit | None = None
        self._stop = Stop.NONE  # at the end of the previous unit, and still undecided
        self._words = 0.0
        self._tokens = self._open_brackets = self._straight_quotes = 0

    def _end(self) -> list[Piece]:
        self._start_sentence()
        return [(None, True)]

    def _add(self, unit: Unit, last: bool) -> list[Piece]:
        text, size = unit.text, length_in_words(unit)
        self._cased = self._cased or text != text.lower()
        if self._trust is None:  # a talk that starts in lower case probably has no punctuation either
            self._trust = 0 if text[0].islower() else _TRUST_AT_START
        if text.strip(CLOSERS) or not self._previous:  # a closing quote by itself leaves the stop before it undecided
            self._stop = stop_of(text, self._backend.source_lang, self._cased)
        is_marked = self._stop in (Stop.SURE, Stop.LIKELY) or text.rstrip(CLOSERS).endswith(_COMMAS)
        self._trust = _TRUST_AFTER_MARK if is_marked else self._trust - size
        self._previous, self._words = unit, self._words + size
        self._tokens += self._backend.count_tokens(text)
        self._open_brackets += _BRACKETS.get(text, 0)
        self._straight_quotes += text == '"'
        if self._stop is Stop.SURE and (self._open_brackets > 0 or self._straight_quotes % 2):
            self._stop = Stop.LIKELY  # the closing mark comes as a unit of its own
        ends = last or self._stop is Stop.SURE or (self._words >= _PUNCTUATED_LONG and text.endswith(_COMMAS))
        if ends:
            self._start_sentence()
        return [(unit, ends)]

    @property
    def _is_punctuated(self) -> bool:
        return self._trust is None or self._trust > 0

    def _ends_before(self, unit: Unit) -> bool:
        previous = self._previous
        if previous is None:
            return False
        too_long = self._words >= (_PUNCTUATED_LONGEST if self._is_punctuated else _UNPUNCTUATED_LONGEST)
        if too_long or 2 * (self._tokens + self._backend.count_tokens(unit.text)) > self._backend.most_source_tokens:
            return True
        if self._stop is not Stop.NONE:
            return self._follows_an_end(unit.text)
        if self._is_punctuated or self._words < _SHORTEST or previous.text.lower() in english.LINKING:
            return False
        if unit.start is not None and previous.time is not None and unit.start - previous.time >= _PAUSE:
            return True
        starts_clause = unit.text in english.CLAUSE_STARTERS and not previous.text.endswith(("ing", "s"))
        return not self._cased and starts_clause and self._words >= _UNPUNCTUATED_LONG

    def _follows_an_end(self, text: str) -> bool:
        """Tell whether `text`, which comes after an undecided stop, starts a new sentence."""
        if not text.strip(CLOSERS) and (self._open_brackets > 0 or self._straight_quotes % 2 or text not in OPENERS):
            return False
        word = text.lstrip(OPENERS) or text
        if self._stop is Stop.UNLIKELY:
            return word[0].isupper() and word.rstrip(",").lower() in english.STARTERS
        continues_quotation = self._open_brackets > 0 or word[0] in "とっ" or word.startswith(_COMMAS)
        return not continues_quotation and not (self._cased and word[0].islower())

    def _may_start_unmarked(self, unit: Unit) -> bool:
        """Tell whether `unit` looks like the first word of a sentence, although no stop came before it."""
        if not (self._previous and self._words >= _SHORTEST and unit.text.istitle()):
            return False
        before = self._previous.text
        if unit.text == "A" and before.lower() in english.LETTERED:
            return False
        can_end = before[-1].isalnum() and before.lower() not in english.LINKING
        return can_end and unit.text.lower() in english.STARTERS and (before.islower() or not self._is_punctuated)
