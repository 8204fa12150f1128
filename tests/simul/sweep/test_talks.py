"""Talks and timed sources, with a back end that copies its source."""

import json
import random
from multiprocessing.pool import ThreadPool

import pytest
from omnisteval import Word, alignment, evaluate_instances, resegment
from omnisteval.io import load_resegmentation_inputs
from simul_runs import instances

from fairseq_divslt.simul.sweep import evaluation_set
from fairseq_divslt.simul.sweep import talks as resegmentation
from fairseq_divslt.simul.sweep.talks import Segment

LINES = ["We walk to the old bridge.", "It rains all day.", "Nobody came back home that night.", "Bring me some tea."]
OUT = "--out out --mt-checkpoint copier --policy Fixed '--chunk-size 2'"
DOCUMENTS = "--source text --references text --documents ids"
TIMED = "--source talks --references text --cuts segments.yaml"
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


@pytest.fixture
def omnisteval_in_this_process(monkeypatch):
    monkeypatch.setattr(alignment, "Pool", lambda: ThreadPool(1))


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
    assert "made with another --long-form" in simul.error(f"sweep --source text --references text {OUT}")
    simul.write("ids", "a", "a", "b", "b")
    assert "made with another --documents" in simul.error(f"sweep {DOCUMENTS} {OUT}")


def test_a_short_line_of_several_sentences_is_scored_as_one(simul):
    simul.write("passage", " ".join(LINES))
    report = simul(f"sweep --source passage --references passage --long-form {OUT}")
    assert (report["talks"], report["results"][1]["bleu"], report["results"][1]["dal"]) == (False, 100, 2)


def test_a_talk_on_one_line_scores_as_it_does_with_its_sentences_given(simul):
    lines = [f"Then {'so ' * (5 + 17 * n % 30)}number{n} ended." for n in range(20)]
    references = [line.replace("so ", "also ") for line in lines]
    # The translator splits one sentence, and joins two others.
    references[7] = references[7].replace("also " * 18, "also " * 16 + "finished. Also ", 1)
    lines[12:14], references[12:14] = [" ".join(lines[12:14])], [" ".join(references[12:14]).replace(". T", ", t")]
    for name, content in {"text": lines, "wanted": references, "ids": "a" * 19}.items():
        simul.write(name, *content)
        simul.write(f"{name}.line", " ".join(content))
    given = simul(f"sweep --source text --references wanted --documents ids {OUT}")
    found = simul(f"sweep --source text.line --references wanted.line {OUT} --out found")
    assert found["talks"] and figures(found) == figures(given)

    simul.write("text.line", " ".join(lines).replace(".", ""))
    assert "wanted.line, line 1 is a whole talk" in simul.error("score out --source text.line --target wanted.line")


def test_a_timed_talk_on_one_line_counts_its_lag_from_each_sentences_first_word(simul):
    words = " ".join(LINES * 6).split()
    simul.write("long.ctm", *(f"a 1 {n / 2 + n // 20} 0.5 {word}" for n, word in enumerate(words)))
    simul.write("line", " ".join(words))
    report = simul(f"sweep --source long.ctm --references line {OUT}")
    assert (report["talks"], report["results"][1]["first_word"], report["results"][0]["al"]) == (True, 1, 2.5)


@pytest.mark.parametrize("unit", ["word", "char"])
@pytest.mark.parametrize("seed", range(20))
def test_talks_are_resegmented_as_by_omnisteval(omnisteval_in_this_process, monkeypatch, unit, seed):
    monkeypatch.setattr(resegmentation, "_BLOCK", 7)
    draw = random.Random(seed)
    pool = ["a", "ab", "Ba", "abc", "cd", "ﬁ", "if", ".", ",", "c."] if unit == "word" else [*"猫がAa㍿ﬁ。、ー"]
    space, output = " " * (unit == "word"), draw.choices(pool, k=draw.choice([0, 1, 10, 30, 80]))
    sentences = [draw.choices(pool, k=draw.randint(1, 8)) for _ in range(draw.randint(1, 8))]
    talk = [Segment(space.join(words), 10 * place, 10) for place, words in enumerate(sentences)]
    log = {"prediction": space.join(output), "delays": range(len(output)), "elapsed": range(1, len(output) + 1)}
    _, theirs = resegment(
        [[Word(word, place) for place, words in enumerate(sentences) for word in words]],
        [[Word(word, None, place, place + 1) for place, word in enumerate(output)]],
        [{"offset": s.offset, "duration": 10, "time_to_recording_end": 10 * len(talk) - s.offset} for s in talk],
        [segment.reference for segment in talk],
        char_level=unit == "char",
    )
    assert resegmentation.resegment([log], [talk], unit) == theirs


@pytest.mark.parametrize("names", [("a.wav", "b.wav"), ("audio/first.flac", "audio/second.flac")])
def test_omnisteval_reads_the_log_of_a_timed_sweep(simul, omnisteval_in_this_process, names):
    listing = simul.folder / "segments.yaml"
    listing.write_text(listing.read_text().replace("a.wav", names[0]).replace("b.wav", names[1]))
    ours = simul(f"sweep {TIMED} {OUT}")["results"][1]
    inputs = load_resegmentation_inputs("segments.yaml", None, "text", f"{ours['folder']}/instances.log")
    assert evaluate_instances(resegment(*inputs)[0])[0]["long_laal"] == pytest.approx(1000 * ours["laal"], abs=0.1)


def test_empty_pairs_and_ids_as_people_save_them_change_nothing(simul):
    clean = figures(simul(f"sweep {DOCUMENTS} {OUT}"))
    simul.write("text", *LINES[:3], "", LINES[3])
    (simul.folder / "ids").write_bytes("\ufeffnews 1\r\nnews 1 \r\nnews 1\r\n\r\nnews 2\r\n\r\n".encode())
    assert figures(simul(f"sweep {DOCUMENTS} {OUT} --out other")) == clean


@pytest.mark.parametrize("seed", range(2))
def test_a_timed_log_scores_as_under_omnistevals_own_readers(simul, omnisteval_in_this_process, seed):
    draw, log = random.Random(seed), []
    for name, lines, length in (("a", LINES[:3], 10_000), ("b", LINES[3:], 2000)):
        words = [draw.choice([word, word, word, "and so", ""]) for word in " ".join(lines).split()]
        words = " ".join(words).split()
        delays = sorted(draw.randrange(length + 1) for _ in words)
        timing = {"delays": delays, "elapsed": [delay + 300 for delay in delays], "source_length": length}
        log.append(json.dumps({"source": f"{name}.wav", "prediction": " ".join(words), **timing}))
    simul.write("log", *log)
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
    assert figures(simul(f"sweep --source talks --references subtitles {OUT} --out cues")) == figures(listed)
    assert simul(f"sweep --source b.ctm --references b.srt {OUT} --out one")["results"][0]["al"] == 2
    simul.write("first", *LINES[:3])
    cut = simul(f"sweep --source a.ctm --references first --cuts a.srt {OUT} --out cut")
    assert figures(cut) == figures(simul(f"sweep --source a.ctm --target a.srt {OUT} --out subtitled"))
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
        (f"{TIMED} --documents ids", "", [], "Give --cuts instead"),
        (TIMED, "text", LINES[:3], "lists 4 cuts and text has 3 lines"),
        (TIMED, "text", ["", *LINES[1:]], "line 1: the reference is empty"),
        (TIMED, "talks", ["a.ctm"], "has 1 recordings"),
        (TIMED, "talks", ["b.ctm", "c.ctm"], "no cut of c"),
        (TIMED, "segments.yaml", ["wav: a"], "holds no list"),
        (TIMED, "segments.yaml", ["- {"], "neither YAML nor JSON"),
        (TIMED, "segments.yaml", ["- {wav: a, offset: 1}"] * 4, "cut 1 needs a wav"),
        (TIMED, "segments.yaml", ["- {wav: a, offset: 1, duration: nan}"] * 4, "Correct its times"),
        (TIMED, "segments.yaml", [f"- {{wav: a, offset: {n}, duration: 1}}" for n in (0, 2, 1, 3)], "cut 3 starts"),
    ],
)
def test_a_wrong_test_set_is_refused_before_any_work(simul, flags, name, lines, message):
    simul.write("c.ctm", "c 1 0 1 Hello")
    simul.write(name or "unused", *lines)
    assert message in simul.error(f"sweep {flags} {OUT}")
    assert not simul.backends and not (simul.folder / "out").exists()


def test_a_talk_that_is_too_long_to_resegment_is_refused(simul, monkeypatch):
    monkeypatch.setattr(evaluation_set, "MAX_TALK", 15)
    assert "talk 1 has 16 words" in simul.error(f"sweep {DOCUMENTS} {OUT}")


def test_cuts_are_matched_with_the_recordings_of_a_ctm_file_by_name(simul):
    simul.write("both.ctm", ";; sorted as text", "ted.10 1 0 1 ten", "ted.10 1 1 1 times", "ted.9 1 0 1 nine")
    simul.write("cuts", "- {wav: ted.9.wav, offset: 0, duration: 1}", "- {wav: ted.10.wav, offset: 0, duration: 2}")
    simul.write("text", "nine", "ten times")
    assert simul(f"sweep --source both.ctm --references text --cuts cuts {OUT}")["results"][0]["bleu"] == 100
