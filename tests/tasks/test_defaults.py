"""What the sign task chooses when a command leaves it out."""

import shutil

import pytest
import torch
from fairseq import options as fairseq_options
from omegaconf import OmegaConf
from pose_corpus import PARTS, pose_corpus
from support import QUIET, SIGN
from tiny import SMALL, parse, sign_corpus
from untrained_sign import save_untrained

from fairseq_divslt.compat.checkpoints import load_state
from fairseq_divslt.errors import UserError

pytestmark = pytest.mark.fairseq


@pytest.fixture(scope="module")
def poses(tmp_path_factory):
    return pose_corpus(tmp_path_factory.mktemp("poses"))


def options(data, flags="", arch="--arch sign_graph"):
    return parse(f"{data} --task diverse_sign_translation {arch} {flags}")


def test_flags_that_are_given_win_even_where_they_repeat_fairseqs_defaults(poses):
    chosen = options(poses)
    assert (chosen.criterion, chosen.optimizer) == ("multi_ref_cross_entropy", "muon")
    assert chosen.weight_decay and chosen.part_dropout and chosen.save_interval > 1 and not chosen.num_workers
    flags = {"weight_decay": 0, "part_dropout": 0, "save_interval": 1, "num_workers": 1, "warmup_updates": 0}
    given = options(poses, " ".join(f"--{name.replace('_', '-')} {value}" for name, value in flags.items()))
    assert {name: getattr(given, name) for name in flags} == flags
    assert (given.optimizer, given.validate_interval) == ("muon", 1)
    by_frames = options(poses, "--max-tokens 100")
    assert (by_frames.batch_size, by_frames.batch_size_valid, by_frames.max_tokens_valid) == (None, None, 100)


def test_a_command_that_names_its_optimiser_keeps_fairseqs_defaults(poses):
    ours, stock = options(poses, "--optimizer adam"), parse("data --arch transformer --optimizer adam")
    shared = vars(ours).keys() & vars(stock).keys() - {"data", "task", "arch", "criterion", "dropout", "activation_fn"}
    changed = {name for name in shared if getattr(ours, name) != getattr(stock, name)}
    assert {"lr", "batch_size", "max_update", "no_epoch_checkpoints"} < shared
    assert changed - {"max_target_positions"} == {"best_checkpoint_metric", "maximize_best_checkpoint_metric"}


def test_an_epoch_has_as_few_batches_as_its_size_allows(poses):
    assert options(poses).required_batch_size_multiple == 1  # fairseq's 8 would cut 50 clips into 32, 16 and 2


def test_fairseq_generate_gets_no_options_of_training(poses):
    arguments = f"{poses} --task diverse_sign_translation --path model.pt".split()
    parsed = fairseq_options.parse_args_and_arch(fairseq_options.get_generation_parser(), arguments)
    assert (parsed.optimizer, parsed.lr_scheduler, parsed.batch_size) == (None, "fixed", None)


@pytest.mark.parametrize(
    ("flags", "updates"),
    [
        ("--max-epoch 7 --batch-size 4", 14),  # of 6 clips
        ("--max-epoch 7 --batch-size 4 --update-freq 2", 7),
        ("--max-epoch 7 --batch-size 4 --reference-strategy pairs", 21),  # of 12 pairs
        ("--max-epoch 7 --max-update 5", 5),
    ],
)
def test_the_rate_reaches_zero_where_training_is_told_to_end(poses, flags, updates):
    assert options(poses, f"--cpu {flags}").total_num_update == updates


def test_the_recipe_suits_the_corpus(tmp_path):
    body = pose_corpus(tmp_path, parts=[{"name": "body", "points": [*PARTS[0]["points"], *"abcdefghi"]}])
    assert not vars(options(body)).get("part_dropout")  # which would hide whole clips
    glosses = options(sign_corpus(tmp_path / "glosses", "gloss"), arch=SMALL)
    assert (glosses.reference_strategy, glosses.batch_size) == ("pairs", None)
    recogniser = options(body, "--step sign_to_gloss", "--arch mmtlb_tiny")
    assert (recogniser.criterion, recogniser.best_checkpoint_metric) == ("gloss_recognition", "gloss_wer")
    assert not recogniser.maximize_best_checkpoint_metric


def test_a_later_stage_reads_the_models_flags_from_the_checkpoint(poses, tmp_path):
    save_untrained(poses, tmp_path / "one.pt", "--embed-dim 32 --dropout 0.25 --streaming", "--arch sign_graph")
    start = f"--finetune-from-model {tmp_path}/one.pt --save-dir {tmp_path}"
    later = options(poses, start)
    assert (later.embed_dim, later.dropout, later.streaming) == (32, 0.25, True)
    assert later.lr == [options(poses).lr[0] / 3] and options(poses, f"{start} --lr 0.5").lr == [0.5]
    assert options(poses, f"{start} --dropout 0").dropout == 0
    by_hand = options(poses, f"{start} --optimizer adam")
    assert by_hand.embed_dim == 32 and not vars(by_hand).get("dropout")
    shutil.move(tmp_path / "one.pt", tmp_path / "checkpoint_last.pt")
    resumed, began = options(poses, start), load_state(tmp_path / "checkpoint_last.pt")["cfg"].optimization.lr
    assert (resumed.embed_dim, resumed.lr) == (32, began)
    with pytest.raises(UserError, match="Give a new --save-dir"):
        options(poses, start.replace("one.pt", "checkpoint_last.pt"))
    (tmp_path / "checkpoint_last.pt").unlink()
    with pytest.raises(UserError, match=r"one\.pt does not exist"):
        options(poses, start)


def test_a_start_with_hands_suits_a_corpus_without_and_needs_no_mbart(poses, tmp_path):
    save_untrained(poses, tmp_path / "one.pt", "--part-dropout 0.15", "--arch sign_graph")
    state = load_state(tmp_path / "one.pt")
    state["cfg"].model.mbart_init = "decoder"
    torch.save({**state, "cfg": OmegaConf.to_container(state["cfg"], enum_to_str=True)}, tmp_path / "one.pt")
    body = pose_corpus(tmp_path, parts=[{"name": "body", "points": [*PARTS[0]["points"], *"abcdefghi"]}])
    later = options(body, f"--finetune-from-model {tmp_path}/one.pt")
    assert not vars(later).get("part_dropout") and (later.mbart_init, later.layernorm_embedding) == ("none", True)


def test_both_stages_train_with_no_flag_of_training_and_keep_two_checkpoints(poses, run, tmp_path):
    train = f"fairseq-train {poses} {SIGN} {QUIET} --arch sign_graph"
    run(f"{train} --embed-dim 16 --max-target-positions 8 --max-epoch 3 --bf16 --save-dir one", tmp_path)
    run(f"{train} --criterion max_reward_rl --finetune-from-model one/checkpoint_best.pt --max-update 2", tmp_path)
    for folder in ("one", "checkpoints"):
        assert {path.name for path in (tmp_path / folder).iterdir()} == {"checkpoint_best.pt", "checkpoint_last.pt"}
    optimiser = load_state(tmp_path / "one/checkpoint_last.pt")["last_optimizer_state"]
    assert optimiser["param_groups"][0]["lr"] == 0
    assert {"momentum" in state for state in optimiser["state"].values()} == {True, False}
