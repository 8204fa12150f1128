import pytest

from fairseq_divslt.errors import UserError
from fairseq_divslt.media.subtitles import read_subtitles

SRT = """1
00:00:01,000 --> 00:00:02,500
<i>Guten</i>
{\\an8}Morgen

2
00:00:03,000 --> 00:00:04,000

3
01:00:05,250 --> 01:00:06,000
3 < 4 &amp; mehr
12

4
01:00:07,000 --> 01:00:08,000
100
"""
VTT = """WEBVTT - a title

NOTE a comment

greeting
00:01.000 --> 00:02.500 align:start
<v Ana>Guten <00:00:02.000><c.red>Morgen</c></v>

NOTE between cues

00:03.000 --> 00:04.000

01:00:07.000 --> 01:00:08.000
100

3
01:00:05.250 --> 01:00:06.000
3 &lt; 4 &amp; mehr
12
"""
CUES = [(1, 2.5, "Guten Morgen"), (3, 4, ""), (3605.25, 3606, "3 < 4 & mehr 12"), (3607, 3608, "100")]


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(("name", "content"), [("a.srt", SRT), ("a.VTT", VTT)], ids=["srt", "vtt"])
def test_cues_as_editors_save_them(tmp_path, name, content, line_end):
    (tmp_path / name).write_bytes(content.replace("\n", line_end).encode("utf-8-sig"))
    cues = read_subtitles(tmp_path / name)
    assert [(cue.start, cue.end, cue.text) for cue in cues] == CUES
    assert cues[0].speaker == ("Ana" if content is VTT else "")


@pytest.mark.parametrize("timing", ["00:00:03 --> 00:00:04", "00:00:03,000 --> 4", "00:00:05,000 --> 00:00:04,000"])
def test_mistyped_times_do_not_become_text(tmp_path, timing):
    (tmp_path / "a.srt").write_text(SRT.replace("00:00:03,000 --> 00:00:04,000", timing))
    with pytest.raises(UserError, match=r"a\.srt, line 7: .* Write it like"):
        read_subtitles(tmp_path / "a.srt")


def test_a_file_without_cues_is_refused(tmp_path):
    (tmp_path / "a.srt").write_text("Guten Morgen\n")
    with pytest.raises(UserError, match="no subtitles in it"):
        read_subtitles(tmp_path / "a.srt")


def test_the_real_subtitles_of_aec(corpora):
    paths = sorted(corpora.glob("aec/SRT/*/*.srt"))
    counts = [len(read_subtitles(path)) for path in paths]
    assert counts == [path.read_bytes().count(b" --> ") for path in paths] == [63, 207, 823, 1498]
