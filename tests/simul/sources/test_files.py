import json

import pytest

from fairseq_divslt.errors import UserError
from fairseq_divslt.simul.sources.files import read_sources
from fairseq_divslt.simul.sources.units import text_prefix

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
}


def save(folder, name, content):
    (folder / name).write_text(content if isinstance(content, str) else json.dumps(content), encoding="utf-8")
    return folder / name


@pytest.mark.parametrize("name", FORMS)
def test_every_form_of_a_transcript_gives_the_same_timed_words(tmp_path, name):
    (units,) = read_sources(save(tmp_path, name, FORMS[name]))
    assert [(unit.text, unit.start / 1000, unit.time / 1000) for unit in units] == WORDS


def test_a_list_names_transcripts_from_its_own_folder_and_a_ctm_file_may_hold_several(tmp_path):
    save(tmp_path, "two.ctm", "a 1 5 1 one\nb 1 0 1 two\na 1 6 1 three\n")
    save(tmp_path, "talk.vtt", FORMS["talk.vtt"])
    sources = read_sources(save(tmp_path, "list.txt", "two.ctm\ntalk.vtt\n\n"))
    assert [text_prefix(units).text for units in sources] == ["one three", "two", "A well-known dog."]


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
        ("a.json", {"text": "no times"}, "Whisper's JSON"),
        ("a.json", {"segments": [{"text": "no times"}]}, "has no times"),
        ("a.json", "[" * 100_000, "Whisper's JSON"),
        ("a.srt", "1\n00:00:05,000 --> 00:00:06,000\nb\n\n2\n00:00:01,000 --> 00:00:02,000\na\n", "run backwards"),
        ("a.txt", "absent.ctm\n", "absent.ctm"),
        ("a.txt", "one.wav\ntwo.FLAC\n", "Speech is not recognised"),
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
    assert ("|".join(unit.text for unit in units), text_prefix(units).text) == (expected, line)


def test_timed_japanese_is_joined_without_spaces(tmp_path):
    (units,) = read_sources(save(tmp_path, "a.json", {"words": entries([("今日", 0, 1), ("は", 1, 2)])}))
    assert (text_prefix(units).text, [unit.time for unit in units]) == ("今日は", [500, 1000, 2000])
