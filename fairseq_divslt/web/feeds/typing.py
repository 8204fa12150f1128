"""The feed of typed text."""

import re
import time
from typing import Any

from fairseq_divslt.errors import UserError
from fairseq_divslt.simul.sources.units import character_units, clean_word, has_characters, is_character
from fairseq_divslt.web.feeds.base import Feed
from fairseq_divslt.web.limits import MOST_LINE, WORK_SECONDS
from fairseq_divslt.web.models import Choice


class TypedFeed(Feed):
    """Translates a line while it is typed. It is given the whole line each time, and reads only what is new.

    If the user has changed what was read, or the policy, the line is translated anew.
    """

    def read(self, line: str, ends: bool, choice: Choice) -> dict[str, Any]:
        """Translate more of `line`, which the user `ends` or may go on with.

        The update says whether there is `more` to do after a short while of work. Until the line is done, all of its
        translation stays in the caption.
        """
        if len(line) > MOST_LINE:
            raise UserError(f"A line may have {MOST_LINE:,} characters. Break this one into several.")
        kind = self.model.kind
        by_character = kind.counted == "words" and has_characters(line)
        pieces, unit = _whole_pieces(line, ends, by_character), "characters" if by_character else kind.counted
        for word in "".join(pieces).split():
            kind.check_typed(clean_word(word))
        if (choice, pieces[: len(self._read)]) != (self._chosen, self._read):
            self._choose(choice)
            self._restart()

        deadline = time.monotonic() + WORK_SECONDS
        for piece in pieces[len(self._read) :]:
            self._read.append(piece)
            self._push(piece, unit, complete=False)
            if time.monotonic() > deadline:
                break
        more = len(self._read) < len(pieces)
        if ends and not more:
            self._push(None, unit, last=True)
            update = self._take_update()
            self._restart()
            return {**update, "more": False}
        space = " " * self.model.backend.writes_spaces
        committed = space.join([*(sentence["text"] for sentence in self._finished), self._captions.committed])
        caption = {"committed": committed.rstrip(), "tentative": self._captions.tentative}
        return {"finished": [], "caption": caption, "more": more}

    def _restart(self) -> None:
        super()._restart()
        self._read: list[str] = []


def _whole_pieces(line: str, ends: bool, by_character: bool) -> list[str]:
    """Split `line` into spaces, words and, `by_character`, the characters of Japanese and Chinese.

    A last word is left out while it may be unfinished, so that mending it does not start the line again.
    """
    pieces: list[str] = []
    for run in re.findall(r"\s+|\S+", line):
        pieces += [" "] if run.isspace() else [unit.text for unit in character_units(run)] if by_character else [run]
    is_whole = ends or not pieces or pieces[-1] == " " or (by_character and is_character(pieces[-1]))
    return pieces if is_whole else pieces[:-1]
