import argparse
import json
import os
import random
import shlex
import shutil

import pytest
import sacrebleu
import torch
from simul_runs import AGENT, MODEL, POLICIES, instances

from fairseq_divslt.cli import main
from fairseq_divslt.errors import UserError, raise_problems
from fairseq_divslt.simul.sweep.run import _translate, in_processes
from fairseq_divslt.simul.sweep.store import number_ranges
from fairseq_divslt.storage.tables import read_table

ODD = ["", "king", "☃ 猫", "the " * 6 + "\ufeffsees the the", "\t"]
SHORT = "--mt-max-len-a 1 --mt-max-len-b 4"


@pytest.fixture(scope="module")
def work(tmp_path_factory, folder, sources):
    """Three sentences; each with its unread words changed; the odd lines; and the first sentence again."""
    work, draw = tmp_path_factory.mktemp("sweep"), random.Random(0)
    counts = [draw.randrange(len(words) // 2, len(words)) for words in sources[:3]]
    others = [
        [*words[:read], *draw.choices(["'s", ".", '"', "that", "Ünknown", "sees"], k=draw.randint(1, 4))]
        for words, read in zip(sources, counts, strict=False)
    ]
    lines = [*map(" ".join, [*sources[:3], *others]), *ODD, " ".join(sources[0])]
    references = (folder / "test.xx").read_text().splitlines()[:3] * 4
    (work / "source").write_text("\n".join(lines) + "\n")
    (work / "target").write_text("\n".join(references) + "\n")
    (work / "counts").write_text(json.dumps(counts))
    return work


def sweep(work, out, policies, flags=""):
    curves = " ".join(f"--policy {name} {shlex.quote(policy)}" for name, policy in policies.items())
    files = f"--source {work}/source --references {work}/target --out {out}"
    return f"divslt simul sweep {MODEL} {SHORT} {files} {curves} {flags}"


@pytest.fixture
def divslt(folder, monkeypatch, capsys, caplog):
    """Runs a command in this process, draws no plot, and gives its messages."""
    monkeypatch.chdir(folder)
    monkeypatch.setattr("fairseq_divslt.simul.sweep.report.write_report", lambda *_: None)

    def call(command, status=0):
        caplog.clear()
        assert main(shlex.split(command)[1:]) == status
        return caplog.text + capsys.readouterr().err

    return call


@pytest.fixture(scope="module")
def swept(folder, work, run):
    policies = POLICIES | {"range": "--chunk-size 2-5"}
    report = json.loads(run(sweep(work, work / "out", policies, "--max-al 3 --json"), folder).stdout)
    return report, {result["policy"]: result for result in report["results"]}


@pytest.mark.parametrize("name", POLICIES)
def test_a_point_is_simulevals_own_run_in_which_unread_words_and_odd_lines_change_nothing(
    folder, work, run, swept, name
):
    run(
        f"{AGENT} {SHORT} {POLICIES[name]} --source {work}/source --target {work}/target --output {work / name}", folder
    )
    real, point = instances(work / name), swept[1][name]
    assert instances(folder / point["folder"]) == real
    scores = read_table(work / name / "scores.tsv", ["BLEU", "AL", "LAAL", "DAL"]).columns
    assert [float(cells[0]) for cells in scores.values()] == pytest.approx(
        [point[metric.lower()] for metric in scores], abs=1e-3
    )
    timing = json.loads((work / name / "compute-time.json").read_text())
    assert timing["chunks"] > 12 and 0 <= timing["median_ms"] <= timing["p95_ms"]

    def words(line):
        return [word.rstrip(",.") for word in line["prediction"].split()]  # a mark may have joined its word later

    early = [
        [pair for pair in zip(words(line), line["delays"], strict=True) if pair[1] <= read]
        for line, read in zip(real, json.loads((work / "counts").read_text()) * 2, strict=False)
    ]
    assert early[:3] == early[3:]
    assert sum(map(bool, early)) >= 2
    assert [bool(line["prediction"]) for line in real[6:11]] == [bool(line.strip()) for line in ODD]
    assert real[11] == real[0] | {"index": 11, "reference": real[11]["reference"]}


def test_simuleval_scores_a_points_folder_and_sacrebleu_agrees(folder, run, swept):
    point = swept[1]["agreement"]
    command = f"simuleval --score-only --output {point['folder']} --latency-metrics AL LAAL"
    printed = run(command, folder).stdout.split()[-3:]
    assert list(map(float, printed)) == pytest.approx([point["bleu"], point["al"], point["laal"]], abs=1e-3)
    lines = instances(folder / point["folder"])
    texts = [line["prediction"] for line in lines], [[line["reference"] for line in lines]]
    bleu = sacrebleu.BLEU().corpus_score(*texts, n_bootstrap=1000)
    assert point["length_ratio"] == pytest.approx(bleu.ratio, abs=1e-4)
    assert (point["bleu_ci_high"] - point["bleu_ci_low"]) / 2 == pytest.approx(bleu._ci, abs=1e-3)
    assert point["chrf"] == pytest.approx(sacrebleu.corpus_chrf(*texts).score, abs=1e-4)


def test_the_report_has_every_point_and_names_the_best_under_the_latency(work, swept):
    report, by_policy = swept
    table = read_table(work / "out/results.tsv", ["policy", "setting"]).columns
    assert table["policy"] == ["Full sentence", *POLICIES, *["range"] * 4]
    assert table["setting"][-4:] == [f"chunk-size {size}" for size in (2, 3, 4, 5)]
    within = [result["bleu"] for result in report["results"] if result["al"] <= 3]
    assert by_policy["Full sentence"]["al"] > 3 >= report["best"]["al"]
    assert report["best"]["bleu"] == max(within)
    for name in ("quality-latency", "quality-waiting", "length-ratios", "chunk-lengths"):
        assert (work / f"out/{name}.png").read_bytes().startswith(b"\x89PNG")


def test_chunk_lengths_add_up_to_each_sentences_tokens(folder, work, swept, translator):
    lengths = json.loads((folder / swept[1]["lstm"]["folder"] / "chunks.json").read_text())
    lines = (work / "source").read_text().replace("\ufeff", "").splitlines()  # the model never sees that mark
    assert list(map(sum, lengths)) == [len(translator.model.source.encode(line)) for line in lines]
    assert max(map(len, lengths)) > 1


def test_a_sweep_that_is_killed_as_it_writes_ends_as_an_unbroken_one(folder, work, run, tmp_path):
    command = sweep(work, "out", {}, f"--chunk-size 3 --mt-checkpoint {folder}/mt/checkpoint_last.pt")

    def results():
        return {path: path.read_bytes() for path in tmp_path.glob("out/**/[ir]*.*") if ".partial" not in str(path)}

    changes = run.killed(command, tmp_path, 0)
    whole = results()
    assert {path.name for path in whole} == {"instances.log", "results.tsv"}
    shutil.rmtree(tmp_path / "out")
    run.killed(command, tmp_path, changes // 2)
    assert results().items() < whole.items()
    run(command, tmp_path)
    assert results() == whole


@pytest.mark.parametrize(
    "flags",
    [
        "",
        *(pytest.param(flags, marks=pytest.mark.slow) for flags in ("--device cpu,cpu", "--submitit 1 timeout_min=9")),
    ],
)
def test_workers_write_what_one_process_writes(work, divslt, swept, tmp_path, monkeypatch, flags):
    parent, threads = os.getpid(), torch.get_num_threads
    monkeypatch.setattr("torch.get_num_threads", lambda: 2 if os.getpid() == parent else threads())
    monkeypatch.setattr("fairseq_divslt.simul.sweep.run._translate", lambda *given: in_a_worker(given))

    def in_a_worker(given):
        assert os.getpid() != parent
        return _translate(*given)

    printed = divslt(sweep(work, tmp_path / "out", {"range": "--chunk-size 2-3"}, flags))
    assert ("translated 6 of 12" in printed) != ("submitit" in flags)
    for point in ("full-sentence", "range/chunk-size-2", "range/chunk-size-3"):
        assert instances(tmp_path / "out" / point) == instances(work / "out" / point)
    assert not (tmp_path / "out/.submitit").exists()


@pytest.mark.parametrize(("fail", "message"), [(os._exit, "a worker was killed"), (raise_problems, "^x$")])
def test_a_worker_that_fails_ends_the_sweep_with_a_message(fail, message):
    with pytest.raises(UserError, match=message):
        list(in_processes(lambda _, job: fail(job), [9 if fail is os._exit else "x"], ["cpu"], forked=True))


def test_a_sweep_goes_on_from_its_journal_and_other_inputs_are_refused(folder, work, divslt, swept, tmp_path):
    shutil.copytree(work / "out", tmp_path / "out")
    point = tmp_path / "out/range/chunk-size-2"
    whole, chunks = instances(point), json.loads((point / "chunks.json").read_text())
    whole[0]["prediction"] = "kept from before the kill"
    journal = "".join(json.dumps(pair) + "\n" for pair in zip(whole[:5], chunks, strict=False))
    (point / "unfinished.jsonl").write_text(journal[:-20])
    (point / "instances.log").unlink()
    shutil.rmtree(tmp_path / "out/range/chunk-size-4")

    command = sweep(work, tmp_path / "out", {"range": "--chunk-size 2-4"})
    assert "2 of 4 points are finished" in divslt(command)
    assert instances(point) == whole
    assert instances(tmp_path / "out/range/chunk-size-4") == instances(work / "out/range/chunk-size-4")
    assert "was made with another --mt-beam" in divslt(f"{command} --mt-beam 2", 1)
    shutil.copytree(folder / "bin", tmp_path / "moved")
    assert "4 of 4 points are finished" in divslt(f"{command} --mt-data {tmp_path}/moved")
    symbols = (tmp_path / "moved/dict.xx.txt").read_text().splitlines(keepends=True)
    (tmp_path / "moved/dict.xx.txt").write_text("".join(reversed(symbols)))
    assert "was trained with another vocabulary" in divslt(f"{command} --mt-data {tmp_path}/moved", 1)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--chunk-size 5-2", "must rise"),
        ("--chunk-size 2 --min-chunk 1-2", "fixed does not use --min-chunk"),
        ("--wait-k 2 --words-per-sign 1 --mt-checkpoint wait/checkpoint_last.pt", "leave out --words-per-sign"),
        ("--segmenter iclp --segmenter-checkpoint boundaries/checkpoint_last.pt", "for --segmenter meaningful-unit"),
        ("--chunk-size 2 --colour red", "--colour"),
    ],
)
def test_a_wrong_policy_is_refused_before_any_work(work, divslt, tmp_path, flags, message):
    assert message in divslt(sweep(work, tmp_path / "out", {"one": flags}), 1)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [("--policy One '--chunk-size 2'", "two points would share"), ("--lag 2", "no policy of this sweep uses --lag")],
)
def test_flags_that_do_not_suit_the_policies_are_refused(work, divslt, tmp_path, flags, message):
    assert message in divslt(sweep(work, tmp_path / "out", {"one": "--segmenter fixed --chunk-size 2"}, flags), 1)


@pytest.mark.parametrize("program", [f"{AGENT} --output", f"divslt simul sweep {MODEL} --out"])
def test_a_line_beyond_the_models_positions_is_refused_by_its_number(folder, run, tmp_path, program):
    (tmp_path / "text").write_text("the dog\n" + "the dog " * 5000 + "\n")
    (tmp_path / "target").write_text("ga\nga\n")
    command = (
        f"{program} {tmp_path}/out --one-sentence --chunk-size 1 --source {tmp_path}/text --target {tmp_path}/target"
    )
    assert "line 2: the source line that starts 'the dog the" in run.error(command, cwd=folder)


@pytest.mark.parametrize(
    ("kind", "text", "values"),
    [(int, "3", [3]), (int, "2-7:2, 4,9", [2, 4, 6, 9]), (float, "0.1-0.3:0.1,.99", [0.1, 0.2, 0.3, 0.99])],
)
def test_ranges_include_their_ends(kind, text, values):
    assert number_ranges(kind)(text) == values


@pytest.mark.parametrize(("kind", "text"), [(int, "1.5"), (int, "1-9:0"), (int, "1-10000000000"), (float, "0-1")])
def test_other_ranges_are_refused(kind, text):
    with pytest.raises(argparse.ArgumentTypeError):
        number_ranges(kind)(text)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--submitit mem_gb=4", "a number of jobs"),
        ("--submitit 2 colour=red", "colour"),
        ("--submitit 2 --device cpu,cpu", "only one of"),
        ("--device cpu,cpu --computation-aware", "only one of"),
    ],
)
def test_workers_that_cannot_be_had_are_refused(work, divslt, tmp_path, flags, message):
    assert message in divslt(sweep(work, tmp_path / "out", {}, f"--chunk-size 2 {flags}"), 1)
