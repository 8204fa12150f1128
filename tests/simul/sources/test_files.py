import gzip
import json
import os
import random
from pathlib import Path

import pytest

from fairseq_divslt.backends.base import TextPrefix
from fairseq_divslt.errors import UserError
from fairseq_divslt.simul.sources.files import read_sources

WORDS = [("A", 0.5, 0.6), ("well-known", 0.6, 1.6), ("dog.", 2.0, 2.4)]
PIECES = [(" A", 0.5, 0.6), (" well", 0.6, 1.0), ("-known", 1.0, 1.6), (" dog.", 2.0, 2.4)]


def entries(words, key="word"):
    return [{key: text, "start": start, "end": end} for text, start, end in words]


FORMS = {
    "whisper.json": {"text": "", "segments": [{"words": entries(PIECES[:3])}, {"words": entries(PIECES[3:])}]},
    "api.JSON": {"words": entries(WORDS), "segments": [{"text": "A well-known dog.", "start": 0, "end": 3}]},
    "timestamped.json": [{"words": entries(WORDS, "text")}],
    "pipeline.json": {"chunks": [{"text": text, "timestamp": times} for text, *times in PIECES]},
    "cpp.json": {"transcription": [{"text": t, "offsets": {"from": 1000 * a, "to": 1000 * b}} for t, a, b in PIECES]},
    "talk.ctm": ";; note\r\nt 1 0.5 0.1 A .9\r\n\r\nt\t1\t0,6\t1,0\twell-known\r\nt 1 1.6 0.4 <eps>\nt 1 2 .4 dog.",
    "talk.srt": "\ufeff1\n00:00:00,500 --> 00:00:01,600\n<i>A</i>\nwell-known\n\n"
    "2\n00:00:02,000 --> 00:00:02,400\ndog.\n",
    "talk.vtt": "WEBVTT\n\n00:00.500 --> 00:01.600\nA well-known\n\n00:02.000 --> 00:02.400\ndog.\n",
    "talk.srt.txt": "1\n00:00:00,500 --> 00:00:01,600\nA well-known\n\n2\n00:00:02,000 --> 00:00:02,400\ndog. ♪\n",
    "ctm": "t A 0.5 0.1 A\nt A 0.6 1.0 well-known\nt A 1.6 0.2 [cough]\nt A 2.0 0.4 dog.\n",
    "whisper.tsv": "start\tend\ttext\n500\t1600\tA well-known\n2000\t2400\tdog.\n",
    "table": "My talk\nText;Start;End\nA well-known;0,5;0:01,6\ndog.;2;2,4\n",
    "excel.csv": "start;end;text\n500,0;1.600,0;A well-known\n2\xa0000,0;２４００;dog.\n```\n",
    "labels.txt": "0.500000\t1.600000\tA well-known\n2.000000\t2.400000\tdog.\n",
    "printed.txt": "[00:00.500 --> 00:01.600]  A well-known\n[00:02.000 --> 00:02.400]  dog.\n",
    "streamed.txt": "".join(f"{1000 * b:.4f} {1000 * a:.0f} {1000 * b:.0f} {text}\n" for text, a, b in PIECES),
    "lines": "\n".join(map(json.dumps, entries([("A well-known", 0.5, 1.6), ("dog.", 2, 2.4)], "text"))),
    "words.jsonl": "\n".join(map(json.dumps, entries([*PIECES, (" [door", 3, 4), (" slams]", 4, 5)]))),
    "milliseconds.json": {"words": entries([(text, 1000 * a, 1000 * b) for text, a, b in WORDS], "text")},
    "bare-words.json": {
        "text": "A well-known dog.",
        "words": entries([("a", 0.5, 0.6), ("well", 0.6, 1), ("known", 1, 1.6), ("dog", 2, 2.4)]),
    },
}


def save(folder, name, content):
    (folder / name).write_text(content if isinstance(content, str) else json.dumps(content), encoding="utf-8")
    return folder / name


@pytest.mark.parametrize("name", FORMS)
def test_every_form_of_a_transcript_gives_the_same_timed_words(tmp_path, name):
    (units,) = read_sources(save(tmp_path, name, FORMS[name]))
    assert [(unit.text, unit.start / 1000, unit.time / 1000) for unit in units] == WORDS


@pytest.mark.parametrize("name", FORMS)
def test_a_transcript_is_known_without_its_name_when_it_is_piped_and_gzipped(tmp_path, name):
    reading, writing = os.pipe()
    os.write(writing, gzip.compress(save(tmp_path, name, FORMS[name]).read_bytes()))
    os.close(writing)
    assert read_sources(Path(f"/dev/fd/{reading}")) == read_sources(tmp_path / name)
    os.close(reading)


@pytest.mark.parametrize(
    "prose",
    [
        "1990 1991 were good years.\n",
        "3 5 7\n1 2 4\n2 6 9\n",
        "[Music] is a tag.\n{name} came at 9:00 - 17:00.\n",
        "Start, end, and so on\nIt is over.\n",
        "Open the file config.json\nThen close it.\n",
        "Open config.json, and read it.\n",
        "It costs 2.50 3.50 or more.\n",
    ],
)
def test_prose_that_is_like_a_transcript_or_a_list_stays_prose(tmp_path, prose):
    assert [
        TextPrefix.of_units(units).text for units in read_sources(save(tmp_path, "text", prose))
    ] == prose.splitlines()


def test_words_arrive_when_their_recogniser_wrote_them(tmp_path):
    lines = "2400.0000 200 1500  Hello, this\n4400.0000 1500 3000  is me\n5000.0000 3000 3100 . Bye\n"
    (units,) = read_sources(save(tmp_path, "recognised.txt", lines))
    assert [(u.text, u.time) for u in units] == [
        ("Hello,", 2400),
        ("this", 2400),
        ("is", 4400),
        ("me.", 5000),
        ("Bye", 5000),
    ]


def test_a_real_recognisers_lines(corpora):
    path = corpora / "acl-talk/recognised.txt"
    (units,) = read_sources(path)
    assert (
        TextPrefix.of_units(units).text
        == "".join(line.split(" ", 3)[3] for line in path.read_text().splitlines()).strip()
    )
    assert (units[0].start, units[-1].time) == (764, 701160)


def test_bare_words_get_the_punctuation_of_their_text_though_some_have_no_times(tmp_path):
    draw = random.Random(0)
    for _ in range(50):
        words = draw.sample(["we", "don't", "go", "über", "20", "Paris", "then", "x"], 6)
        text = " ".join(draw.choice(["{}", "{},", "“{}”", "({})"]).format(word) for word in words) + "."
        timed = [(word, n, n + 1) for n, word in enumerate(words) if not n or draw.random() < 0.8]
        (units,) = read_sources(save(tmp_path, "a.json", {"words": entries(timed), "segments": [{"text": text}]}))
        assert TextPrefix.of_units(units).text == text
        assert len(timed) < 6 or [unit.time for unit in units] == [1000 * n for n in range(1, 7)]


def test_a_list_as_people_type_it(tmp_path):
    (tmp_path / "my talks").mkdir()
    save(tmp_path, "my talks/u\u0308.vtt", FORMS["talk.vtt"])
    rows = ["# talks", '"my talks\\ü.vtt"', "", " 'my talks/ü.vtt' ", "my\\ talks/ü.vtt"]
    assert [len(units) for units in read_sources(save(tmp_path, "list", "\r\n".join(rows)))] == [3, 3, 3]
    for text, line in {"my talks/ü.vtt\nmy talks/ü.vvt": 2, "File\nmy talks/ü.vtt": 1, "talk.str": 1}.items():
        with pytest.raises(UserError, match=f"list, line {line}: there is no file"):
            read_sources(save(tmp_path, "list", text))


def test_a_list_names_transcripts_from_its_own_folder_and_a_ctm_file_may_hold_several(tmp_path):
    save(tmp_path, "two.ctm", "a 1 5 1 one\nb 1 0 1 two\na 1 6 1 three\n")
    save(tmp_path, "talk.vtt", FORMS["talk.vtt"])
    sources = read_sources(save(tmp_path, "list.txt", "two.ctm\ntalk.vtt\n\n"))
    assert [TextPrefix.of_units(units).text for units in sources] == ["one three", "two", "A well-known dog."]


def test_a_word_without_times_or_in_an_overlap_never_arrives_before_the_last(tmp_path):
    words = [*entries([("In", 1, 3)]), {"word": "2019"}, *entries([("we", 3, 5), ("left", 4, 4.5)])]
    (units,) = read_sources(save(tmp_path, "x.json", {"segments": [{"words": words}]}))
    assert [unit.time for unit in units] == [3000, 3000, 5000, 5000]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.ctm", "t 1 2 1 b\nt 1 1 1 a\n", "line 2: the times run backwards"),
        ("a.ctm", "t 1 2 -1 b\n", "line 1: the times run backwards"),
        ("a.ctm", "t 1 nan 1 b\n", "line 1: .* no times"),
        ("a.ctm", "t 2 1 b\n", "line 1: write RECORDING"),
        ("a.ctm", "", "without words"),
        ("a.json", {"words": entries([("b", 2, 3), ("a", 1, 2)])}, "entry 2: the times run backwards"),
        ("a.json", {"text": "no times"}, "has no times"),
        ("a.json", {"results": []}, "Whisper's JSON"),
        ("a.json", {"segments": [{"text": "no times"}]}, "has no times"),
        ("a.json", "[" * 100_000, "100 levels"),
        ("a.srt", "1\n00:00:05,000 --> 00:00:06,000\nb\n\n2\n00:00:01,000 --> 00:00:02,000\na\n", "run backwards"),
        ("a.txt", "absent.ctm\n", "absent.ctm"),
        ("a.txt", "one.wav\ntwo.FLAC\n", "line 2: there is no file .*two.FLAC"),
        ("a.wav", "", "put a recogniser in front"),
        ("a.txt", "0.5 1.5 one\nlost\n2.5 3.5 two\n", "line 2: it lacks the times"),
        ("a.tsv", "start\tend\ttext\n0\t1\ta\nx\t2\tb\n", "row 3: 'x' is no time"),
        ("a.csv", "start_time,end_time,text\n0,1,a\n", "no header row with the columns start, end"),
        ("a.tsv", "start\tend\ttext\n\t1\ta\n", "row 2: '' is no time"),
        ("a.ass", "[Script Info]", "Export it as SRT"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_what_is_wrong_with_a_transcript_is_named(tmp_path, name, content, message):
    with pytest.raises(UserError, match=message):
        read_sources(save(tmp_path, name, content))


@pytest.mark.parametrize(
    ("line", "read_unit", "expected"),
    [
        ("彼はiPhone 15を買った。", None, "彼|は|iPhone|15|を|買|っ|た|。"),
        ("彼 は 本 を 読み ます 。", None, "彼|は|本|を|読み|ます|。"),
        ("彼 は 読み", "char", "彼|は|読|み"),
        ("彼は本を読む", "word", "彼は本を読む"),
        ("The sign says 東京 in red", None, "The|sign|says|東京|in|red"),
    ],
)
def test_raw_japanese_is_read_by_characters_and_reaches_the_model_as_it_was_written(
    tmp_path, line, read_unit, expected
):
    (units,) = read_sources(save(tmp_path, "text", line), read_unit)
    assert ("|".join(unit.text for unit in units), TextPrefix.of_units(units).text) == (expected, line)


def test_timed_japanese_is_joined_without_spaces(tmp_path):
    (units,) = read_sources(save(tmp_path, "a.json", {"words": entries([("今日", 0, 1), ("は", 1, 2)])}))
    assert (TextPrefix.of_units(units).text, [unit.time for unit in units]) == ("今日は", [500, 1000, 2000])
