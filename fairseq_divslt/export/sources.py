"""Reads the checkpoints that are to be exported, checks that they describe one model, and averages them."""

import argparse
import re
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from fairseq import utils
from fairseq.data.data_utils import infer_language_pair
from fairseq.models import ARCH_MODEL_REGISTRY
from omegaconf import OmegaConf
from torch import Tensor

from fairseq_divslt.compat.checkpoints import CARRIED_FILES, SavedTask, load_state
from fairseq_divslt.compat.flags import flag_name
from fairseq_divslt.errors import UserError, logger
from fairseq_divslt.tasks.translation_vocabulary import check_unrecorded, dictionary_symbols, record_vocabulary

TASKS = (
    "diverse_sign_translation",
    "translation",
    "constituent_label_prediction",
    "boundary_prediction",
    "sentence_end_prediction",
)
# Model options that matter only in training, and that may change from one stage to the next.
_TRAINING_ONLY = re.compile(
    r"drop|^pretrained_|_init$|_path$|_weight$|_activations$|^cnn_slice$|^multi_path$|^sync|^freeze_"
    r"|^start_from$|_lr_scale$"
)
# Two runs from different random starts put the same skills in different units. Their matrices do not correlate, and
# their mean translates nothing. Pretrained parts correlate in any case, so a share of the matrices decides.
_LEAST_CORRELATION = 0.15
_MOST_UNRELATED = 0.25

_MAY_DIFFER = ("trims_clips", "confidence")  # entries of the task's state, between checkpoints of one run


@dataclass(frozen=True)
class ExportSource:
    """A checkpoint that goes into an export, without its weights."""

    path: Path
    task: str
    options: dict[str, Any]  # fairseq's `cfg` as plain data; some of its groups are Namespaces
    task_state: dict[str, Any]
    updates: int
    validation_score: float | None  # by the run's --best-checkpoint-metric

    def group(self, name: str) -> dict[str, Any]:
        """Return one group of the options, such as "model", as a dict that can be changed in place."""
        group = self.options.get(name) or {}
        return vars(group) if isinstance(group, argparse.Namespace) else group

    @property
    def architecture(self) -> str:
        """The name that was given as --arch."""
        return str(self.group("model").get("_name") or self.group("model")["arch"])


def _read_source(path: Path, data: Path | None) -> tuple[ExportSource, dict[str, Tensor]]:
    """Return the checkpoint at `path` and its weights. `data` is the data-bin of a translator that carries none."""
    state = load_state(path)
    saved = SavedTask.of(path, state)
    if saved.name not in TASKS:
        raise UserError(f"{path} was trained with --task {saved.name}. Export takes {', '.join(TASKS)}.")
    options: Any = OmegaConf.to_container(state["cfg"], enum_to_str=True)
    score = state["extra_state"].get("val_loss")
    updates = int(state["optimizer_history"][-1]["num_updates"])
    source = ExportSource(
        path, saved.name, options, dict(saved.state), updates, None if score is None else float(score)
    )
    if source.architecture not in ARCH_MODEL_REGISTRY:
        raise UserError(f"{path} has --arch {source.architecture}, which this fairseq-divslt does not know.")
    if saved.name == "translation":
        _settle_vocabulary(source, saved, data)
    elif data:
        raise UserError(f"--data is for translators. {path} carries all that it needs.")
    extractor = source.task_state.get("corpus", {}).get("extractor")  # what made its poses or features from video
    if extractor and Path(extractor["source"]).is_absolute():
        extractor["source"] = Path(extractor["source"]).name
    text_model = source.task_state.get("corpus", {}).get("vocabulary", {}).get("text_model")
    if text_model and Path(text_model["name"]).is_absolute():
        text_model["name"] = Path(text_model["name"]).name
    return source, state["model"]


def _other_model(first: ExportSource, other: ExportSource) -> str:
    """Say how `other` differs from `first` in its task, architecture, options or vocabulary, or return ""."""
    ours, theirs = _defining_options(first), _defining_options(other)
    if name := next((name for name, value in ours.items() if theirs.get(name, value) != value), None):
        return f"one has {flag_name(name)} {ours[name]}, and the other {theirs[name]}"
    states: list[Any] = [source.task_state | dict.fromkeys(_MAY_DIFFER) for source in (first, other)]
    if first.task == "translation":  # the counts in their dictionaries may differ
        states = [dictionary_symbols(state[CARRIED_FILES]) for state in states]
    return "" if states[0] == states[1] else "their data was prepared with another vocabulary or other settings"


def _settle_vocabulary(source: ExportSource, saved: SavedTask, data: Path | None) -> None:
    """Give a translator its vocabulary files, if it was trained without carrying them, and name its languages."""
    task = source.group("task")
    if CARRIED_FILES not in source.task_state:
        folder = data or Path(utils.split_paths(saved.data)[0])
        languages = task.get("source_lang"), task.get("target_lang")
        if not all(languages) and folder.is_dir():
            languages = infer_language_pair(str(folder))
        if not all((folder / f"dict.{lang}.txt").is_file() for lang in languages):
            raise UserError(f"{folder} lacks the dictionaries of {source.path}. Give its data-bin as --data.")
        check_unrecorded(saved, folder, str(languages[1]))
        source.task_state[CARRIED_FILES] = record_vocabulary(folder, *map(str, languages))
    task["source_lang"], task["target_lang"] = source.task_state[CARRIED_FILES]["languages"]


def _defining_options(source: ExportSource) -> dict[str, Any]:
    """Return the options that decide what a model computes from its weights."""
    model = source.group("model")
    if isinstance(source.options["model"], argparse.Namespace):  # it holds every option of the run
        parser = argparse.ArgumentParser()
        ARCH_MODEL_REGISTRY[source.architecture].add_args(parser)
        model = {name: model[name] for name in vars(parser.parse_args([])) if name in model}
    task = {name: source.group("task").get(name) for name in ("source_lang", "target_lang", "look_ahead")}
    defining = {name: value for name, value in model.items() if not _TRAINING_ONLY.search(name)}
    return {"task": source.task, "arch": source.architecture, **task, **defining}


def average(checkpoints: Sequence[Path], data: Path | None) -> tuple[list[ExportSource], dict[str, Tensor]]:
    """Return the different `checkpoints`, and the mean of their weights, holding one of them in memory at a time.

    Counters, such as BatchNorm's, keep their last value. Equal matrices, such as tied embeddings, share memory.
    """
    sources: dict[tuple[float, ...], ExportSource] = {}
    sums, types = dict[str, Tensor](), dict[str, torch.dtype]()
    for path in checkpoints:
        source, stored = _read_source(path, data)
        # Old checkpoints hold `_float_tensor`, an uninitialised placeholder.
        weights = {name: tensor for name, tensor in stored.items() if not name.endswith("._float_tensor")}
        if spoiled := next((name for name, tensor in weights.items() if tensor.isnan().any()), None):
            raise UserError(f"{path}: {spoiled} holds NaN, so training had diverged. Leave this checkpoint out.")
        first = next(iter(sources.values()), None)
        if first and (reason := _other_model(first, source) or _other_weights(sums, weights)):
            raise UserError(
                f"{first.path} and {path} cannot be averaged: {reason}. Give checkpoints of one training run."
            )
        # The sums tell a copy from a checkpoint of another run that has the same start and as many updates.
        identity = (source.updates, *(float(tensor.double().sum()) for tensor in weights.values()))
        if sources.setdefault(identity, source) is not source:
            logger.info("%s is a copy of %s, and counts once", path, sources[identity].path)
            continue
        for name, tensor in weights.items():
            types[name] = torch.promote_types(types.get(name, tensor.dtype), tensor.dtype)
            sums[name] = tensor.double() + sums.get(name, 0) if tensor.is_floating_point() else tensor
    means: dict[str, Tensor] = OrderedDict()
    for name, total in sums.items():
        mean = (total / len(sources)).to(types[name]) if total.is_floating_point() else total
        alike = (other for other in means.values() if mean.dim() > 1 and other.dtype == mean.dtype)
        means[name] = next((other for other in alike if torch.equal(other, mean)), mean)
    return list(sources.values()), means


def _other_weights(sums: Mapping[str, Tensor], weights: Mapping[str, Tensor]) -> str:
    """Say why `weights` do not belong with the `sums` of the earlier ones, or return "" if they do."""
    if unshared := sorted(weights.keys() ^ sums.keys()):
        return f"only one of them has {unshared[0]}"
    if resized := [name for name, tensor in weights.items() if tensor.shape != sums[name].shape]:
        return f"they differ in the size of {resized[0]}"
    matrices = [name for name, tensor in weights.items() if tensor.is_floating_point() and tensor.dim() > 1]
    unrelated = sum(_correlation(sums[name], weights[name]) < _LEAST_CORRELATION for name in matrices)
    if unrelated <= _MOST_UNRELATED * len(matrices):
        return ""
    return (
        f"{unrelated} of their {len(matrices)} weight matrices are unrelated, as after two random starts, "
        "so their mean would be noise"
    )


def _correlation(one: Tensor, other: Tensor) -> float:
    """Return Pearson's correlation of two tensors' elements. It is NaN, which is below no bound, if one is constant."""
    return float(torch.corrcoef(torch.stack([one.flatten().float(), other.flatten().float()]))[0, 1])
