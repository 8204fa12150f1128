"""Counts the edits between two sentences, for the word error rate."""

from collections.abc import Sequence


def edit_distance(first: Sequence[str], second: Sequence[str]) -> int:
    """Return the fewest insertions, deletions and substitutions of tokens that turn `first` into `second`.

    Neighbours in a column of the usual table differ by at most 1. So a whole column is held in two integers, whose
    bits say where it rises and where it falls (Myers 1999).
    """
    short, long = sorted((first, second), key=len)
    places, everything = token_places(short), (1 << len(short)) - 1
    rises, falls = everything, 0
    for token in long:
        equal = places.get(token, 0) | falls
        diagonal_stays = (((equal & rises) + rises) ^ rises) | equal
        row_rises = (falls | ~(diagonal_stays | rises)) << 1 | 1
        row_falls = (diagonal_stays & rises) << 1
        rises = (row_falls | ~(diagonal_stays | row_rises)) & everything
        falls = diagonal_stays & row_rises & everything
    return len(long) + rises.bit_count() - falls.bit_count()


def token_places(tokens: Sequence[str]) -> dict[str, int]:
    """Map each token to an integer whose bit i is set if the token stands at place i."""
    places: dict[str, int] = {}
    for index, token in enumerate(tokens):
        places[token] = places.get(token, 0) | 1 << index
    return places
