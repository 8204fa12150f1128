"""Reads the checkpoints that are to be exported, and checks that they describe one model."""

import argparse
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fairseq import utils
from fairseq.data.data_utils import infer_language_pair
from fairseq.models import ARCH_MODEL_REGISTRY
from omegaconf import OmegaConf
from torch import Tensor

from fairseq_divslt.compat import carried_files
from fairseq_divslt.compat.checkpoints import load_state
from fairseq_divslt.compat.saved_task import SavedTask
from fairseq_divslt.errors import UserError
from fairseq_divslt.tasks.translation_vocabulary import (
    check_unrecorded,
    dictionary_symbols,
    record_vocabulary,
)

TASKS = ("diverse_sign_translation", "translation", "constituent_label_prediction", "boundary_prediction")
# Model options that matter only in training, and that may change from one stage to the next.
_TRAINING_ONLY = re.compile(
    r"drop|^pretrained_|_init$|_path$|_weight$|_activations$|^cnn_slice$|^multi_path$|^sync|^freeze_"
    r"|^start_from$|_lr_scale$"
)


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


def read_source(path: Path, data: Path | None) -> tuple[ExportSource, dict[str, Tensor]]:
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


def check_same_model(first: ExportSource, other: ExportSource) -> None:
    """Refuse `other` unless it has the task, the architecture, the options and the vocabulary of `first`."""
    ours, theirs = _defining_options(first), _defining_options(other)
    for name, value in ours.items():
        if theirs.get(name, value) != value:
            flag = f"--{name.replace('_', '-')}"
            raise mismatch(first.path, other.path, f"one has {flag} {value}, and the other {theirs[name]}")
    if _prepared_data(first) != _prepared_data(other):
        raise mismatch(first.path, other.path, "their data was prepared with another vocabulary or other settings")


def mismatch(first: Path, other: Path, reason: str) -> UserError:
    """Make the error for two checkpoints that do not belong together."""
    return UserError(f"{first} and {other} cannot be averaged: {reason}. Give checkpoints of one training run.")


def _settle_vocabulary(source: ExportSource, saved: SavedTask, data: Path | None) -> None:
    """Give a translator its vocabulary files, if it was trained without carrying them, and name its languages."""
    task = source.group("task")
    if carried_files.KEY not in source.task_state:
        folder = data or Path(utils.split_paths(saved.data)[0])
        languages = task.get("source_lang"), task.get("target_lang")
        if not all(languages) and folder.is_dir():
            languages = infer_language_pair(str(folder))
        if not all((folder / f"dict.{lang}.txt").is_file() for lang in languages):
            raise UserError(f"{folder} lacks the dictionaries of {source.path}. Give its data-bin as --data.")
        check_unrecorded(saved, folder, str(languages[1]))
        source.task_state[carried_files.KEY] = record_vocabulary(folder, *map(str, languages))
    task["source_lang"], task["target_lang"] = source.task_state[carried_files.KEY]["languages"]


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


def _prepared_data(source: ExportSource) -> Any:
    if source.task == "translation":
        return dictionary_symbols(source.task_state[carried_files.KEY])  # their counts may differ
    return source.task_state
