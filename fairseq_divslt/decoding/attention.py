"""Runs the weights of attention modules that are laid out as fairseq's are, never with dropout."""

import math
from dataclasses import dataclass
from typing import Any

from torch import Tensor
from torch.nn import functional

from fairseq_divslt.decoding.packing import UNPACKED, Packing


@dataclass
class Memory:
    """The keys and values that attention looks into, each (rows, heads, length, head width)."""

    keys: Tensor
    values: Tensor

    def rows(self, index: Tensor) -> "Memory":
        """Return a copy of the rows that `index` lists."""
        return Memory(self.keys.index_select(0, index), self.values.index_select(0, index))


def project(attention: Any, x: Tensor, parts: str, packing: Packing = UNPACKED) -> list[Tensor]:
    """Return the queries, keys or values of `x` (rows, length, width) that `parts` names, as in "qkv", by head.

    Here and in `attend`, states are packed as `packing` says, and what is by head is not.
    """
    if fused := getattr(attention, f"{parts}_proj", None):  # one part, or several whose weights have been joined
        x, heads = packing.unpack(fused(x)), attention.num_heads
        if len(parts) == 1:
            return [x.view(*x.shape[:2], heads, -1).transpose(1, 2)]
        return list(x.view(*x.shape[:2], len(parts), heads, -1).permute(2, 0, 3, 1, 4).unbind())
    return [*project(attention, x, parts[0], packing), *project(attention, x, parts[1:], packing)]


def attend(attention: Any, queries: Tensor, memory: Memory, mask: Tensor | None, packing: Packing = UNPACKED) -> Tensor:
    """Return the module's output. `mask` marks the keys that each query may see, or is added to their scores."""
    mixed = functional.scaled_dot_product_attention(queries, memory.keys, memory.values, mask, scale=attention.scaling)
    return attention.out_proj(packing.pack(mixed.transpose(1, 2).flatten(2)))


def mean_weights(attention: Any, queries: Tensor, memory: Memory, visible: Tensor | None) -> Tensor:
    """Return the weights with which `attend` mixes the `visible` values, averaged over heads: (rows, queries, keys)."""
    scores = (queries @ memory.keys.transpose(2, 3)).float() * attention.scaling
    return (scores if visible is None else scores.masked_fill(~visible, -math.inf)).softmax(3).mean(1)


def optional(module: Any, x: Tensor) -> Tensor:
    """Apply `module` to `x`, unless the model has None in its place."""
    return x if module is None else module(x)
