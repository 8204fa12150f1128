"""Splits text into units: words or, since Japanese and Chinese have no spaces, their characters."""

import re
import unicodedata
from collections.abc import Iterable

from fairseq_divslt.backends.base import Unit
from fairseq_divslt.errors import UserError

MAX_WORD = 10_000  # characters

# Han characters, kana, and the full-width forms and punctuation that go with them.
_SCRIPTS = "\u3001-\u30ff\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\uff01-\uff9f\U00020000-\U0003134f"
_CHARACTER = re.compile(f"[{_SCRIPTS}]")
_PIECE = re.compile(f"[{_SCRIPTS}][\u3099\u309a\ufe00-\ufe0f]*|[“”]|[^{_SCRIPTS}“”]+")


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


def is_character(text: str) -> bool:
    """Tell whether `text` starts with a character of Japanese or Chinese."""
    return bool(_CHARACTER.match(text))


def has_characters(text: str) -> bool:
    """Tell whether `text` holds any Japanese or Chinese."""
    return bool(_CHARACTER.search(text))


def up_to_last_character(text: str) -> str:
    """Return the start of `text` that ends with its last Japanese or Chinese character, or nothing."""
    return text[: max((match.end() for match in _CHARACTER.finditer(text)), default=0)]


def character_units(text: str, spaced: bool = True) -> list[Unit]:
    """Split `text`, which has no spaces, into characters. A run of other letters or of digits stays one unit.

    `spaced` says whether a space stands before the text.
    """
    pieces = _PIECE.findall(text.lstrip("\ufeff")) if has_characters(text) else [text]
    return [Unit(clean_word(piece), spaced and not index) for index, piece in enumerate(pieces)]


def line_units(line: str, by_character: bool) -> list[Unit]:
    """Split a line into words or, if `by_character`, its Japanese and Chinese into characters."""
    if by_character:
        return [unit for word in line.split() for unit in character_units(word)]
    return word_units(line.split())
