"""SentencePiece's training when it is interrupted, and its byte pieces."""

import pytest

from fairseq_divslt.errors import UserError
from fairseq_divslt.text.subwords import SentencePieces


@pytest.mark.parametrize("error", [KeyboardInterrupt(), UserError("line 3: not UTF-8")])
def test_what_stops_the_reading_is_not_blamed_on_the_vocabulary_size(error):
    def lines():
        yield from ["some text", "more text"]
        raise error

    with pytest.raises(type(error)) as raised:
        SentencePieces.train(lines(), 30)
    assert raised.value is error


def test_bytes_are_joined_into_whole_characters():
    join = SentencePieces.train(["some text"], 30).join
    pieces = ["▁a", "▁", "<0xE7>", "<0x8C>", "<0xAB>", "b"]
    assert (join(pieces), join(pieces[:4]).strip()) == ("a 猫b", "a")
