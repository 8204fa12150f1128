import random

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


@pytest.mark.parametrize(
    "timing",
    ["00:00:03 --> 00:00:04", "00:00:03,000 --> 4", "00.00.03,000 -> 00:00:04,000", "00:00:05,000 --> 00:00:04,000"],
)
def test_mistyped_times_do_not_become_text(tmp_path, timing):
    (tmp_path / "a.srt").write_text(SRT.replace("00:00:03,000 --> 00:00:04,000", timing))
    with pytest.raises(UserError, match=r"a\.srt, line 7: .* Write it like"):
        read_subtitles(tmp_path / "a.srt")


def read(folder, cues, header="", **options):
    """Each cue is its length in seconds and its text, and starts where the last ended."""
    blocks, start = [header], 0
    for length, text in cues:
        times = (f"00:{time // 60:02.0f}:{time % 60:06.3f}" for time in (start, start + length))
        blocks.append(f"{' --> '.join(times)}\n{text}")
        start += length
    (folder / "a.vtt").write_text("\n\n".join(blocks), encoding="utf-8")
    return [cue.text for cue in read_subtitles(folder / "a.vtt", **options)]


@pytest.mark.parametrize(
    ("shown", "said"),
    [
        ("<ruby>雨<rp>(</rp><rt>あめ</rt><rp>)</rp></ruby>と<ruby>風<rt>かぜ</ruby>だ", "雨と風だ"),
        ("\u202bשלום&rlm;\u202c", "שלום"),
        ("می\u200cروم", "می\u200cروم"),
        ("Open\n9:00 – 17:00\n10:00:00 - 11:00:00\n12 --> 13", "Open 9:00 – 17:00 10:00:00 - 11:00:00 12 --> 13"),
        ("Laps:\n1:20.5 - 1:23.1\n1:20.5 -> 1:23.1", "Laps: 1:20.5 - 1:23.1 1:20.5 -> 1:23.1"),
        (" \n9:00 to 5:00", "9:00 to 5:00"),
        ("NOTE this\n \nand this\n\nNOTE not this", "NOTE this and this"),
        ("- [door slams]\n- (Applaus)", ""),
        ("(upbeat music)\n&gt;&gt; [Ana] So (I think) a[i] ♪ is music ♪", "So (I think) a[i] is music"),
        ("[音楽]雨です（拍手）", "雨です"),
    ],
)
def test_only_what_is_said_is_read(tmp_path, shown, said):
    assert read(tmp_path, [(1, shown), (1, "next")], "WEBVTT") == [said, "next"]


def test_glosses_keep_their_brackets(tmp_path):
    assert read(tmp_path, [(1, "[point] HOUSE")], glosses=True) == ["[point] HOUSE"]


def youtube(lines):
    for above, line in zip([" ", *lines], lines, strict=False):
        yield 2, above + "\n" + line.replace(" ", "<00:00:01.000><c> ", 1) + "</c>"
        yield 0.01, line + "\n "


def roll_up(lines):
    return ((2, "\n".join(lines[max(0, n - 1) : n + 1])) for n in range(len(lines)))


def highlights(lines):
    for words in map(str.split, lines):
        for n, word in enumerate(words):
            if n % 2:
                yield 0.1, " ".join(words)
            yield 0.3, " ".join([*words[:n], f"<u>{word}</u>", *words[n + 1 :]])


@pytest.mark.parametrize("show", [youtube, roll_up, highlights, lambda lines: ((2, line) for line in lines)])
def test_each_line_is_read_as_often_as_it_was_said(tmp_path, show):
    draw = random.Random(0)
    for _ in range(40):
        lines = draw.choices(["no", "row your boat", "we go on", "go go"], k=draw.randint(3, 8))
        assert read(tmp_path, show(lines)) == lines


def test_a_line_that_grows_word_by_word_is_one_cue(tmp_path):
    shown = ["so", "so we", "so we go", "and", "and stop"]
    assert read(tmp_path, [(0.5, text) for text in shown]) == ["so we go", "and stop"]
    assert [(cue.start, cue.end) for cue in read_subtitles(tmp_path / "a.vtt")] == [(0, 1.5), (1.5, 2.5)]


def test_a_line_that_is_taken_up_once_is_no_rolling(tmp_path):
    shown = ["Who?\nMe.", "Me.\nYes, you.", "No", "No way", "Well."]
    assert read(tmp_path, [(2, text) for text in shown]) == [text.replace("\n", " ") for text in shown]


def test_a_file_without_cues_is_refused(tmp_path):
    (tmp_path / "a.srt").write_text("Guten Morgen\n")
    with pytest.raises(UserError, match="no subtitles in it"):
        read_subtitles(tmp_path / "a.srt")


def test_the_real_subtitles_of_aec(corpora):
    paths = sorted(corpora.glob("aec/SRT/*/*.srt"))
    counts = [len(read_subtitles(path)) for path in paths]
    assert counts == [path.read_bytes().count(b" --> ") for path in paths] == [63, 207, 823, 1498]


@pytest.mark.parametrize("arrow", ["->", "–", "—>", "→", ""])
def test_an_arrow_that_an_editor_has_changed_is_read(tmp_path, arrow):
    (tmp_path / "a.srt").write_text(SRT.replace("-->", arrow), encoding="utf-8")
    assert [(cue.start, cue.end, cue.text) for cue in read_subtitles(tmp_path / "a.srt")] == CUES
