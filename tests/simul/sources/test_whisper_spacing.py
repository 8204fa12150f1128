import json

import pytest

from fairseq_divslt.simul.sources.files import read_sources


def segment(text, start, *words):
    timed = [{"word": word, "start": start + n, "end": start + n + 1} for n, word in enumerate(words)]
    return {"text": text, "start": start, "end": start + 3, "words": timed}


@pytest.mark.parametrize(
    "segments",
    [
        [segment(" We left early.", 0, "We", "left", "early."), segment(" In 1999.", 3)],
        [segment(" We left early.", 0), segment("In 1999.", 3)],
        [segment(" We left early.", 0, " We", " left", " ear", "ly."), segment("In 1999.", 4)],
    ],
)
def test_a_segment_without_timed_words_joins_no_words_together(tmp_path, segments):
    (tmp_path / "talk.json").write_text(json.dumps({"segments": segments}))
    (units,) = read_sources(tmp_path / "talk.json")
    assert [unit.text for unit in units] == ["We", "left", "early.", "In", "1999."]
