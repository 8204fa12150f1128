"""A test for each fault of fairseq that `fairseq_patches` mends. Without its fix, each fails on a build with it."""

import argparse
import collections
import pickle
import shutil
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
from compat.plain_translator import EVAL_BLEU, TRAIN
from fairseq import checkpoint_utils, utils
from fairseq.data import data_utils
from fairseq.file_io import PathManager
from fairseq.models.transformer import TransformerConfig
from fairseq.modules import SinusoidalPositionalEmbedding
from omegaconf import OmegaConf
from support import QUIET, ROOT, TORCHRUN
from tiny import parse, stock_transformer

from fairseq_divslt.compat.checkpoints import Checkpoint
from fairseq_divslt.compat.fairseq_patches import hide_notices
from fairseq_divslt.errors import UserError

pytestmark = pytest.mark.fairseq


def test_the_plain_translation_task_loads_its_checkpoint_and_keeps_its_last_batch(folder, run):
    command = f"fairseq-generate bin --user-dir fairseq_divslt --path checkpoints/checkpoint1.pt --max-len-b 3 {QUIET}"
    lines = run(command, folder).stdout.splitlines()
    assert sorted(int(line.split()[0][2:]) for line in lines if line.startswith("D-")) == list(range(50))


def test_a_fairseq_that_was_built_for_another_numpy_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "fairseq.data.data_utils_fast", None)  # so that importing it fails
    with pytest.raises(UserError, match=r"built for another numpy.*--no-cache-dir"):
        data_utils.batch_by_size([0, 1], lambda index: 1, max_sentences=1)


def test_training_resumes_from_a_checkpoint_that_holds_arrays(folder, run):
    run(f"{TRAIN} {EVAL_BLEU} --max-epoch 2", folder)
    state = checkpoint_utils.load_checkpoint_to_cpu(str(folder / "checkpoints/checkpoint2.pt"))
    assert state["optimizer_history"][-1]["num_updates"] == 8  # 50 pairs are 4 batches


def saved_with(folder, path, extra):
    state = checkpoint_utils.load_checkpoint_to_cpu(str(folder / "checkpoints/checkpoint1.pt"))
    torch.save({**state, "cfg": OmegaConf.to_container(state["cfg"], enum_to_str=True), **extra}, path)
    return str(path)


def test_numbers_in_a_checkpoint_come_back_as_they_were(folder, tmp_path):
    numbers = {"array": np.arange(6, dtype=">i4").reshape(2, 3).T, "number": np.float32(0.25)}
    state = checkpoint_utils.load_checkpoint_to_cpu(saved_with(folder, tmp_path / "numbers.pt", numbers))
    assert state["array"].tolist() == [[0, 3], [1, 4], [2, 5]]
    assert state["number"] == 0.25
    assert type(pickle.loads(pickle.dumps(state["array"]))) is np.ndarray


@pytest.mark.parametrize("value", [collections.ChainMap(), np.array([None, 1])])
def test_loading_stays_weights_only(folder, tmp_path, value):
    with pytest.raises(UserError, match="more than weights and plain data"):
        checkpoint_utils.load_checkpoint_to_cpu(saved_with(folder, tmp_path / "more.pt", {"more": value}))


@pytest.mark.parametrize(
    ("model", "option"), [("--arch transformer", "adaptive_softmax_cutoff"), ("--arch fconv", "encoder_layers")]
)
def test_no_option_in_a_checkpoint_is_run(folder, tmp_path, model, option):
    args = parse(f"{folder}/bin {model}")
    setattr(args, option, f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(UserError, match="is code and no value"):
        Checkpoint(Path(saved_with(folder, tmp_path / "model.pt", {"args": args}))).build()
    assert not (tmp_path / "ran").exists()


def test_options_are_still_evaluated():
    assert utils.eval_str_list("[1, -2] * 2 + [3]", int) == [1, -2, 1, -2, 3]
    assert utils.eval_bool(False, default=True) is True  # as in stock fairseq


def test_training_that_has_reached_its_last_update_takes_no_more(folder, run):
    for _ in range(2):
        run(f"{TRAIN} --max-update 2 --disable-validation --save-dir ended", folder)
    state = checkpoint_utils.load_checkpoint_to_cpu(str(folder / "ended/checkpoint_last.pt"))
    assert state["optimizer_history"][-1]["num_updates"] == 2


@pytest.mark.parametrize("widths", [(16, 32), (32, 16)])
def test_two_transformers_in_one_process_keep_their_own_sizes(widths):
    configs = [TransformerConfig() for _ in widths]
    for config, width in zip(configs, widths, strict=True):
        config.encoder.embed_dim = config.decoder.embed_dim = config.quant_noise.pq_block_size = width
    for config, width in zip(configs, widths, strict=True):
        assert config.encoder.embed_dim == config.decoder.embed_dim == config.quant_noise.pq_block_size == width
    models = [stock_transformer(f"--encoder-embed-dim {width}")[0] for width in widths]
    assert [(m.cfg.encoder.embed_dim, m.decoder.cfg.decoder.embed_dim) for m in models] == [(w, w) for w in widths]


def test_sinusoidal_positions_load_as_either_build_stores_them():
    positions = SinusoidalPositionalEmbedding(4, 1)
    assert not positions.state_dict()
    for stored in ({}, {"_float_tensor": torch.zeros(1)}):
        assert positions.load_state_dict(stored) == ([], [])


def test_torchrun_loads_and_trains_one_model_on_cpus(folder, run):
    run(f"{TORCHRUN} {TRAIN} --finetune-from-model checkpoints/checkpoint1.pt --max-epoch 1 --save-dir two", folder)
    state = checkpoint_utils.load_checkpoint_to_cpu(str(folder / "two/checkpoint1.pt"))
    assert state["optimizer_history"][-1]["num_updates"] == 2  # the workers shared the 4 batches


def test_a_copy_that_is_cut_off_leaves_the_checkpoint_before_it(tmp_path, monkeypatch):
    def cut_off(source, target):
        Path(target).write_text("ha")
        raise KeyboardInterrupt

    (tmp_path / "new.pt").write_text("new")
    PathManager.copy(str(tmp_path / "new.pt"), str(tmp_path / "last.pt"), overwrite=True)
    monkeypatch.setattr(shutil, "copyfile", cut_off)
    with pytest.raises(KeyboardInterrupt):
        PathManager.copy(str(tmp_path / "new.pt"), str(tmp_path / "last.pt"), overwrite=True)
    assert (tmp_path / "last.pt").read_text() == "new"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["last.pt", "new.pt"]


def test_a_save_that_fails_leaves_no_unfinished_file(tmp_path, monkeypatch):
    monkeypatch.setattr(time, "sleep", lambda seconds: None)  # fairseq tries three times
    with pytest.raises((AttributeError, pickle.PicklingError)):
        checkpoint_utils.torch_persistent_save({"unsavable": lambda: 0}, str(tmp_path / "last.pt"))
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_full_disk_is_named_and_leaves_no_checkpoint(tmp_path, monkeypatch):
    monkeypatch.setattr(time, "sleep", lambda seconds: None)  # fairseq tries three times
    (tmp_path / "last.pt.tmp").symlink_to("/dev/full")
    with pytest.raises(UserError, match=r"last\.pt cannot be saved: the disk is full"):
        checkpoint_utils.torch_persistent_save({"weights": torch.zeros(100_000)}, str(tmp_path / "last.pt"))
    assert not list(tmp_path.iterdir())


def test_bfloat16_trains_without_a_tpu(folder, run):
    run(f"{TRAIN} --bf16 --max-epoch 1 --save-dir bf16", folder)
    state = checkpoint_utils.load_checkpoint_to_cpu(str(folder / "bf16/checkpoint1.pt"))
    weights = state["model"]["decoder.output_projection.weight"]
    assert torch.equal(weights, weights.bfloat16().to(weights))


def test_user_dir_may_spell_the_path_to_an_imported_package_in_any_way(tmp_path, monkeypatch):
    package = sys.modules["fairseq_divslt"].__path__[0]
    (tmp_path / "link").symlink_to(f"{package}/..")
    monkeypatch.chdir(tmp_path)
    for spelling in ("fairseq_divslt", "fairseq_divslt/", "link/fairseq_divslt", package):
        utils.import_user_module(argparse.Namespace(user_dir=spelling))
    with pytest.raises(FileNotFoundError):  # other folders are still fairseq's business
        utils.import_user_module(argparse.Namespace(user_dir=str(ROOT / "absent")))


def test_a_users_mistake_gets_no_traceback_from_fairseq(run):
    command = "fairseq-train absent --user-dir fairseq_divslt --task diverse_sign_translation --arch divslt_tiny"
    assert "absent is not a folder made by `divslt prepare`" in run.error(f"{command} --batch-size 1")


def test_loader_workers_end_with_their_epoch(tmp_path, run):
    """It runs in a process of its own, since a worker that is forked from pytest's threads can hang."""
    assert run(f"{ROOT}/tests/compat/loader_workers.py", tmp_path).stdout.split()[-3:] == ["3", "1", "1"]


def test_notices_that_no_user_can_act_on_are_hidden(folder):
    assert "Warning" not in (folder / "stderr").read_text()


def test_other_warnings_still_show():
    with warnings.catch_warnings(record=True) as shown:
        warnings.simplefilter("always")
        hide_notices()  # pytest has reset the filters
        warnings.warn("\nThe version_base parameter is not specified.", stacklevel=1)
        warnings.warn("something else", stacklevel=1)
        torch.cuda.amp.autocast(enabled=False)
    assert [warning.category for warning in shown] == [UserWarning, FutureWarning]
