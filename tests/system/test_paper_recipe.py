"""The paper's recipe, for a few updates on miniatures in the releases' layouts."""

import json
import shlex
import shutil

import miniatures
import pytest
from support import ROOT, TORCHRUN

from fairseq_divslt.compat.checkpoints import load_state
from fairseq_divslt.corpora.text.generated import read_generated

TINY = "--embed-dim 16 --encoder-layers 1 --decoder-layers 1 --cnn small --frame-size 16 --num-workers 0"
TINY_TRANSFORMER = f"{TINY} --ffn-embed-dim 32 --attention-heads 4"


def recipe(miniature, out, sheet=None):
    arguments = [ROOT / "examples/divslt-paper/run.sh", miniature.format, miniature.root, sheet or miniature.sheet, out]
    return shlex.join(map(str, arguments))


def settings(flags, **options):
    quick = {"EPOCHS_0": 1, "EPOCHS_1": 2, "EPOCHS_2": 1, "SEARCHES": "diverse-beam", "TRAIN_FLAGS": flags}
    return {name: str(value) for name, value in (quick | options).items()}


def trained(folder):
    """The last checkpoint's options, and its number of updates."""
    state = load_state(folder / "checkpoint_last.pt")
    return state["cfg"], state["optimizer_history"][-1]["num_updates"]


def assert_scored(folder):
    assert [len(clip.hypotheses) for clip in read_generated(folder / "generate-test.txt").values()] == [3, 3]
    assert "rfb-BM" in (folder / "scores-test.txt").read_text()


@pytest.mark.slow
def test_phoenix_at_the_papers_settings_with_mbart_and_pretraining(run, tmp_path, mbart):
    options = settings(TINY_TRANSFORMER, MBART=mbart, PRETRAIN="one-to-many")
    run(recipe(miniatures.phoenix(tmp_path), tmp_path / "out"), env=options)

    stage_1 = tmp_path / "out/video-mbart/divslt_base-gfslt-ctc-0/pretrain-one-to-many/pairs-beta-0"
    cfg, updates = trained(stage_1)
    assert updates == cfg["lr_scheduler"]["lr_period_updates"] == 2  # 24 pairs are one update of 32
    assert cfg["dataset"]["batch_size"] * cfg["optimization"]["update_freq"][0] == 32
    assert cfg["checkpoint"]["finetune_from_model"] == str(stage_1.parent / "checkpoint_best.pt")
    reading = [cfg["model"][key] for key in ("mbart_init", "activation_fn", "layernorm_embedding", "sync_batch_norm")]
    assert (reading, cfg["optimizer"].weight_decay) == (["embeddings", "relu", True, True], 0.001)
    assert trained(stage_1 / "stage-2-beta-1")[0]["criterion"]["_name"] == "max_reward_rl"
    assert_scored(stage_1 / "stage-2-beta-1/diverse-beam")


def test_the_other_reading_takes_mbarts_decoder(run, tmp_path, mbart):
    options = settings(TINY_TRANSFORMER, MBART=mbart, READING="decoder", STRATEGY="first", EPOCHS_1=1, SEARCHES=" ")
    run(recipe(miniatures.phoenix(tmp_path), tmp_path / "out"), env=options)
    cfg, _ = trained(tmp_path / "out/video-mbart/divslt_base-ctc-0/pretrain-none/first-beta-0")
    reading = [cfg["model"][key] for key in ("mbart_init", "activation_fn", "layernorm_embedding", "sync_batch_norm")]
    assert (reading, cfg["optimizer"].weight_decay) == (["decoder", "gelu", False, False], 0)


@pytest.mark.slow
def test_csl_daily_with_the_ablations(run, tmp_path):
    options = settings(TINY, ARCH="nslt", STRATEGY="sample_one", BETA_1=0.5, BETA_2=0.7, CTC=1, EPOCHS_1=1)
    run(recipe(miniatures.csl_daily(tmp_path), tmp_path / "out"), env=options | {"SEARCHES": "consensus"})

    stage_1 = tmp_path / "out/video/nslt-ctc-1/pretrain-none/sample_one-beta-0.5"
    cfg, _ = trained(stage_1)
    assert (cfg["optimization"]["max_epoch"], cfg["criterion"]["rl_beta"]) == (6, 0.5)  # six references a clip
    assert trained(stage_1 / "stage-2-beta-0.7")[0]["criterion"]["rl_beta"] == 0.7
    assert_scored(stage_1 / "stage-2-beta-0.7/consensus")


def test_how2sign_baseline_is_cut_from_whole_videos_and_has_no_second_stage(run, tmp_path):
    sheet = tmp_path / "added.csv"
    sheet.write_text("id,text,author\n-test.7E2sU6_6-5-rgb_front,Hold it and then cut.,model\n")
    options = settings(TINY_TRANSFORMER, MBART="none", STRATEGY="first", SEARCHES="beam", GPUS=2, LAUNCHER=TORCHRUN)
    release = miniatures.how2sign(tmp_path)
    for split in ("train", "val"):  # as the download script leaves them; the test split's table stays at the top
        folder = release.root / f"sentence_level/{split}/text/en/raw_text/re_aligned"
        folder.mkdir(parents=True)
        shutil.move(release.root / f"how2sign_realigned_{split}.csv", folder)
    command = recipe(release, tmp_path / "out", sheet)
    run(command, env=options)

    assert json.loads(run(f"divslt stats {tmp_path}/out/video/data --json").stdout)["test"]["references"] == 3
    baseline = tmp_path / "out/video/divslt_base-gfslt-ctc-0/pretrain-none/first-beta-0"
    assert_scored(baseline / "beam")
    assert not list(baseline.glob("stage-2*"))
    cfg, _ = trained(baseline)
    assert (cfg["distributed_training"]["distributed_world_size"], cfg["optimization"]["update_freq"]) == (2, [2])

    sheet.write_text(sheet.read_text().replace("model", "reviewed"))
    assert "other clips or references" in run.error(command, env=options)


@pytest.mark.parametrize(
    ("name", "value"), [("BATCH", "5"), ("PRETRAIN", "yes"), ("READING", "mbart"), ("SEARCHES", "beam greedy")]
)
def test_a_wrong_option_is_refused_before_any_work(run, tmp_path, name, value):
    assert name in run.error(f"{ROOT}/examples/divslt-paper/run.sh phoenix a b {tmp_path}/out", env={name: value})
    assert not (tmp_path / "out").exists()
