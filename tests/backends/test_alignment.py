"""Cases worked by hand."""

import pytest

from fairseq_divslt.backends.alignment import units_of_pieces
from fairseq_divslt.backends.base import TextPrefix


@pytest.mark.parametrize(
    ("pieces", "words", "expected"),
    [
        ("a|a|b|a", "a ab a", [0, 1, 1, 2]),
        ("the|ca|t|&apos;s|t|oy", "The cat's toy", [0, 1, 1, 1, 2, 2]),  # lower-cased and escaped
        ("fi|ve|1/2|x", "ﬁve ½ x", [0, 0, 1, 2]),  # normalised
        ("a|||b", "a Ж b", [0, 1, 1, 2]),  # a lone space, and an unknown character
    ],
)
def test_pieces_are_traced_to_words(pieces, words, expected):
    assert units_of_pieces(pieces.split("|"), TextPrefix.of_words(words.split())) == expected


def test_the_prompt_belongs_to_no_unit_and_a_piece_to_its_first_character():
    pieces = ["say", ":", "私は", "猫", "now"]
    assert units_of_pieces(pieces, TextPrefix("私は猫", (1, 2, 3)), "say: ", " now") == [None, None, 0, 2, None]
