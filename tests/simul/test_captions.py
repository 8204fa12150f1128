import pysubs2
import pytest

from fairseq_divslt.errors import UserError
from fairseq_divslt.simul.captions import check_subtitles, write_subtitles
from fairseq_divslt.simul.logs import instance_record
from fairseq_divslt.simul.sources.units import Unit
from fairseq_divslt.simul.stream import Step

UNITS = [Unit("w", time=time) for time in (1000, 1500, 4000, 4100, 9000)]
STEPS = [
    Step(1, 1, "Ein", False, 0.7),
    Step(2, 2, " Hund", False, 0.1),
    Step(3, 3, ", der bellt.", True, 0.2),
    Step(4, 4, " Ja.", True, 0.05),
    Step(5, 5, " lang" * 20, True, 0.0),
]


def cues(path):
    return [(cue.start, cue.end, cue.plaintext) for cue in pysubs2.load(path)]


@pytest.mark.parametrize("name", ["out.srt", "out.VTT"])
def test_a_cue_appears_once_its_last_word_is_written_and_holds_two_lines_at_most(tmp_path, name):
    write_subtitles(UNITS, STEPS, False, tmp_path / name)
    assert cues(tmp_path / name) == [
        (4000, 4700, "Ein Hund,"),
        (4700, 5400, "der bellt."),
        (5400, 9000, "Ja."),
        (9000, 9700, " ".join(["lang"] * 17)),
        (9700, 13700, "lang lang lang"),
    ]


def test_compute_time_delays_a_word_only_while_work_is_queued():
    record = instance_record(0, UNITS, "", STEPS[:4], "word")
    assert record["delays"] == [1000, 1500, 4000, 4000, 4000, 4100]
    assert record["elapsed"] == pytest.approx([1700, 1800, 4200, 4200, 4200, 4250])
    assert record["source_length"] == 9000


def test_markup_in_a_translation_stays_text(tmp_path):
    text = r"<b>a</b> --> {\an8} &amp; C:\New"
    write_subtitles(UNITS, [Step(1, 1, text, True)], False, tmp_path / "out.srt")
    ((_, _, shown),) = cues(tmp_path / "out.srt")
    assert shown.replace("\u2060", "") == text.replace("{", "｛").replace("}", "｝")


@pytest.mark.parametrize(
    ("name", "sources", "message"),
    [("a.txt", [UNITS], "must end in"), ("a.srt", [[Unit("w")]], "no times"), ("a.srt", [UNITS] * 2, "2 recordings")],
)
def test_subtitles_that_cannot_be_made_are_refused(tmp_path, name, sources, message):
    with pytest.raises(UserError, match=message):
        check_subtitles(tmp_path / name, sources, tmp_path / "talk")
