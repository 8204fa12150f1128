"""Runs the weights of fairseq's attention modules through torch's fused attention, never with dropout."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor
from torch.nn import functional


@dataclass
class Memory:
    """Keys and values: (rows, heads, length, head width)."""

    keys: Tensor
    values: Tensor

    def rows(self, index: Tensor) -> "Memory":
        return Memory(self.keys.index_select(0, index), self.values.index_select(0, index))


def project(attention: Any, x: Tensor, parts: str) -> list[Tensor]:
    """The queries, keys or values that `parts` names, as in "qkv", of x (rows, length, width), split into heads."""
    heads = attention.num_heads
    if fused := getattr(attention, f"{parts}_proj", None):  # one part, or those that `frozen.freeze` has joined
        return list(fused(x).view(*x.shape[:2], len(parts), heads, -1).permute(2, 0, 3, 1, 4).unbind())
    return [*project(attention, x, parts[0]), *project(attention, x, parts[1:])]


def attend(attention: Any, queries: Tensor, memory: Memory, mask: Tensor | None) -> Tensor:
    mixed = functional.scaled_dot_product_attention(queries, memory.keys, memory.values, mask)
    return attention.out_proj(mixed.transpose(1, 2).flatten(2))


def optional(module: Any, x: Tensor) -> Tensor:
    return x if module is None else module(x)
