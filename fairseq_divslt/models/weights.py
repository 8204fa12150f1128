"""Stops a model from taking weights that do not fit it: those of another vocabulary, or an incomplete set."""

import zlib
from collections.abc import Sequence
from typing import Any

import torch

from fairseq_divslt.errors import UserError

_KEY = "vocabulary_checksum"


def mark_vocabulary(model: torch.nn.Module, symbols: Sequence[str]) -> None:
    """Store a checksum of `symbols` among the weights of `model`: byte by byte, so that averaging keeps it exact."""
    model.register_buffer(_KEY, torch.tensor(list(zlib.crc32("\n".join(symbols).encode()).to_bytes(4, "big"))))


def check_vocabulary(model: torch.nn.Module, state_dict: dict[str, Any]) -> None:
    """Refuse the weights `state_dict` if `mark_vocabulary` gave them another checksum than it gave `model`.

    Two vocabularies of one size would pass fairseq's own checks, and scramble every word.
    """
    if _KEY in state_dict and state_dict[_KEY].tolist() != model.get_buffer(_KEY).tolist():
        cure = "Train it on the folder that it was first trained on, or start afresh in a new --save-dir."
        raise UserError(f"the checkpoint was trained with another vocabulary than this data has. {cure}")


def load_whole(model_class: Any, name: str, **options: Any) -> Any:
    """Load the transformers model `name` in float32. Raise ValueError where it would fill a gap with random weights."""
    with torch.random.fork_rng(devices=[]):  # a seed gives the same run, whatever loading draws
        model, report = model_class.from_pretrained(name, output_loading_info=True, **options)
    if missing := sorted(set(report["missing_keys"]) - {"final_logits_bias"}):
        raise ValueError(f"it lacks {missing[0]}")
    return model.float()
