"""Japanese and Chinese, which have no spaces, arrive a character at a time."""

import re

from fairseq_divslt.simul.sources.units import Unit, clean_word, word_units

# Han characters, kana, and the full-width forms and punctuation that go with them.
_SCRIPTS = "\u3001-\u30ff\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\uff01-\uff9f\U00020000-\U0003134f"
_CHARACTER = re.compile(f"[{_SCRIPTS}]")
_PIECE = re.compile(f"[{_SCRIPTS}][\u3099\u309a\ufe00-\ufe0f]*|[“”]|[^{_SCRIPTS}“”]+")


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
