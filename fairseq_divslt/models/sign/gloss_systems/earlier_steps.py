"""Starts a gloss-based system from the checkpoints of earlier steps, as --start-from names them.

A *part* is a stream, a head, a pyramid, a CTC layer, a mapper, a text encoder or decoder, or the connections that lead
to a stream. Its name ends in that of its input or head, so a model of one stream has parts of a model of two.
"""

import logging
import re
from pathlib import Path
from typing import Any

from torch import Tensor

from fairseq_divslt.compat.checkpoints import load_state
from fairseq_divslt.corpora.sign.corpus import CorpusSpec
from fairseq_divslt.corpora.sign.input_checks import check_same_input
from fairseq_divslt.errors import UserError

logger = logging.getLogger(__name__)

_PART = re.compile(r"(encoder\.recogniser\.\w+|encoder\.mappers|encoder\.texts|decoder\.members|ctc\.output)\.\w+")
_OF_A_TEXT_MODEL = ("encoder.texts.", "decoder.members.")
_Parts = dict[str, dict[str, Tensor]]  # by the part's name, its tensors by their names within it


def start_from(model: Any, paths: str) -> set[str]:
    """Copy into `model` each of its parts that a checkpoint in `paths` has, and return the names of those parts.

    The text model of the step gloss_to_text starts every translator.
    """
    ours, origins = _parts(model.state_dict()), dict[str, Path]()
    for path in map(Path, filter(None, paths.split(":"))):
        state = load_state(path)
        stored, taken = _parts(state["model"]), []
        for name, tensors in ours.items():
            found = stored.get(name)
            if found is None and name.startswith(_OF_A_TEXT_MODEL):
                found = stored.get(f"{name.rpartition('.')[0]}.gloss")
            if found is None:
                continue
            if name in origins:
                raise UserError(f"--start-from: both {origins[name]} and {path} have {name}. Leave one of them out.")
            if not taken:
                _check_corpus(model, state, path)
            _check_options(model.cfg, state["cfg"].model, name, path)
            _copy(found, tensors, name, path)
            origins[name] = path
            taken.append(name)
        if not taken:
            raise UserError(
                f"--start-from: {path} has no part of this model. Name a checkpoint of mmtlb or two_stream that reads "
                "one of the same inputs, or one of --step gloss_to_text for a model that translates."
            )
        logger.info("%s starts %s", path, ", ".join(taken))
    return set(origins)


def check_same_parts(model: Any, stored: dict[str, Tensor]) -> None:
    """Refuse to go on training from the weights `stored` if they are of another step, or lack or add a part."""
    ours, theirs = (
        {name for name in _parts(one) if not name.startswith("ctc.")} for one in (model.state_dict(), stored)
    )
    if differing := sorted(ours ^ theirs):
        raise UserError(
            f"only one of the checkpoint and this model has {differing[0]}. To go on from it, give the --step and the "
            "model flags that it was trained with. To start a later step from it, name it with --start-from, and give "
            "a new --save-dir."
        )


def _parts(weights: dict[str, Tensor]) -> _Parts:
    parts: _Parts = {}
    for key, tensor in weights.items():
        if match := _PART.match(key):
            parts.setdefault(match[0], {})[key[match.end() :]] = tensor
    return parts


def _check_corpus(model: Any, state: dict[str, Any], path: Path) -> None:
    """Refuse weights that would fit in shape, but were learned for other words, glosses or points."""
    task_state = state["task_state"]
    trained = CorpusSpec.restore(task_state["corpus"])
    for name, data in model.spec.inputs.items():
        if name in trained.inputs:
            check_same_input(path, trained.inputs[name], data)
    translates = model.translates and any(key.startswith(_OF_A_TEXT_MODEL) for key in state["model"])
    compared = {
        "words": (trained.vocabulary.symbols, model.spec.vocabulary.symbols) if translates else None,
        "glosses": (task_state["ctc_glosses"]["symbols"], model.ctc.glosses.stored["symbols"])
        if model.ctc and "ctc_glosses" in task_state
        else None,
    }
    for what, pair in compared.items():
        if pair and list(pair[0]) != list(pair[1]):
            raise UserError(
                f"--start-from: {path} knows other {what} than this data has. Train all steps on one corpus."
            )


def _check_options(cfg: Any, trained: Any, part: str, path: Path) -> None:
    """Refuse an option that changes what `part` computes, but not the shapes of its weights."""
    for kind, name in (("encoder.recogniser.streams.", "temporal_blocks"), ("encoder.texts.", "attention_heads")):
        if part.startswith(kind) and (value := getattr(trained, name)) != getattr(cfg, name):
            raise UserError(
                f"--start-from: {path} was trained with --{name.replace('_', '-')} {value}. Give that again."
            )


def _copy(found: dict[str, Tensor], tensors: dict[str, Tensor], part: str, path: Path) -> None:
    for key, tensor in tensors.items():
        if key not in found or found[key].shape != tensor.shape:
            raise UserError(
                f"--start-from: {part}{key} of {path} does not fit this model. Give every step the same model flags."
            )
        tensor.copy_(found[key])
