"""Copies a fairseq Transformer with its weights laid out for `encoder.encode` and `TransformerDecoder`."""

import copy
from typing import Any

import torch
from fairseq.modules import MultiheadAttention

from fairseq_divslt.decoding.linear import joined, make_ready


def freeze(model: Any, device: torch.device, precision: str) -> Any:
    """Return a copy of `model` that decodes on `device` in `precision`. Its own `forward` no longer works."""
    frozen = copy.deepcopy(model).requires_grad_(False)
    for attention in list(frozen.modules()):
        if isinstance(attention, MultiheadAttention):
            parts = "qkv" if attention.self_attention else "kv"
            attention.add_module(f"{parts}_proj", joined([attention._modules.pop(f"{part}_proj") for part in parts]))
    return make_ready(frozen, device, precision)
