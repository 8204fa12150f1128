import pytest

from fairseq_divslt.simul.typed_stream import TypedStream
from tests.phrasebook import Echo, stream_on


@pytest.mark.parametrize(
    ("text", "takes_raw_text", "warned"),
    [
        ("私は本を読みたいです。", False, True),
        ("私は本を読みたいです。", True, False),
        ("私 は 本 を 読む 。", False, False),
    ],
)
def test_unspaced_text_is_warned_of_if_the_model_was_trained_on_split_words(caplog, text, takes_raw_text, warned):
    backend = Echo()
    backend.takes_raw_text = takes_raw_text
    list(TypedStream(backend, stream_on(backend, segmenter="none").policy).finish(text))
    assert ("has no spaces between its words" in caplog.text) == warned
