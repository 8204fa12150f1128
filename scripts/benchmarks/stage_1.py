"""Times one update of divslt_base on two clips of 224 pixels with six references each. Loading is left out."""

import argparse
import copy
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from fairseq.utils import apply_to_sample
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.clips import REFERENCES, video_corpus
from benchmarks.harness import has_bfloat16, in_turn, sized
from benchmarks.rates import product_rate
from benchmarks.stock import build, training_config
from fairseq_divslt.compat.fairseq_patches import prefer_plain_attention

_CLIPS = 2
_BASELINE = "a pass a pair, float32"
_SAME_LAYOUT = "a pass a clip, torch's defaults"
_UNSLICED = "ours float32, unsliced"  # the same computation as the baselines'; slices have their own batch statistics
_SMALL = "--encoder-layers 1 --decoder-layers 1 --frame-size 32"


def run(args: argparse.Namespace, folder: Path) -> dict[str, Any]:
    """Time our grouped update against a pass for each clip or each pair, and compare the losses and gradients."""
    frames, slicing = sized(args, full=(64, ""), quick=(8, "--cnn-slice 8"), smoke=(2, f"--cnn-slice 2 {_SMALL}"))
    cfg = training_config(
        f"{video_corpus(folder, _CLIPS, frames)} --task diverse_sign_translation --arch divslt_base --no-augment "
        f"--pretrained-cnn none --dropout 0 --criterion multi_ref_cross_entropy {slicing}"
    )
    task, model = build(cfg)
    model.to(args.device)
    criterion = task.build_criterion(cfg.criterion)

    def batches(strategy: str, groups: Sequence[Sequence[int]]) -> list[Any]:
        task.cfg.reference_strategy = strategy
        task.load_dataset("train")
        data = task.dataset("train")
        collated = [data.collater([data[index] for index in group]) for group in groups]
        return apply_to_sample(lambda tensor: tensor.to(args.device), collated)

    # Each of the baseline's batches holds both clips, so its batch statistics are those of an unsliced pass of ours.
    grouped = batches("grouped", [range(_CLIPS)])
    pairs = batches("pairs", [range(first, _CLIPS * REFERENCES, REFERENCES) for first in range(REFERENCES)])
    plain, whole = copy.deepcopy(model), copy.deepcopy(model)
    plain.encoder.front_end.slice_frames = whole.encoder.front_end.slice_frames = 0
    first_convolution = plain.encoder.front_end.resnet.embedder.embedder.convolution
    first_convolution.register_forward_pre_hook(lambda _, inputs: inputs[0].contiguous())
    plain_update = _Update(criterion, plain)
    with FlopCounterMode(display=False) as counter:  # a first update makes the optimiser's state and the kernels
        plain_update(grouped)

    runs = {
        _BASELINE: partial(plain_update, pairs),
        _SAME_LAYOUT: partial(plain_update, grouped),
        "ours float32": partial(_Update(criterion, model), grouped),
        _UNSLICED: partial(_Update(criterion, whole), grouped),
    }
    if has_bfloat16(args.device):
        runs["ours bfloat16"] = partial(_Update(criterion, copy.deepcopy(model).bfloat16()), grouped)
    for name in runs.keys() - {_BASELINE, _SAME_LAYOUT}:
        runs[name]()
    seconds, results = in_turn(runs, sized(args, full=3, quick=2, smoke=1), once=[_BASELINE])

    loss, gradient = results.pop(_BASELINE)
    # In channels-last, torch sums batch statistics in float32, and a random CNN's gradient magnifies that rounding.
    errors = {name: abs(value / loss - 1) for name, (value, _) in results.items()}
    gaps = {name: float((value - gradient).norm() / gradient.norm()) for name, (_, value) in results.items()}
    rates = {
        f"ours {name}": product_rate(64 if args.smoke else 2048, getattr(torch, name), args.device)
        for name in ["float32"] + ["bfloat16"] * has_bfloat16(args.device)
    }
    return {
        "frames a clip": frames,
        "pairs a second": {name: _CLIPS * REFERENCES / taken for name, taken in seconds.items()},
        "relative error of the loss": errors,
        "relative error of the gradient": gaps,
        "agree": max(errors.values()) < 0.01 and gaps[_SAME_LAYOUT] < 0.01 and gaps[_UNSLICED] < 0.15,
        "speedup": seconds[_BASELINE] / seconds["ours float32"],
        "speedup over the fastest peer": seconds[_SAME_LAYOUT] / seconds[_UNSLICED],
        "the same, in slices": seconds[_SAME_LAYOUT] / seconds["ours float32"],
        "ratios": {name: seconds[_BASELINE] / seconds[name] for name in results},
        "GFLOPS of a large matrix product": {name.removeprefix("ours "): rate / 1e9 for name, rate in rates.items()},
        "share of that rate, without recomputed work": {
            name: counter.get_total_flops() / seconds[name] / rate
            for name, rate in (rates | {_UNSLICED: rates["ours float32"]}).items()
        },
    }


class _Update:
    """Takes a step of the paper's SGD, on float32 master weights as in fairseq. Its rate is 0, so rounds are alike."""

    def __init__(self, criterion: Any, model: Any) -> None:
        self._criterion, self._model, self._weights = criterion, model.train(), list(model.parameters())
        self._reduced = self._weights[0].dtype != torch.float32
        self._masters = [weight.detach().float() for weight in self._weights] if self._reduced else self._weights
        self._optimiser = torch.optim.SGD(self._masters, lr=0, momentum=0.9)

    def __call__(self, batches: Sequence[Any]) -> tuple[float, Tensor]:
        """Return the loss, and the gradient of the first convolution, which depends on every other layer."""
        prefer_plain_attention(self._reduced)
        self._model.zero_grad()
        total = 0.0
        for batch in batches:
            loss = self._criterion(self._model, batch)[0]
            loss.backward()
            total += loss.item()
        copies = list(zip(self._masters, self._weights, strict=True)) * self._reduced
        for master, weight in copies:
            master.grad = weight.grad.float() if master.grad is None else master.grad.copy_(weight.grad)
        self._optimiser.step()
        for master, weight in copies:
            weight.data.copy_(master)
        return total, self._weights[0].grad.float()
