"""Writes an exported model: an ordinary fairseq checkpoint, cut down to what using and fine-tuning it need."""

import argparse
import json
import logging
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from fairseq_divslt.compat import carried_files
from fairseq_divslt.compat.checkpoints import Checkpoint
from fairseq_divslt.errors import UserError
from fairseq_divslt.export.card import model_card
from fairseq_divslt.export.sources import ExportSource, average
from fairseq_divslt.storage.manifests import MANIFEST, write_manifest
from fairseq_divslt.storage.outputs import atomic_files, atomic_folder, check_output_file

logger = logging.getLogger(__name__)

_NAMES_A_PLACE = re.compile(
    r"(^|_)(data|clips|dir|logdir|path|file|filename|model|encoder|codes|checkpoint|repo|project|json|once)$"
    r"|^pretrained_|_init_method$|^start_from$"
)
_HOLDS_A_PATH = re.compile(r"[/\\][^\W\d]|[^\W\d][/\\]|^~")  # a separator beside a letter: `1/3` is arithmetic
_MAY_NAME_A_HUB_MODEL = re.compile(r"^pretrained_|(?<!_from)_(model|encoder)$")
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")


def export_model(checkpoints: Sequence[Path], out: Path, data: Path | None, vocabulary: Path | None) -> None:
    """Write the mean of `checkpoints` to `out`, and its model card beside it.

    Two arguments concern translators only. `data` is the data-bin of one that does not carry its vocabulary, and
    `vocabulary` is a folder to write its vocabulary files to.
    """
    card = out.with_suffix(".md")
    if card == out:
        raise UserError(f"{out} is the name that the model card would get. Name the model NAME.pt.")
    for path in (out, card):
        check_output_file(path, checkpoints)
    sources, weights = average(checkpoints, data)
    latest = max(reversed(sources), key=lambda source: source.updates)
    latest = replace(latest, options=without_local_paths(latest.options))
    if vocabulary and latest.task != "translation":
        raise UserError(f"--vocabulary is for translators. {latest.path} needs no files beside it.")
    with atomic_files([out, card], checkpoints) as (new_model, new_card):
        with new_model.open("wb") as file:  # given a path, torch would store its name
            torch.save(_checkpoint(latest, weights), file)
        try:  # the new file is loaded as a user will load it, so that none is written that does not load
            model = Checkpoint(new_model).build()[0]
        except RuntimeError as error:
            if latest.task != "translation" or "size mismatch" not in str(error):
                raise
            raise UserError(f"the dictionaries do not fit {latest.path}. Give its own data-bin as --data.") from None
        new_card.write_text(model_card(out.name, latest, sources, model), encoding="utf-8")
        if vocabulary:
            _write_vocabulary(latest.task_state[carried_files.KEY], vocabulary, checkpoints)
    logger.info("wrote %s (%.1f MB) and its card, %s", out, out.stat().st_size / 1e6, card)


def _checkpoint(latest: ExportSource, weights: dict[str, Tensor]) -> dict[str, Any]:
    """fairseq demands a history and an iterator's state of every checkpoint. These say that training is to begin."""
    if "eval_bleu" in latest.group("task"):
        latest.group("task")["eval_bleu"] = False  # it builds a tokeniser, from options that may have held a path
    history = {"criterion_name": "", "optimizer_name": "", "lr_scheduler_state": {}, "num_updates": latest.updates}
    return {
        "args": None,
        "cfg": latest.options,
        "model": weights,
        "criterion": None,
        "task_state": latest.task_state,
        "optimizer_history": [history],
        "extra_state": {"train_iterator": {"version": 2, "epoch": 1, "iterations_in_epoch": 0, "shuffle": True}},
    }


def _write_vocabulary(record: dict[str, Any], out: Path, inputs: Sequence[Path]) -> None:
    files = carried_files.unpack(record)
    manifest = json.loads(files.pop(MANIFEST, b"{}"))
    with atomic_folder(out, inputs=inputs) as folder:
        for name, content in files.items():
            (folder / name).write_bytes(content)
        if manifest:
            write_manifest(folder, manifest["format"], manifest["version"], {"settings": manifest["settings"]})
        else:
            write_manifest(folder, "dictionaries", 1, {})
    logger.info("wrote its vocabulary to %s", out)


def without_local_paths(value: Any, name: str = "") -> Any:
    """Return a copy of `value`, the option or group of options called `name`, in which each local path is "".

    The names of Hugging Face models stay, since they say what a model started from.
    """
    if isinstance(value, argparse.Namespace):
        return argparse.Namespace(**without_local_paths(vars(value)))
    if isinstance(value, dict):
        return {key: without_local_paths(entry, str(key)) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(without_local_paths(item, name) for item in value)
    return "" if isinstance(value, str) and _is_local(name, value) else value


def _is_local(name: str, text: str) -> bool:
    if text.lower() == "none":
        return False
    if _MAY_NAME_A_HUB_MODEL.search(name) and _HUB_NAME.fullmatch(text):
        return Path(text).exists()
    return bool(_NAMES_A_PLACE.search(name) or _HOLDS_A_PATH.search(text))
