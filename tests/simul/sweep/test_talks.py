"""Talks and timed sources, with a back end that copies its source."""

import json
import random

import pytest
from omnisteval import evaluate_instances, resegment
from omnisteval.io import load_resegmentation_inputs
from simul_runs import instances

from fairseq_divslt.simul.sweep import evaluation_set, sentences

LINES = ["We walk to the old bridge.", "It rains all day.", "Nobody came back home that night.", "Bring me some tea."]
OUT = "--out out --mt-checkpoint copier --policy Fixed '--chunk-size 2'"
DOCUMENTS = "--source text --target text --documents ids"
TIMED = "--source talks --target text --segments segments.yaml"
# Each word lasts half a second, and a pause of a second follows each sentence.
SPANS = [("a", 0, 3), ("a", 4, 2), ("a", 7, 3), ("b", 0, 2)]


@pytest.fixture(autouse=True)
def files(simul):
    simul.write("text", *LINES)
    simul.write("ids", "a", "a", "a", "b")
    simul.write("segments.yaml", *(f"- {{wav: {name}.wav, offset: {at}, duration: {n}}}" for name, at, n in SPANS))
    simul.write("talks", "a.ctm", "b.ctm")
    simul.write("subtitles", "a.srt", "b.srt")
    for talk in "ab":
        spoken = [(line, at, n) for line, (name, at, n) in zip(LINES, SPANS, strict=True) if name == talk]
        words = [f"{talk} 1 {at + i / 2} 0.5 {word}" for line, at, _ in spoken for i, word in enumerate(line.split())]
        simul.write(f"{talk}.ctm", *words)
        cues = [f"{i}\n00:00:{at:02},000 --> 00:00:{at + n:02},000\n{line}\n" for i, (line, at, n) in enumerate(spoken)]
        simul.write(f"{talk}.srt", *cues)


def figures(report):
    return [
        {key: value for key, value in result.items() if key not in ("policy", "setting", "folder")}
        for result in report["results"]
    ]


def test_a_document_is_one_stream_whose_lag_counts_from_each_sentences_start(simul):
    report = simul(f"sweep {DOCUMENTS} {OUT}")
    point = simul.folder / "out/fixed/chunk-size-2"
    assert [line["source"] for line in instances(point)] == [" ".join(LINES[:3]), LINES[3]]
    cut = [json.loads(line) for line in (point / "instances.resegmented.jsonl").read_text().splitlines()]
    assert [sentence["prediction"] for sentence in cut] == LINES
    assert (cut[1]["emission_cu"], cut[1]["time_to_recording_end"]) == ([2, 2, 4, 4], 10)
    assert json.loads((point / "chunks.json").read_text()) == [[2] * 8, [2] * 2]
    full, fixed = report["results"]
    assert (report["talks"], fixed["bleu"], fixed["dal"], fixed["first_word"], full["al"]) == (True, 100, 2, 2, 5)
    assert full["yaal"] == ((6 - 2.5) + (4 - 1.5)) / 2  # a talk's last sentence is written after the talk's end
    assert "degenerate" not in full and "LongYAAL" in simul.printed(f"sweep {DOCUMENTS} {OUT}")
    assert figures(simul(f"score out/full-sentence {point} {DOCUMENTS}")) == figures(report)


def test_talks_and_sentences_never_share_a_point(simul):
    simul(f"sweep {DOCUMENTS} {OUT}")
    assert "made with another --long-form" in simul.error(f"sweep --source text --target text {OUT}")
    simul.write("ids", "a", "a", "b", "b")
    assert "made with another --documents" in simul.error(f"sweep {DOCUMENTS} {OUT}")


def test_a_talk_on_one_line_is_scored_whole_with_a_warning(simul, caplog):
    simul.write("talk", " ".join(LINES))
    report = simul(f"sweep --source talk --target talk --long-form {OUT}")
    assert (report["talks"], report["results"][1]["bleu"], report["results"][1]["dal"]) == (False, 100, 2)
    assert "--documents" in caplog.text and "--mt-hold-stop" not in caplog.text


def test_empty_pairs_and_ids_as_people_save_them_change_nothing(simul):
    clean = figures(simul(f"sweep {DOCUMENTS} {OUT}"))
    simul.write("text", *LINES[:3], "", LINES[3])
    (simul.folder / "ids").write_bytes("\ufeffnews 1\r\nnews 1 \r\nnews 1\r\n\r\nnews 2\r\n\r\n".encode())
    assert figures(simul(f"sweep {DOCUMENTS} {OUT} --out other")) == clean


@pytest.mark.parametrize("seed", range(2))
def test_a_timed_log_scores_as_under_omnistevals_own_readers(simul, monkeypatch, seed):
    draw, log = random.Random(seed), []
    for name, lines, length in (("a", LINES[:3], 10_000), ("b", LINES[3:], 2000)):
        words = [draw.choice([word, word, word, "and so", ""]) for word in " ".join(lines).split()]
        words = " ".join(words).split()
        delays = sorted(draw.randrange(length + 1) for _ in words)
        timing = {"delays": delays, "elapsed": [delay + 300 for delay in delays], "source_length": length}
        log.append(json.dumps({"source": f"{name}.wav", "prediction": " ".join(words), **timing}))
    simul.write("log", *log)
    monkeypatch.setattr(sentences, "MAX_TALK", 16 if seed else 100)  # the talks are aligned apart, or together
    (ours,) = simul(f"score log {TIMED} --computation-aware")["results"]
    theirs = evaluate_instances(resegment(*load_resegmentation_inputs("segments.yaml", None, "text", "log"))[0])[0]
    assert 0 < ours["bleu"] == pytest.approx(theirs["bleu"], abs=1e-4)
    for prefix in ("", "ca_"):
        for key in ("al", "laal", "yaal", "dal"):
            assert ours[prefix + key] == pytest.approx(theirs[f"{prefix}long_{key}"] / 1000, abs=1e-4)


def test_subtitles_and_a_list_of_segments_give_the_same_lag_in_seconds(simul):
    listed = simul(f"sweep {TIMED} {OUT}")
    assert (listed["latency_in"], listed["results"][1]["first_word"], listed["results"][1]["bleu"]) == (
        "seconds",
        1,
        100,
    )
    assert figures(simul(f"sweep --source talks --target subtitles {OUT} --out cues")) == figures(listed)
    assert simul(f"sweep --source b.ctm --target b.srt {OUT} --out one")["results"][0]["al"] == 2
    simul.write("talks", "b.ctm", "a.ctm")  # talks are found by name
    assert simul(f"sweep {TIMED} {OUT} --out turned")["results"][1]["bleu"] == 100


def test_a_changed_transcript_is_noticed_although_its_list_is_the_same(simul):
    simul(f"sweep {TIMED} {OUT}")
    simul.write("b.ctm", "b 1 0 1 Other", "b 1 1 1 words.")
    assert "made with another --source" in simul.error(f"sweep {TIMED} {OUT}")


def test_compute_time_is_taken_from_streams_that_run_alone(simul):
    plain = simul(f"sweep {TIMED} {OUT}")
    assert "made with another --computation-aware" in simul.error(f"sweep {TIMED} {OUT} --computation-aware")
    assert "holds no compute times" in simul.error(f"score out/full-sentence {TIMED} --computation-aware")
    assert max(simul.backends[0].batches) > 1
    aware = simul(f"sweep {TIMED} {OUT} --out aware --computation-aware --max-first-word 1")
    assert set(simul.backends[-1].batches) == {1}
    assert figures(plain)[1].items() <= figures(aware)[1].items()
    for line in instances(simul.folder / "aware/fixed/chunk-size-2"):
        assert all(elapsed > delay for elapsed, delay in zip(line["elapsed"], line["delays"], strict=True))
    assert (
        aware["best"] is None and aware["results"][1]["first_word"] == 1
    )  # the limit bounds the lag with compute time


@pytest.mark.parametrize(
    ("flags", "name", "lines", "message"),
    [
        (DOCUMENTS, "ids", ["a", "a", "b"], "ids has 3 lines, and --source has 4"),
        (DOCUMENTS, "ids", ["a", "b", "a", "c"], "line 3: document a comes again"),
        (DOCUMENTS, "ids", ["a", "", "b", "b"], "line 2: the id is empty"),
        (f"{DOCUMENTS} --computation-aware", "", [], "needs a source with times"),
        (f"{DOCUMENTS} --segments segments.yaml", "", [], "needs a source with times"),
        (f"{TIMED} --documents ids", "", [], "Give --segments instead"),
        (TIMED, "text", LINES[:3], "lists 4 segments and text has 3 lines"),
        (TIMED, "text", ["", *LINES[1:]], "line 1: the reference is empty"),
        (TIMED, "talks", ["a.ctm"], "has 1 recordings"),
        (TIMED, "talks", ["b.ctm", "c.ctm"], "no segment of c"),
        (TIMED, "segments.yaml", ["wav: a"], "holds no list"),
        (TIMED, "segments.yaml", ["- {"], "neither YAML nor JSON"),
        (TIMED, "segments.yaml", ["- {wav: a, offset: 1}"] * 4, "segment 1 needs a wav"),
        (TIMED, "segments.yaml", ["- {wav: a, offset: 1, duration: nan}"] * 4, "Correct its times"),
        (TIMED, "segments.yaml", [f"- {{wav: a, offset: {n}, duration: 1}}" for n in (0, 2, 1, 3)], "segment 3 starts"),
    ],
)
def test_a_wrong_test_set_is_refused_before_any_work(simul, flags, name, lines, message):
    simul.write("c.ctm", "c 1 0 1 Hello")
    simul.write(name or "unused", *lines)
    assert message in simul.error(f"sweep {flags} {OUT}")
    assert not simul.backends and not (simul.folder / "out").exists()


def test_a_talk_that_is_too_long_to_resegment_is_refused(simul):
    simul.write("text", *LINES[:3], "word " * (evaluation_set.MAX_TALK + 1))
    assert "talk 2 has 10,001 words" in simul.error(f"sweep {DOCUMENTS} {OUT}")
