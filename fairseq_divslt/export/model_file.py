"""Writes an exported model: an ordinary fairseq checkpoint, cut down to what using and fine-tuning it need."""

import json
import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from fairseq_divslt.compat import carried_files
from fairseq_divslt.compat.checkpoints import Checkpoint
from fairseq_divslt.errors import UserError
from fairseq_divslt.export.averaging import WeightAverage
from fairseq_divslt.export.card import model_card
from fairseq_divslt.export.local_paths import without_local_paths
from fairseq_divslt.export.sources import ExportSource, check_same_model, read_source
from fairseq_divslt.storage.manifests import MANIFEST, write_manifest
from fairseq_divslt.storage.outputs import atomic_files, atomic_folder, check_output_file

logger = logging.getLogger(__name__)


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
    sources, weights = _average(checkpoints, data)
    latest = max(reversed(sources), key=lambda source: source.updates)
    latest = replace(latest, options=without_local_paths(latest.options))
    if vocabulary and latest.task != "translation":
        raise UserError(f"--vocabulary is for translators. {latest.path} needs no files beside it.")
    with atomic_files([out, card], checkpoints) as (new_model, new_card):
        with new_model.open("wb") as file:  # given a path, torch would store its name
            torch.save(_checkpoint(latest, weights), file)
        model = _build(new_model, latest)
        new_card.write_text(model_card(out.name, latest, sources, model), encoding="utf-8")
        if vocabulary:
            _write_vocabulary(latest.task_state[carried_files.KEY], vocabulary, checkpoints)
    logger.info("wrote %s (%.1f MB) and its card, %s", out, out.stat().st_size / 1e6, card)


def _average(checkpoints: Sequence[Path], data: Path | None) -> tuple[list[ExportSource], dict[str, Tensor]]:
    sources: list[ExportSource] = []
    seen: dict[tuple[float, ...], Path] = {}
    average = WeightAverage()
    for path in checkpoints:
        source, weights = read_source(path, data)
        if sources:
            check_same_model(sources[0], source)
        # The sums tell a copy from a checkpoint of another run that has the same start and as many updates.
        sums = [float(weight.double().sum()) for name, weight in weights.items() if "._float_tensor" not in name]
        if original := seen.get(identity := (source.updates, *sums)):
            logger.info("%s is a copy of %s, and counts once", path, original)
            continue
        average.add(path, weights)
        seen[identity] = path
        sources.append(source)
    return sources, average.mean()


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


def _build(path: Path, latest: ExportSource) -> torch.nn.Module:
    """Load the new file as a user will, so that none is written that does not load."""
    try:
        model: torch.nn.Module = Checkpoint(path).build()[0]
    except RuntimeError as error:
        if latest.task != "translation" or "size mismatch" not in str(error):
            raise
        raise UserError(f"the dictionaries do not fit {latest.path}. Give its own data-bin as --data.") from None
    return model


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
