"""Starts a gloss-based system from the checkpoints of earlier steps, as --start-from names them.

A *part* is a stream, a head, a pyramid, a CTC layer, a mapper, a text encoder or decoder, or the connections that lead
to a stream. Its name ends in that of its input or head, so a model of one stream has parts of a model of two.
"""

import re
from pathlib import Path
from typing import Any

from torch import Tensor

from fairseq_divslt.compat.checkpoints import load_state
from fairseq_divslt.compat.flags import flag_name
from fairseq_divslt.corpora.sign.corpus import CorpusSpec, check_same_input
from fairseq_divslt.errors import UserError, logger

_PART = re.compile(r"(encoder\.recogniser\.\w+|encoder\.mappers|encoder\.texts|decoder\.members|ctc\.output)\.\w+")
_OF_A_TEXT_MODEL = ("encoder.texts.", "decoder.members.")
_UNSEEN_IN_SHAPES = (  # options, each with the parts that it concerns
    ("encoder.recogniser.streams.", "temporal_blocks"),
    ("encoder.recogniser.streams.video", "frame_size"),
    *(("encoder.recogniser.streams.pose", name) for name in ("points", "heat_map_size")),
    *(("encoder.texts.", name) for name in ("attention_heads", "activation_fn")),
)
_Parts = dict[str, dict[str, Tensor]]  # by the part's name, its tensors by their names within it


def start_from(model: Any, paths: str) -> set[str]:
    """Copy into `model` each of its parts that a checkpoint in `paths` has, and return the names of those parts.

    The text model of the step gloss_to_text starts every translator.
    """
    ours, origins = _parts(model.state_dict()), dict[str, Path]()
    for path in map(Path, filter(None, paths.split(":"))):
        if not path.exists():
            raise UserError(
                f"--start-from: {path} does not exist. A run that goes on from a checkpoint of this step can do "
                "without it: leave --start-from out, and give --pretrained-s3d none --pretrained-text none."
            )
        state = load_state(path)
        stored, taken = _parts(state["model"]), list[str]()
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
        if left := [name for name in stored if name not in ours and not name.endswith(".gloss")]:
            logger.warning("%s also has %s, which this model lacks and leaves out", path, ", ".join(left))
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
    compared = {}
    if model.translates and any(key.startswith(_OF_A_TEXT_MODEL) for key in state["model"]):
        compared["words"] = trained.vocabulary.symbols, model.spec.vocabulary.symbols
    if model.ctc and "ctc_glosses" in task_state:
        compared["glosses"] = task_state["ctc_glosses"]["symbols"], model.ctc.glosses.stored["symbols"]
    if trained.glosses and model.spec.glosses:
        compared["input glosses"] = trained.glosses.symbols, model.spec.glosses.symbols
    if differing := [what for what, (then, now) in compared.items() if list(then) != list(now)]:
        raise UserError(f"--start-from: {path} knows other {differing[0]} than this data. Give all steps one corpus.")


def _check_options(cfg: Any, trained: Any, part: str, path: Path) -> None:
    """Refuse an option that changes what `part` computes, but not the shapes of its weights."""
    for kind, name in _UNSEEN_IN_SHAPES:
        if part.startswith(kind) and (value := str(getattr(trained, name))) != str(getattr(cfg, name)):
            raise UserError(f"--start-from: {path} was trained with {flag_name(name)} {value}. Give that again.")


def _copy(found: dict[str, Tensor], tensors: dict[str, Tensor], part: str, path: Path) -> None:
    """Copy the weights of one `part`. Only the embeddings of glosses may be left over: no later step reads any."""
    surplus = [key for key in found if key not in tensors and "gloss_embedding" not in key]
    unfit = [key for key, tensor in tensors.items() if key not in found or found[key].shape != tensor.shape]
    if problems := unfit + surplus:
        raise UserError(
            f"--start-from: {part}{problems[0]} of {path} does not fit this model. "
            "Give every step the same model flags."
        )
    for key, tensor in tensors.items():
        tensor.copy_(found[key])
