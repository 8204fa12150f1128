"""Finds which unit of the source, a word or a character, each of a tokeniser's pieces came from.

Tokenisers move spaces, and may rewrite or drop characters, and few say where a piece stood. So places are counted in
characters other than white space, and the pieces' characters are matched with the text's.
"""

import unicodedata
from bisect import bisect_right
from collections.abc import Sequence
from difflib import SequenceMatcher
from itertools import accumulate

from fairseq_divslt.backends.base import TextPrefix


def units_of_pieces(pieces: Sequence[str], source: TextPrefix, before: str = "", after: str = "") -> list[int | None]:
    """Return the index of the unit in which each piece starts, or None if it is part of the prompt around them.

    The `pieces` spell `before`, the `source` and `after`, without marks such as `@@`. An empty piece, as for a lone
    space or an unknown character, belongs to what follows it.
    """
    units = [source.text[start:end] for start, end in zip((0, *source.ends), source.ends, strict=False)]
    parts, spelled = [_bare(part) for part in (before, *units, after)], list(map(_bare, pieces))
    ends = list(accumulate(map(len, parts)))
    places = places_in("".join(spelled), "".join(parts))
    found: list[int | None] = []
    for piece, start in zip(spelled, accumulate(map(len, spelled), initial=0), strict=False):
        place = places[start] if piece else places[start - 1] + 1 if start else 0
        unit = bisect_right(ends, place) - 1
        found.append(unit if 0 <= unit < len(units) else None)
    return found


def _bare(text: str) -> str:
    return "".join(unicodedata.normalize("NFKD", text).casefold().split())


def places_in(spelled: str, text: str) -> Sequence[int]:
    """Return the place in `text` of each character of `spelled`, which is nearly the same string."""
    if spelled == text:
        return range(len(text))
    places: list[int] = []
    for _, start, end, first, last in SequenceMatcher(None, spelled, text, autojunk=False).get_opcodes():
        places += [min(first + offset, max(first, last - 1), len(text) - 1) for offset in range(end - start)]
    return places
