"""Runs a causal encoder on a source that arrives in pieces, at a cost for each step that does not grow."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from fairseq_divslt.models.sign.temporal import TemporalCache
from fairseq_divslt.models.sign.transformer import DivsltEncoder


class EncoderCache:
    """Holds one sentence's state in an `encoder` that was trained with --streaming, and is in evaluation mode."""

    def __init__(self, encoder: DivsltEncoder) -> None:
        assert encoder.streaming is not None and encoder.streaming.causal
        self._encoder, self._streaming = encoder, encoder.streaming
        self._temporal = None if encoder.temporal is None else TemporalCache(encoder.temporal)
        self._waiting = encoder.layer_norm.weight.new_zeros(0, len(encoder.layer_norm.weight))  # less than a block
        self._keys_and_values: list[Tensor | None] = [None] * len(encoder.layers)  # each (2, heads, steps, size)
        self._done = 0

    def extend(self, vectors: Tensor | None, ends: bool) -> Tensor:
        """Take the front end's `vectors` of any new frames, and return the states (steps, width) that they complete."""
        steps = self._temporal.extend(vectors, ends) if self._temporal else vectors
        end = self._streaming.end[None] if ends and self._streaming.end is not None else None
        x = torch.cat([part for part in (self._waiting, steps, end) if part is not None])
        ready = len(x) if ends else len(x) - len(x) % self._streaming.block
        x, self._waiting = x[:ready], x[ready:]
        return self._encode(x) if ready else x

    def _encode(self, x: Tensor) -> Tensor:
        encoder, context, first = self._encoder, self._streaming.context, self._done
        self._done += len(x)
        keys = torch.arange(max(first - context, 0), self._done, device=x.device)
        links = self._streaming.links(keys[-len(x) :], keys)
        x = encoder.layernorm_embedding(x + encoder.positions_at(keys[-len(x) :]))
        layer: Any
        for depth, layer in enumerate(encoder.layers):
            x = x + self._attend(depth, layer.self_attn, layer.self_attn_layer_norm(x), links)
            x = x + layer.fc2(layer.activation_fn(layer.fc1(layer.final_layer_norm(x))))
        return encoder.layer_norm(x)

    def _attend(self, depth: int, attention: Any, x: Tensor, links: Tensor) -> Tensor:
        """Do what fairseq's self-attention does, over the new steps `x` and those that the layer has kept."""
        projected = torch.stack([attention.q_proj(x), attention.k_proj(x), attention.v_proj(x)])
        by_head = projected.unflatten(2, (attention.num_heads, -1)).transpose(1, 2)
        kept = self._keys_and_values[depth]
        known = by_head[1:] if kept is None else torch.cat([kept, by_head[1:]], 2)
        self._keys_and_values[depth] = known[:, :, max(known.size(2) - self._streaming.context, 0) :]
        mixed = functional.scaled_dot_product_attention(by_head[0], known[0], known[1], links)
        return attention.out_proj(mixed.transpose(0, 1).flatten(1))
