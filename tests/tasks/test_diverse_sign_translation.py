"""The sign task under the real commands."""

import json
import shutil
import sys
from types import SimpleNamespace

import pytest
import torch
from fairseq import checkpoint_utils
from fairseq.logging import metrics
from support import QUIET, SIGN, TORCHRUN
from tiny import SMALL, Sign, parse, sign_corpus
from untrained_sign import save_untrained

from fairseq_divslt.corpora.sign.corpus import Corpus
from fairseq_divslt.corpora.text.generated import read_generated
from fairseq_divslt.decoding.generator import Generator
from fairseq_divslt.errors import UserError
from fairseq_divslt.text.vocabulary import EOS, UNK
from fairseq_divslt.translation import SignTranslator

TRAIN = f"fairseq-train data {SIGN} {SMALL} {QUIET} --optimizer adam --lr 1e-2 --batch-size 4"
STAGE_1 = f"{TRAIN} --criterion multi_ref_cross_entropy --reference-strategy sample_one"
STAGE_2 = f"{TRAIN} --criterion max_reward_rl --rl-samples 2 --rl-beta 0.9 --finetune-from-model one/checkpoint_best.pt"
GENERATE = f"fairseq-generate data {SIGN} {QUIET} --path one/checkpoint_best.pt --max-len-b 12"
DIVERSE = "--beam 5 --diverse-beam-groups 5 --diverse-beam-strength 0.5 --nbest 3"


def validation_scores(output):
    reports = [line.partition(" | valid | ")[2] for line in output.splitlines()]
    return [float(json.loads(report)["valid_bleu_mr"]) for report in reports if report]


@pytest.fixture(scope="module")
def folder(tmp_path_factory, run):
    folder = tmp_path_factory.mktemp("sign")
    sign_corpus(folder, "video", (12, 11, 12))
    (folder / "log").write_text(run(f"{STAGE_1} --max-epoch 4 --save-dir one", folder).stdout)
    return folder


@pytest.fixture
def generate(folder, run, tmp_path):
    def generate(flags, split="test"):
        run(f"{GENERATE} {flags} --gen-subset {split} --results-path {tmp_path}", folder)
        return [clip.hypotheses for clip in read_generated(tmp_path / f"generate-{split}.txt").values()]

    return generate


def weights(path):
    return checkpoint_utils.load_checkpoint_to_cpu(str(path))["model"]


@pytest.mark.parametrize("search", ["--beam 3 --nbest 3", "--consensus 0.2 --nbest 3"])
def test_every_clip_gets_three_different_sentences(generate, search):
    assert [len(set(hypotheses)) for hypotheses in generate(search)] == [3] * 12


@pytest.mark.fairseq
def test_the_raw_groups_can_be_asked_for_and_no_bleu_of_one_reference_is_printed(generate, tmp_path):
    raw = generate(f"{DIVERSE} --diverse-beam-strength 0 --keep-repeats")
    last = (tmp_path / "generate-test.txt").read_text().splitlines()[-1]
    assert last.startswith("Generate test") and "divslt score" in last and "BLEU" not in last
    assert {(len(hypotheses), len(set(hypotheses))) for hypotheses in raw} == {(3, 1)}


@pytest.mark.fairseq
def test_fairseqs_other_searches_and_ensembles_work(generate):
    assert len(generate("--sampling --beam 1")) == 12
    assert generate("--path one/checkpoint2.pt:one/checkpoint2.pt") == generate("--path one/checkpoint2.pt")


@pytest.mark.fairseq
def test_the_best_checkpoint_has_the_highest_bleu_mr_which_divslt_score_reproduces(folder, generate, run, tmp_path):
    logged = validation_scores((folder / "log").read_text())
    assert [len(set(hypotheses)) for hypotheses in generate(DIVERSE, "valid")] == [3] * 11
    scores = json.loads(
        run(f"divslt score --generated {tmp_path}/generate-valid.txt --data data --json", folder).stdout
    )
    assert len(set(logged)) > 1
    assert scores["bleu_mr"] == pytest.approx(max(logged), abs=1e-3)


@pytest.mark.parametrize(
    ("flags", "metric", "maximised"),
    [("", "bleu_mr", True), ("--best-checkpoint-metric loss", "loss", False)],
)
@pytest.mark.fairseq
def test_another_metric_for_the_best_checkpoint_is_minimised_as_usual(flags, metric, maximised):
    args = parse(f"data --task diverse_sign_translation {SMALL} --optimizer adam {flags}")
    assert (args.best_checkpoint_metric, bool(args.maximize_best_checkpoint_metric)) == (metric, maximised)


@pytest.mark.fairseq
def test_resumed_training_with_loader_workers_matches_an_unbroken_run(folder, run):
    run(f"{STAGE_1} --max-update 4 --save-dir resumed --disable-validation", folder)  # an epoch has three updates
    run(f"{STAGE_1} --max-epoch 2 --save-dir resumed --num-workers 2 --disable-validation", folder)
    torch.testing.assert_close(*(weights(folder / name / "checkpoint2.pt") for name in ("one", "resumed")))


def test_a_checkpoint_is_calibrated_on_its_own_translations_of_the_validation_split(folder):
    path, clips = folder / "one/checkpoint4.pt", Corpus(folder / "data").clips("valid")
    found = SignTranslator(path).translate([clip.path for clip in clips], top=1, one_sentence=True)
    values = checkpoint_utils.load_checkpoint_to_cpu(str(path))["task_state"]["confidence"]["values"]
    ended = {best.confidence for (best,) in found} - {0}  # validation cuts a loop at another place
    assert len(ended) > 5  # the 11 clips' own ranks are every second of the curve's 21
    assert all(min(abs(one - value) for value in values[1::2]) < 1e-4 for one in ended)


@pytest.mark.fairseq
def test_stage_2_starts_from_stage_1(folder, run):
    output = run(f"{STAGE_2} --lr 1e-4 --max-epoch 1 --save-dir two", folder).stdout
    before, after = weights(folder / "one/checkpoint_best.pt"), weights(folder / "two/checkpoint_last.pt")
    assert 0 < (after["decoder.embed_tokens.weight"] - before["decoder.embed_tokens.weight"]).abs().max() < 1e-3
    assert '"train_reward"' in output


KEEPING_EACH_WORKERS_WEIGHTS = """
import os, torch
from fairseq_cli import train

def validate(cfg, trainer, *args, original=train.validate):
    scores = original(cfg, trainer, *args)
    torch.save(trainer.get_model().state_dict(), f"{cfg.checkpoint.save_dir}/worker{os.environ['RANK']}.pt")
    return scores

train.validate = validate
train.cli_main()
"""


@pytest.mark.slow
@pytest.mark.fairseq
def test_two_workers_train_one_model_in_both_stages_and_validate_to_the_bleu_of_one_process(folder, run):
    (folder / "train.py").write_text(KEEPING_EACH_WORKERS_WEIGHTS)
    stages = {"workers1": f"{STAGE_1} --cnn-slice 9 --max-epoch 4", "workers2": STAGE_2.replace("one/", "workers1/")}
    for name, command in stages.items():
        command = command.replace("fairseq-train", f"{sys.executable} train.py --max-epoch 1")
        output = run(f"{TORCHRUN} {command} --save-dir {name}", folder).stdout
        for worker in (0, 1):
            own = torch.load(folder / name / f"worker{worker}.pt")
            torch.testing.assert_close(own, weights(folder / name / "checkpoint_last.pt"), atol=0, rtol=0)
        alone = run(f"fairseq-validate data {SIGN} {QUIET} --path {name}/checkpoint_last.pt --batch-size 4", folder)
        assert 0 < validation_scores(output)[-1] == pytest.approx(validation_scores(alone.stdout)[-1], abs=1e-3)


def test_cached_frames_train_the_same_model_and_cached_features_are_the_cnns(folder, run):
    run("divslt cache frames data --frame-size 32 --out cached", folder)
    cached = STAGE_1.replace("data", "cached", 1)
    run(f"{cached} --max-epoch 1 --save-dir from-cache --disable-validation", folder)
    torch.testing.assert_close(*(weights(folder / name / "checkpoint1.pt") for name in ("one", "from-cache")))
    with pytest.raises(UserError, match="cached for another --frame-size"):
        Sign(folder / "cached", "--frame-size 16").batch()

    run("divslt cache features data --pretrained-cnn one/checkpoint_last.pt --out features", folder)
    video, features = (Sign(folder / name, "--no-augment") for name in ("data", "features"))
    video.model.load_state_dict(weights(folder / "one/checkpoint_last.pt"))
    assert video.task.spec.vocabulary.symbols == features.task.spec.vocabulary.symbols
    for index in range(len(video.dataset)):
        expected = video.model.eval().encoder.front_end(video.dataset[index].source)
        torch.testing.assert_close(features.dataset[index].source, expected, atol=2e-3, rtol=2e-3)
    assert "only video has frames" in run.error("divslt cache frames features --out more", cwd=folder)


def test_clips_that_have_moved_are_named_before_training_and_can_be_pointed_to(run, tmp_path):
    sign_corpus(tmp_path / "old")
    shutil.move(tmp_path / "old", tmp_path / "new")
    assert "valid.jsonl, row 1" in run.error(f"{STAGE_1} --max-update 1", cwd=tmp_path / "new")
    assert not list(tmp_path.glob("new/checkpoints/*.pt"))
    assert Sign(tmp_path / "new/data", f"--clips {tmp_path}/new").batch()["nsentences"] == 6


def test_a_checkpoint_is_not_resumed_under_another_vocabulary(folder, run, tmp_path):
    sign_corpus(tmp_path, "video", references=["u v w x y z"])
    start = f"--restore-file {folder}/one/checkpoint_best.pt"
    assert "another vocabulary" in run.error(f"{STAGE_1} {start} --max-update 1", cwd=tmp_path)


def test_data_at_another_frame_rate_than_the_checkpoints_is_refused(folder, run, tmp_path):
    prepare = "divslt prepare table --train train.csv --valid valid.csv --test test.csv --lang en --input video"
    for rate in (25, 50):
        run(f"{prepare} --frame-rate {rate} --out {tmp_path}/at-{rate}", folder)
    (tmp_path / "one").mkdir()
    save_untrained(tmp_path / "at-25", tmp_path / "one/checkpoint_best.pt")
    assert "--frame-rate 25" in run.error(GENERATE.replace("data", "at-50", 1), cwd=tmp_path)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--criterion cross_entropy", "needs --criterion multi_ref_cross_entropy"),
        ("--valid-subset valid,train", "cannot serve for training and validation"),
        ("", "no split named 'dev'"),
    ],
)
def test_mistaken_options_are_explained(tmp_path, flags, message):
    with pytest.raises(UserError, match=message):
        Sign(sign_corpus(tmp_path, clips=(1, 1, 1)), flags).task.load_dataset("dev")


def test_validation_bleu_on_one_word_references_is_the_accuracy(tmp_path, monkeypatch):
    sign = Sign(sign_corpus(tmp_path, clips=(1, 4, 1), references=["rain"]))
    sign.task.load_dataset("valid")
    valid, (rain,) = sign.task.dataset("valid"), sign.task.spec.encode("rain")
    words, logs = iter([rain, rain, UNK, rain]), []
    monkeypatch.setattr(Generator, "search", lambda *_: [[SimpleNamespace(tokens=[next(words), EOS])]])
    for index in range(4):
        logs.append(sign.task.valid_step(valid.collater([valid[index]]), sign.model, sign.criterion)[2])
    with metrics.aggregate(new_root=True) as logged:
        sign.task.reduce_metrics(logs, sign.criterion)
    assert logged.get_smoothed_values()["bleu_mr"] == 75
