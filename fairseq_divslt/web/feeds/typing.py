"""The feed of typed text."""

import re
import time
import unicodedata
from bisect import bisect_right
from itertools import accumulate
from typing import Any

from fairseq_divslt.backends.base import Unit
from fairseq_divslt.errors import UserError
from fairseq_divslt.simul.sources.units import character_units, clean_word, has_characters, is_character
from fairseq_divslt.web.feeds.base import Feed
from fairseq_divslt.web.limits import MOST_TYPED, WORK_SECONDS
from fairseq_divslt.web.models import Choice


class TypedFeed(Feed):
    """Translates the first sentence of a line while it is typed. It gets the line each time, and reads what is new.

    If the user has changed what was read, or the policy, the sentence is translated anew. Each sentence starts afresh,
    so a new feed goes on just as a lost one would have.
    """

    def read(self, line: str, ends: bool, choice: Choice) -> dict[str, Any]:
        """Translate more of `line`, which the user `ends` or may go on with.

        The update says whether there is `more` to do after a short while of work. Once the sentence has ended, it has
        the start of the line that was `used` for it, and the next call is given the rest.
        """
        if len(line) > MOST_TYPED:
            raise UserError(f"A request may hold {MOST_TYPED:,} characters.")
        pieces = _whole_pieces(line, ends, self._has_characters(line))
        if (choice, pieces[: len(self._read)]) != (self._chosen, self._read):
            self._choose(choice)
            self._restart()

        deadline, length = time.monotonic() + WORK_SECONDS, None
        for piece in pieces[len(self._read) :]:
            if not piece.isspace():
                self.model.kind.check_typed(clean_word(piece))
            self._read.append(piece)
            if (length := self._push(piece)) is not None or time.monotonic() > deadline:
                break
        more = len(self._read) < len(pieces)
        if length is None and ends and not more:
            length = self._push(None) or len(self._units)
        update = self._take_update() | {"more": more, "used": None}
        if length is not None:
            size = sum(_size(unit.text) for unit in self._units[:length])
            update["used"] = line[: bisect_right(list(accumulate(map(_size, line))), size)]
            self._restart()
        return update

    def _push(self, piece: str | None) -> int | None:
        """Read a piece, or None at the line's end. If that ends the sentence, return its length in units."""
        units: list[Unit | None] = [*self._receive(piece, None, piece is None)]
        self._units += filter(None, units)
        counted = "characters" if self._has_characters("".join(self._read)) else self.model.kind.counted
        for unit in units or [None] * (piece is None):
            for event in self._stream.read(unit, piece is None and (unit is None or unit is units[-1])):
                self._follow([event], counted)
                if event.ending:
                    self._captions.tentative = ""
                    return event.translated
        return None

    def _has_characters(self, text: str) -> bool:
        return self.model.kind.counted == "words" and has_characters(text)

    def _restart(self) -> None:
        super()._restart()
        self._receive = self.model.kind.receiver(self._stream.policy)
        self._read: list[str] = []
        self._units: list[Unit] = []


def _size(text: str) -> int:
    """Count the characters in such a way that text gives the same number as the units that are made of it."""
    return len(re.sub(r"[\s\ufeff]", "", unicodedata.normalize("NFD", text)))


def _whole_pieces(line: str, ends: bool, by_character: bool) -> list[str]:
    """Split `line` into spaces, words and, `by_character`, the characters of Japanese and Chinese.

    A last word is left out while it may be unfinished, so that mending it does not start the line again.
    """
    pieces: list[str] = []
    for run in re.findall(r"\s+|\S+", line):
        pieces += [" "] if run.isspace() else [unit.text for unit in character_units(run)] if by_character else [run]
    is_whole = ends or not pieces or pieces[-1] == " " or (by_character and is_character(pieces[-1]))
    return pieces if is_whole else pieces[:-1]
