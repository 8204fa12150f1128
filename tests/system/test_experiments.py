"""Folds and seeds from one configuration file, and their table, by the commands of docs/experiments.md."""

import json
import shutil
import sys

import pytest
import torch
from omegaconf import OmegaConf
from pose_corpus import pose_corpus
from support import QUIET, ROOT, SIGN

from fairseq_divslt.compat.checkpoints import load_state
from fairseq_divslt.corpora.sign.corpus import Corpus
from fairseq_divslt.corpora.text.generated import read_generated

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.version_info < (3, 11), reason="needs Hydra 1.2")]
TRAIN = f"fairseq-hydra-train --multirun --config-dir {ROOT}/examples/kinect --config-name experiment"
SMALL = "optimization.max_epoch=3 +model.max_target_positions=6 optimization.clip_norm=0.0 dataset.num_workers=1"


@pytest.fixture(scope="module")
def folder(built_once, run):
    def build(folder):
        for fold in ("a", "b"):
            test = pose_corpus(folder / fold) / "test.jsonl"
            test.write_text(test.read_text().replace('"id": "test', f'"id": "{fold}'))
        run(f"{TRAIN} {SMALL} task.data=a/data,b/data common.seed=1,2", folder)

    return built_once("experiments", build)


def checkpoints(folder):
    return sorted(folder.glob("runs/**/checkpoint_last.pt"))


def test_each_job_trains_what_fairseq_train_does(folder, run, tmp_path):
    flags = "--max-epoch 3 --max-target-positions 6 --seed 2 --clip-norm 0"
    run(f"fairseq-train {folder}/b/data {SIGN} {QUIET} --arch sign_graph {flags}", tmp_path)
    assert len(checkpoints(folder)) == len(list(folder.glob("runs/**/checkpoint_best.pt"))) == 4
    ours, theirs = load_state(checkpoints(folder)[-1]), load_state(tmp_path / "checkpoints/checkpoint_last.pt")
    assert all(weight.equal(theirs["model"][name]) for name, weight in ours["model"].items())
    assert ours["cfg"].dataset.num_workers == 1  # given, though it is fairseq's default and not ours


def test_each_job_logs_its_own_curves_and_translations(folder):
    for last in checkpoints(folder):
        (events,) = last.parent.glob("valid/events.*")
        assert b"bleu_mr" in events.read_bytes() and b"    valid5\n    reference: f\n" in events.read_bytes()


def test_one_command_pools_the_folds_and_another_resumes(folder, run, tmp_path):
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    result = json.loads(run("divslt score --runs runs --json --plot signs.png", tmp_path).stdout)
    for seed, system in enumerate(result["systems"], 1):
        right = []
        for fold in "ab":
            (output,) = tmp_path.glob(f"runs/*common.seed={seed},*task.data={fold}/data/top-3-test.txt")
            pairs = zip(read_generated(output).values(), Corpus(tmp_path / fold / "data").clips("test"), strict=True)
            right += [bool(set(found.hypotheses) & set(clip.references)) for found, clip in pairs]
        assert (system["system"], system["clips"]) == (f"model:{seed}", 12)
        assert system["top_3"] == pytest.approx(100 * sum(right) / 12)
    assert result["seeds"][0]["runs"] == ["model:1", "model:2"] and (tmp_path / "signs.png").stat().st_size

    saved = [path.stat().st_mtime_ns for path in checkpoints(tmp_path)]
    shutil.rmtree(checkpoints(tmp_path)[1].parent)
    assert "model:1 has no run on the test split of b/data" in run.error("divslt score --runs runs", cwd=tmp_path)
    run(f"{TRAIN} {SMALL} task.data=a/data,b/data common.seed=1 hydra/launcher=submitit_local", tmp_path)
    kept = [path.stat().st_mtime_ns == time for path, time in zip(checkpoints(tmp_path), saved, strict=True)]
    assert kept == [True, False, True, True] and list(tmp_path.glob("runs/.submitit/*/*result.pkl"))
    again = run("divslt score --runs runs --json", tmp_path)
    assert json.loads(again.stdout) == result and again.stderr.count("translating") == 1


def test_models_are_named_by_what_sets_their_folders_apart_and_must_have_finished(folder, run, tmp_path):
    shutil.copytree(folder / "a", tmp_path / "a")
    for model in ("wide", "narrow"):
        for seed, last in enumerate(checkpoints(folder)[::2], 1):
            copy = shutil.copytree(last.parent, tmp_path / f"runs/seed={seed},size={model}/x")
            (copy / "top-1-test.txt").write_text("".join(f"D-{n}\t0\t{'af'[model == 'wide']}\n" for n in range(6)))
    table = " ".join(run("divslt score --runs runs --top 1", tmp_path).stdout.split())
    assert "size=narrow (2 runs) size=wide (2 runs) top-1 16.67 ± 0.00 33.33 ± 0.00 less size=narrow" in table
    state = load_state(last := tmp_path / "runs/seed=2,size=wide/x/checkpoint_last.pt")
    state["cfg"].model.dropout = 0.5
    torch.save({**state, "cfg": OmegaConf.to_container(state["cfg"], enum_to_str=True)}, last)
    assert "differ in --dropout, and would be pooled" in run.error("divslt score --runs runs", cwd=tmp_path)
    shutil.copytree(folder / "a", tmp_path / "b")
    (test := tmp_path / "b/data/test.jsonl").write_text(test.read_text().replace('"a5"', '"b5"'))
    shutil.copytree(checkpoints(folder)[1].parent, tmp_path / "runs/overlapping")
    assert "is in several folds" in run.error("divslt score --runs runs", cwd=tmp_path)
    flags = "--max-epoch 3 --stop-time-hours 1e-9 --disable-validation --save-dir runs/cut"
    run(f"fairseq-train a/data {SIGN} {QUIET} --arch sign_graph {flags}", tmp_path)
    assert "runs/cut has not finished" in run.error("divslt score --runs runs", cwd=tmp_path)
