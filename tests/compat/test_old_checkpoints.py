"""Checkpoints in the forms that fairseq's trainer wrote from 2018 to 2021. Each must give what today's form gives."""

import argparse
import copy
import sys
import types
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from compat.plain_translator import GENERATE, hypotheses
from fairseq.data import Dictionary
from omegaconf import OmegaConf
from tiny import source_batch

from fairseq_divslt.compat.checkpoint_file import read_checkpoint
from fairseq_divslt.compat.checkpoints import Checkpoint
from fairseq_divslt.errors import UserError

pytestmark = pytest.mark.fairseq

SIZES = {
    f"{side}_{name}": size
    for side in ("encoder", "decoder")
    for name, size in {"layers": 2, "embed_dim": 16, "ffn_embed_dim": 32, "attention_heads": 2}.items()
}
OPTIONS_OF_2018 = {
    **SIZES,
    **{"arch": "transformer", "source_lang": "a", "target_lang": "b", "data": "bin", "relu_dropout": 0.0},
    **{"optimizer": "adam", "adam_betas": "(0.9, 0.98)", "lr": [0.001], "min_lr": 1e-9, "momentum": 0.99},
    **{"lr_scheduler": "inverse_sqrt", "criterion": "label_smoothed_cross_entropy", "fp16": True, "log_format": None},
    **{"max_sentences": None, "save_interval_updates": None, "sample_without_replacement": 0, "update_freq": [1.0]},
}
OPTIONS_OF_2019 = {
    **OPTIONS_OF_2018,
    **{"task": "translation", "data": ["bin", "more"], "left_pad_source": "True", "left_pad_target": "False"},
    **{"raw_text": False, "ddp_backend": "no_c10d", "criterion": "from_a_fork", "optimizer": "also_from_a_fork"},
    "dataset_impl": "no_longer_a_choice",
}


def read(path):
    with path.open("rb") as file:
        return read_checkpoint(file)


def old_weights(weights):
    """Queries, keys and values shared one matrix, layer norms were numbered, and the output layer was `embed_out`."""
    old = OrderedDict(weights)
    for key in [key for key in weights if ".q_proj." in key]:
        parts = [old.pop(key.replace("q_proj", name)) for name in ("q_proj", "k_proj", "v_proj")]
        old[key.replace("q_proj.", "in_proj_")] = torch.cat(parts)
    for key in [key for key in weights if "_layer_norm" in key and key.startswith("encoder")]:
        old[key.replace("self_attn_layer_norm", "layer_norms.0").replace("final_layer_norm", "layer_norms.1")] = (
            old.pop(key)
        )
    old["decoder.embed_out"] = old.pop("decoder.output_projection.weight")
    for side in ("encoder", "decoder"):
        old[f"{side}.version"], old[f"{side}.embed_positions._float_tensor"] = torch.tensor([2.0]), torch.zeros(1)
    return old


def save_with_meters(today, options, path):
    meters = types.ModuleType("fairseq.meters")
    for name in ("AverageMeter", "TimeMeter", "StopwatchMeter"):
        setattr(meters, name, type(name, (), {"__module__": meters.__name__}))
    loss, speed, clock = meters.AverageMeter(), meters.TimeMeter(), meters.StopwatchMeter()
    loss.sum, loss.val, speed.start, clock.start_time = np.float64(3.5), torch.tensor(1.0), 1.5e9, None
    history = {"criterion_name": "C", "optimizer_name": "FP16Optimizer", "lr_scheduler_state": {"best": 3.0}}
    state = {
        "args": argparse.Namespace(**options),
        "model": old_weights(today["model"]),
        "optimizer_history": [{**history, "num_updates": 30000}],
        "last_optimizer_state": today["last_optimizer_state"],
        "extra_state": {"epoch": 3, "train_meters": OrderedDict(train_loss=loss, wps=speed, train_wall=clock)},
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "fairseq.meters", meters)
        torch.save(state, path, _use_new_zipfile_serialization=False)


def save_with_config(today, task, path, **more):
    cfg = OmegaConf.create({**copy.deepcopy(today["cfg"]), "task": task}, flags={"allow_objects": True})
    del cfg["ema"]
    torch.save({**today, "cfg": cfg, "task_state": {}, **more}, path)


@pytest.fixture(scope="module")
def old(folder, tmp_path_factory):
    old, today = tmp_path_factory.mktemp("old"), read(folder / "checkpoints/checkpoint1.pt")
    save_with_meters(today, OPTIONS_OF_2018, old / "2018.pt")
    save_with_meters(today, OPTIONS_OF_2019, old / "2019.pt")
    save_with_config(today, argparse.Namespace(**vars(today["cfg"]["model"])), old / "2020.pt")
    dictionaries = {"target_dictionary": Dictionary.load(str(folder / "bin/dict.b.txt"))}
    task = {**today["cfg"]["task"], "an_option_since_removed": 1, "train_subset": "${dataset.train_subset}"}
    save_with_config(today, task, old / "2021.pt", task_state=dictionaries)
    torch.save({"args": argparse.Namespace(**OPTIONS_OF_2019), "model": today["model"]}, old / "stripped.pt")
    return old


NAMES = ["2018.pt", "2019.pt", "2020.pt", "2021.pt", "stripped.pt"]


def logits(path):
    model, _ = Checkpoint(path).build()
    return model(**source_batch([3, 5], words=4), prev_output_tokens=torch.tensor([[2, 4, 5], [2, 6, 7]]))[0]


@pytest.mark.parametrize("name", NAMES)
def test_an_old_checkpoint_builds_the_same_model(folder, old, name, monkeypatch):
    monkeypatch.chdir(folder)
    assert Checkpoint(old / name).task_config._name == "translation"
    assert torch.equal(logits(old / name), logits(folder / "checkpoints/checkpoint1.pt"))


def test_fairseq_generate_takes_them_all(folder, old, run):
    """An ensemble of equal models translates as one of them does."""
    ensemble = hypotheses(run(f"{GENERATE} bin --path {':'.join(str(old / name) for name in NAMES)}", folder))
    alone = hypotheses(run(f"{GENERATE} bin --path checkpoints/checkpoint1.pt", folder))
    assert len(alone) == 50
    assert [line.split("\t")[::2] for line in ensemble] == [line.split("\t")[::2] for line in alone]


def test_a_dictionary_comes_back_whole(folder, old):
    restored = read(old / "2021.pt")["task_state"]["target_dictionary"]
    assert type(restored) is Dictionary
    assert vars(restored) == vars(Dictionary.load(str(folder / "bin/dict.b.txt")))


def test_a_decoder_of_2018_keeps_its_final_norm(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(folder)
    today = read(folder / "checkpoints/checkpoint1.pt")
    today["model"] |= {"decoder.layer_norm.weight": torch.full([16], 3.0), "decoder.layer_norm.bias": torch.zeros(16)}
    save_with_meters(today, {**OPTIONS_OF_2018, "decoder_normalize_before": True}, tmp_path / "model.pt")
    assert Checkpoint(tmp_path / "model.pt").build()[0].decoder.layer_norm.weight.tolist() == [3] * 16


class Call:
    """Pickles as a call of `function`."""

    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


@pytest.mark.parametrize("zipped", [False, True])
def test_no_call_within_an_old_class_is_made(tmp_path, zipped):
    for call in (Call(open, str(tmp_path / "ran"), "w"), Call(int, "3")):
        dictionary = Dictionary()
        dictionary.symbols = call
        torch.save({"model": {}, "task_state": dictionary}, tmp_path / "x.pt", _use_new_zipfile_serialization=zipped)
        with pytest.raises(UserError, match="more than weights and plain data"):
            read(tmp_path / "x.pt")
    assert not (tmp_path / "ran").exists()


def test_the_stand_ins_are_gone_afterwards_and_serve_several_threads(old):
    with ThreadPoolExecutor(3) as pool:
        assert all("model" in state for state in pool.map(read, [old / "2019.pt", old / "2020.pt"] * 3))
    with pytest.raises(Exception, match="DictConfig"):
        torch.load(old / "2020.pt")


@pytest.mark.parametrize("name", ["2018.pt", "2021.pt"])
def test_a_file_that_is_cut_anywhere_gets_a_message(old, tmp_path, name):
    content = (old / name).read_bytes()
    for length in range(0, len(content), len(content) // 20 + 1):
        (tmp_path / "cut.pt").write_bytes(content[:length])
        with pytest.raises(UserError, match=r"cut\.pt"):
            Checkpoint(tmp_path / "cut.pt")
