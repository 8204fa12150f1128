"""The feed of typed text."""

import re
import time
from dataclasses import replace
from typing import Any

from fairseq_divslt.errors import UserError
from fairseq_divslt.simul.captioner import Caption
from fairseq_divslt.simul.sources.characters import character_units, has_characters, is_character
from fairseq_divslt.simul.sources.units import clean_word
from fairseq_divslt.simul.talks.stops import CLOSERS, STOPS
from fairseq_divslt.web.feeds.base import Feed
from fairseq_divslt.web.limits import MOST_LINE, WORK_SECONDS
from fairseq_divslt.web.models import ServedModel, Setting
from fairseq_divslt.web.sentences import Sentences

_INNER_STOP = re.compile(rf"([{re.escape(STOPS)}][{re.escape(CLOSERS)}]*\s+|[。！？])[^\s{re.escape(CLOSERS)}]")


class TypedFeed(Feed):
    """Translates a line while it is typed. It is given the whole line each time, and reads only what is new.

    If the user has changed what was read, or the policy, the line is translated anew. A line is one sentence, unless
    a stop stands inside it: then its sentences are found as in a talk.
    """

    def __init__(self, model: ServedModel, setting: Setting) -> None:
        super().__init__(model, setting)
        self._is_talk = False
        self._start_line()

    def read(self, line: str, ends: bool, setting: Setting) -> dict[str, Any]:
        """Translate more of `line`, which the user `ends` or may go on with.

        The update says whether there is `more` to do after a short while of work. Until the line is done, all of its
        translation stays in the caption.
        """
        if len(line) > MOST_LINE:
            raise UserError(f"A line may have {MOST_LINE:,} characters. Break this one into several.")
        is_text = self.model.reads == "text"
        pieces = _whole_pieces(line, ends) if is_text else self._whole_glosses(line, ends)
        is_talk = is_text and bool(_INNER_STOP.search(line))
        if (setting, is_talk, pieces[: len(self._read)]) != (self._setting, self._is_talk, self._read):
            self._captioner.close()
            self._open(setting, long_form=is_talk)
            self._is_talk = is_talk
            self._start_line()

        unit = "signs" if not is_text else "characters" if has_characters(line) else "words"
        deadline = time.monotonic() + WORK_SECONDS
        for piece in pieces[len(self._read) :]:
            self._read.append(piece)
            self._gather(self._captioner.push_text(piece, complete=False), unit)
            if time.monotonic() > deadline:
                break
        more = len(self._read) < len(pieces)
        if ends and not more:
            self._gather(self._captioner.finish(), unit)
            update = self._sentences.take_update()
            self._start_line()
            return {**update, "more": False}
        space = " " if self.model.writes_spaces else ""
        committed = space.join([*(s.text for s in self._sentences.finished), self._sentences.committed.lstrip()])
        caption = {"committed": committed.rstrip(), "tentative": self._sentences.tentative}
        return {"finished": [], "caption": caption, "more": more}

    def _whole_glosses(self, line: str, ends: bool) -> list[str]:
        """Split `line` into spaces and whole glosses. Refuse an unknown one, which the model would guess at."""
        pieces = re.findall(r" |\S+", re.sub(r"\s+", " ", line if ends else re.sub(r"\S+$", "", line)))
        if unknown := [gloss for gloss in map(clean_word, "".join(pieces).split()) if gloss not in self.model.glosses]:
            examples = " ".join(self.model.glosses[:3])
            raise UserError(
                f"The model does not know {unknown[0]}. Letter case counts: it reads {examples}, and so on."
            )
        return pieces

    def _start_line(self) -> None:
        self._read: list[str] = []
        self._sentence_start = 0  # in words or characters
        self._sentences = Sentences(self.model.writes_spaces)

    def _gather(self, captions: list[Caption], unit: str) -> None:
        """Time the captions by the words or characters that have been read, as the lag of text counts in those."""
        count = len(self._read) - self._read.count(" ")
        for caption in captions:
            timed = replace(caption, time=count, start=self._sentence_start, end=None)
            self._sentences.add([timed], unit, self._setting.description)
            if caption.ends_sentence:
                self._sentence_start = count


def _whole_pieces(line: str, ends: bool) -> list[str]:
    """Split `line` into spaces, words, and characters of Japanese and Chinese.

    A last word is left out while it may be unfinished, so that mending it does not start the line again.
    """
    runs = re.findall(r"\s+|\S+", line)
    pieces = [piece for run in runs for piece in ([" "] if run.isspace() else [u.text for u in character_units(run)])]
    return pieces if ends or not pieces or pieces[-1] == " " or is_character(pieces[-1]) else pieces[:-1]
