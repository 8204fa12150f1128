"""The unit, which is the step by which a source arrives and in which latency is counted."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate

from fairseq_divslt.backends.base import TextPrefix
from fairseq_divslt.errors import UserError

MAX_WORD = 10_000  # characters


@dataclass(frozen=True)
class Unit:
    """One piece of the source: a word, or a character of Japanese or Chinese.

    `spaced` says whether a space stands before it. In a timed source, `start` is when the speaker began it and
    `time` is when it was complete and so arrived, both in milliseconds. Otherwise they are None.
    """

    text: str
    spaced: bool = True
    time: float | None = None
    start: float | None = None


class NamedUnits(list[Unit]):
    """The units of one recording. Logs and lists of cuts know it by its `name`."""

    def __init__(self, units: Iterable[Unit], name: str) -> None:
        super().__init__(units)
        self.name = name


def clean_word(word: str) -> str:
    """Compose accents and drop a byte-order mark, as our file readers do and SimulEval's does not."""
    if len(word) > MAX_WORD:
        raise UserError(f"a word has over {MAX_WORD:,} characters. Put spaces between words.")
    if re.search("[\ud800-\udfff]", word):
        raise UserError("not UTF-8 text.")
    return unicodedata.normalize("NFC", word.lstrip("\ufeff") or word)


def word_units(words: Iterable[str]) -> list[Unit]:
    """Make a unit of each word."""
    return [Unit(clean_word(word)) for word in words]


def text_prefix(units: Sequence[Unit]) -> TextPrefix:
    """Join `units` into the text that a back end translates."""
    parts = [" " * (unit.spaced and index > 0) + unit.text for index, unit in enumerate(units)]
    return TextPrefix("".join(parts), tuple(accumulate(map(len, parts))))
