"""Adjusts old fairseq checkpoints, such as the models published from 2018 to 2021, so that today's fairseq loads them.

fairseq upgrades a checkpoint as it loads it, but fails on missing training records and on options that have changed. A
checkpoint holds its options either in `args`, one flat Namespace (the older form), or in `cfg`, a group for each part.
An option's *declaration* is its field in one of fairseq's dataclasses.
"""

import argparse
import dataclasses
import enum
import typing
from typing import Any

import torch
from fairseq.dataclass.configs import FairseqConfig
from fairseq.dataclass.utils import interpret_dc_type
from fairseq.registry import REGISTRIES
from fairseq.tasks import TASK_DATACLASS_REGISTRY

_STOCK_TRAINING = {"criterion": "cross_entropy", "optimizer": "adam", "lr_scheduler": "fixed"}


def modernise(state: dict[str, Any]) -> None:
    """Adjust `state`, the unpickled content of a checkpoint, in place. A current checkpoint is left as it is."""
    _restore_training_records(state)
    task = state["cfg"].get("task") if isinstance(state.get("cfg"), dict) else None
    if isinstance(task, argparse.Namespace) and getattr(task, "task", None) in TASK_DATACLASS_REGISTRY:
        state["args"], state["cfg"] = task, None  # before a task had a dataclass, it got all of the run's options
    elif isinstance(task, dict) and task.get("_name") in TASK_DATACLASS_REGISTRY:
        for dropped in task.keys() - TASK_DATACLASS_REGISTRY[task["_name"]].__dataclass_fields__.keys():
            del task[dropped]  # fairseq 0.12.3 refuses an option that the task no longer declares
    if isinstance(state.get("args"), argparse.Namespace):
        _modernise_options(vars(state["args"]))
    weights = state["model"]
    if "decoder.layer_norm.weight" in weights and weights.get("decoder.version", torch.zeros(1)).tolist() == [2]:
        weights["decoder.version"] = torch.tensor([3.0])  # below version 3, fairseq would drop that final norm


def _restore_training_records(state: dict[str, Any]) -> None:
    """Add empty records of the optimiser and the epoch: published models often lack them, and fairseq demands them."""
    if not state.get("optimizer_history") and "best_loss" not in state:
        state["optimizer_history"] = [{"criterion_name": "", "optimizer_name": "", "lr_scheduler_state": {}}]
    if not state.get("extra_state") and "epoch" not in state:
        state["extra_state"] = {}
    state.get("extra_state", {}).pop("train_meters", None)


def _modernise_options(options: dict[str, Any]) -> None:
    """Drop the values that today's declarations refuse, so that the defaults apply."""
    for name, stock in _STOCK_TRAINING.items():
        if options.get(name) and options[name] not in REGISTRIES[name]["registry"]:
            options[name] = stock  # a name from a fork of fairseq; only training would use it
    # fairseq's general dataclasses, and those of the task, the optimiser and so on
    declarations = [group.type for group in dataclasses.fields(FairseqConfig)]
    declarations.append(TASK_DATACLASS_REGISTRY.get(options.get("task", "translation")))
    declarations += [registry["dataclass_registry"].get(options.get(name)) for name, registry in REGISTRIES.items()]
    for declaration in declarations:
        for field in dataclasses.fields(declaration) if dataclasses.is_dataclass(declaration) else ():
            if field.name in options and not _admits(field, options[field.name]):
                del options[field.name]


def _admits(field: dataclasses.Field[Any], value: Any) -> bool:
    """Whether `field` allows `value`. Only a None, or a value that is no longer among the choices, is refused."""
    if value is None:
        return field.type is Any or field.default is None or type(None) in typing.get_args(field.type)
    kind = interpret_dc_type(field.type)
    is_choice = isinstance(kind, type) and issubclass(kind, enum.Enum)
    return not is_choice or str(value) in kind.__members__
