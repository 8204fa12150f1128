"""What a search asks of a model: next-token log-probabilities for several beams of several sentences."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.nn import functional

from fairseq_divslt.text.vocabulary import EOS

Encoded = dict[str, list[Tensor]]  # fairseq's encoder output: (source, sentences, width) and its padding mask


class Decoder(Protocol):
    """Starts with one empty beam for each sentence."""

    sentences: int
    device: torch.device

    def advance(self, tokens: Tensor) -> Tensor:
        """Append `tokens` (sentences, beams, n). Return the log-probabilities after each: (sentences, beams, n, V)."""

    def select(self, sentences: Tensor, beams: Tensor) -> None:
        """Keep these `sentences` (S), in ascending order, and of each these `beams` (S, K), which may repeat."""


@dataclass
class _Memory:
    """Keys and values: (rows, heads, length, head width)."""

    keys: Tensor
    values: Tensor

    def rows(self, index: Tensor) -> "_Memory":
        return _Memory(self.keys.index_select(0, index), self.values.index_select(0, index))


class TransformerDecoder:
    """Runs the weights of a fairseq Transformer decoder with a key-value cache, and never with dropout.

    fairseq's own incremental decoding takes one token at a time and copies the encoder's keys for each beam. This
    takes a whole prefix in one pass, and a sentence's beams share those keys.
    """

    def __init__(self, module: Any, encoded: Encoded, temperature: float = 1.0) -> None:
        self._module, self._temperature = module, temperature
        source = encoded["encoder_out"][0].transpose(0, 1)
        self.sentences, self.device = len(source), source.device
        self._visible = ~encoded["encoder_padding_mask"][0][:, None, None, :]
        self._length = 0
        self._source = [layer.encoder_attn and _project(layer.encoder_attn, source) for layer in module.layers]
        # With --cross-self-attention the source stands in front of the target in self-attention.
        self._lead = source.size(1) if module.cross_self_attention else 0
        self._past = [_project(layer.self_attn, source) if self._lead else None for layer in module.layers]
        self._beams = 1

    def advance(self, tokens: Tensor) -> Tensor:
        module, new = self._module, tokens.size(2)
        x = module.embed_scale * module.embed_tokens(tokens.flatten(0, 1))
        x = _optional(module.project_in_dim, _optional(module.quant_noise, x))
        if module.embed_positions is not None:
            x = x + module.embed_positions(tokens.new_full((1, self._length + new), EOS))[:, self._length :]
        x = _optional(module.layernorm_embedding, x)
        mask = self._self_attention_mask(new)
        for index, layer in enumerate(module.layers):
            x = self._run_layer(index, layer, x, mask)
        self._length += new
        output = module.output_layer(_optional(module.project_out_dim, _optional(module.layer_norm, x)))
        lprobs = module.get_normalized_probs((output / self._temperature, None), log_probs=True, sample=None)
        return lprobs.unflatten(0, tokens.shape[:2])

    def select(self, sentences: Tensor, beams: Tensor) -> None:
        rows = (sentences[:, None] * self._beams + beams).flatten()
        self._past = [memory and memory.rows(rows) for memory in self._past]
        if len(sentences) < self.sentences:
            self._source = [memory and memory.rows(sentences) for memory in self._source]
            self._visible = self._visible[sentences]
        self.sentences, self._beams = beams.shape

    def _self_attention_mask(self, new: int) -> Tensor | None:
        if new == 1 and not self._lead:
            return None
        causal = torch.ones(new, self._length + new, dtype=torch.bool, device=self.device).tril(self._length)
        if not self._lead:
            return causal
        source = self._visible.repeat_interleave(self._beams, 0).expand(-1, 1, new, -1)
        return torch.cat([source, causal.expand(len(source), 1, -1, -1)], dim=-1)

    def _run_layer(self, index: int, layer: Any, x: Tensor, mask: Tensor | None) -> Tensor:
        """x: (sentences * beams, n, width). The optional modules are those of fairseq's NormFormer options."""
        before = layer.normalize_before

        y = layer.self_attn_layer_norm(x) if before else x
        memory = _project(layer.self_attn, y)
        if past := self._past[index]:
            memory = _Memory(torch.cat([past.keys, memory.keys], 2), torch.cat([past.values, memory.values], 2))
        self._past[index] = memory
        y = _attend(layer.self_attn, y, memory, mask)
        if layer.c_attn is not None:
            y = y * layer.c_attn.repeat_interleave(layer.head_dim)
        x = x + _optional(layer.attn_ln, y)
        x = x if before else layer.self_attn_layer_norm(x)

        if source := self._source[index]:
            y = layer.encoder_attn_layer_norm(x) if before else x
            by_sentence = y.reshape(self.sentences, -1, y.size(-1))
            x = x + _attend(layer.encoder_attn, by_sentence, source, self._visible).view_as(x)
            x = x if before else layer.encoder_attn_layer_norm(x)

        y = layer.final_layer_norm(x) if before else x
        y = layer.fc2(_optional(layer.ffn_layernorm, layer.activation_fn(layer.fc1(y))))
        x = (x if layer.w_resid is None else x * layer.w_resid) + y
        return x if before else layer.final_layer_norm(x)


class Ensemble:
    """The mean of several decoders' probabilities."""

    def __init__(self, members: Sequence[Decoder]) -> None:
        self._members = members
        self.sentences, self.device = members[0].sentences, members[0].device

    def advance(self, tokens: Tensor) -> Tensor:
        lprobs = torch.stack([member.advance(tokens) for member in self._members])
        return lprobs.logsumexp(0) - math.log(len(lprobs))

    def select(self, sentences: Tensor, beams: Tensor) -> None:
        for member in self._members:
            member.select(sentences, beams)
        self.sentences = len(sentences)


def _optional(module: Any, x: Tensor) -> Tensor:
    return x if module is None else module(x)


def _split_heads(attention: Any, x: Tensor) -> Tensor:
    return x.unflatten(-1, (attention.num_heads, -1)).transpose(1, 2)


def _project(attention: Any, x: Tensor) -> _Memory:
    return _Memory(_split_heads(attention, attention.k_proj(x)), _split_heads(attention, attention.v_proj(x)))


def _attend(attention: Any, x: Tensor, memory: _Memory, mask: Tensor | None) -> Tensor:
    queries = _split_heads(attention, attention.q_proj(x))
    mixed = functional.scaled_dot_product_attention(queries, memory.keys, memory.values, mask)
    return attention.out_proj(mixed.transpose(1, 2).flatten(2))
