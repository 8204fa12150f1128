"""What a search asks of a model: next-token log-probabilities for several beams of several sentences."""

import math
from collections.abc import Sequence
from typing import Any, Protocol

import torch
from torch import Tensor

from fairseq_divslt.decoding.attention import Memory, attend, optional, project
from fairseq_divslt.text.vocabulary import EOS, PAD

Encoded = dict[str, list[Tensor]]  # fairseq's encoder output: (source, sentences, width) and its padding mask


class Decoder(Protocol):
    """Starts with one empty beam for each sentence."""

    sentences: int
    device: torch.device

    def advance(self, tokens: Tensor) -> Tensor:
        """Append `tokens` (sentences, beams, n). Return the log-probabilities after each: (sentences, beams, n, V)."""

    def select(self, sentences: Tensor, beams: Tensor) -> None:
        """Keep these `sentences` (S), in ascending order, and of each these `beams` (S, K), which may repeat."""


class TransformerDecoder:
    """Runs the weights of a fairseq Transformer decoder with a key-value cache, and never with dropout.

    fairseq's own incremental decoding takes one token at a time and copies the encoder's keys for each beam. This
    takes a whole prefix in one pass, and a sentence's beams share those keys. The first tokens may be padded at
    their start.

    With `waits` (sentences), a sentence's step t, counted from 0, sees only its first `wait` + t source tokens.
    """

    def __init__(self, module: Any, encoded: Encoded, temperature: float = 1.0, waits: Tensor | None = None) -> None:
        self._module, self._temperature, self._waits = module, temperature, waits
        self._gaps: Tensor | None = None  # (sentences): the padding in front of each, if any has some
        source = encoded["encoder_out"][0].transpose(0, 1)
        self.sentences, self.device = len(source), source.device
        self._visible = ~encoded["encoder_padding_mask"][0][:, None, None, :]
        self._length = 0
        self._source = [
            layer.encoder_attn and Memory(*project(layer.encoder_attn, source, "kv")) for layer in module.layers
        ]
        # With --cross-self-attention the source stands in front of the target in self-attention.
        self._lead = source.size(1) if module.cross_self_attention else 0
        self._past = [
            Memory(*project(layer.self_attn, source, "kv")) if self._lead else None for layer in module.layers
        ]
        self._beams = 1

    def advance(self, tokens: Tensor) -> Tensor:
        module, new = self._module, tokens.size(2)
        if not self._length and (tokens[:, 0, 0] == PAD).any():
            self._gaps = (tokens[:, 0] == PAD).cumprod(1).sum(1)
        steps = torch.arange(self._length, self._length + new, device=self.device)[None]  # (1 or rows, new)
        if self._gaps is not None:
            steps = (steps - self._gaps.repeat_interleave(self._beams)[:, None]).clamp(min=0)
        x = module.embed_scale * module.embed_tokens(tokens.flatten(0, 1))
        x = optional(module.project_in_dim, optional(module.quant_noise, x))
        if module.embed_positions is not None:
            x = x + module.embed_positions(tokens.new_full((1, int(steps.max()) + 1), EOS))[0][steps]
        x = optional(module.layernorm_embedding, x)
        masks = self._self_attention_mask(new), self._source_mask(steps.expand(len(x), -1))
        for index, layer in enumerate(module.layers):
            x = self._run_layer(index, layer, x, *masks)
        self._length += new
        output = module.output_layer(optional(module.project_out_dim, optional(module.layer_norm, x)))
        output = output if self._temperature == 1 else output / self._temperature
        lprobs = module.get_normalized_probs((output, None), log_probs=True, sample=None)
        return lprobs.unflatten(0, tokens.shape[:2])

    def select(self, sentences: Tensor, beams: Tensor) -> None:
        rows = (sentences[:, None] * self._beams + beams).flatten()
        self._past = [memory and memory.rows(rows) for memory in self._past]
        if len(sentences) < self.sentences:
            self._source = [memory and memory.rows(sentences) for memory in self._source]
            self._visible = self._visible[sentences]
            self._gaps, self._waits = (None if own is None else own[sentences] for own in (self._gaps, self._waits))
        self.sentences, self._beams = beams.shape

    def _self_attention_mask(self, new: int) -> Tensor | None:
        """(1 or rows, 1, new, keys). Padding sees itself alone, and nothing else sees it."""
        if new == 1 and not self._lead and self._gaps is None:
            return None
        keys = torch.arange(self._length + new, device=self.device)
        queries = keys[self._length :, None]
        mask = (keys <= queries)[None, None]
        if self._gaps is not None:
            mask = mask & (keys >= self._gaps.repeat_interleave(self._beams)[:, None, None, None]) | (keys == queries)
        if not self._lead:
            return mask
        source = self._visible.repeat_interleave(self._beams, 0).expand(-1, 1, new, -1)
        return torch.cat([source, mask.expand(len(source), 1, -1, -1)], dim=-1)

    def _source_mask(self, steps: Tensor) -> Tensor:
        """(sentences, 1, 1 or beams * new, source), for `steps` (rows, new)."""
        if self._waits is None:
            return self._visible
        seen = self._waits[:, None] + steps.reshape(self.sentences, -1)
        return self._visible & (torch.arange(self._visible.size(3), device=self.device) < seen[:, None, :, None])

    def _run_layer(self, index: int, layer: Any, x: Tensor, mask: Tensor | None, visible: Tensor) -> Tensor:
        """x: (sentences * beams, n, width). The optional modules are those of fairseq's NormFormer options."""
        before = layer.normalize_before

        y = layer.self_attn_layer_norm(x) if before else x
        queries, keys, values = project(layer.self_attn, y, "qkv")
        if past := self._past[index]:
            keys, values = torch.cat([past.keys, keys], 2), torch.cat([past.values, values], 2)
        self._past[index] = memory = Memory(keys, values)
        y = attend(layer.self_attn, queries, memory, mask)
        if layer.c_attn is not None:
            y = y * layer.c_attn.repeat_interleave(layer.head_dim)
        x = x + optional(layer.attn_ln, y)
        x = x if before else layer.self_attn_layer_norm(x)

        if source := self._source[index]:
            y = layer.encoder_attn_layer_norm(x) if before else x
            (queries,) = project(layer.encoder_attn, y.reshape(self.sentences, -1, y.size(-1)), "q")
            x = x + attend(layer.encoder_attn, queries, source, visible).view_as(x)
            x = x if before else layer.encoder_attn_layer_norm(x)

        y = layer.final_layer_norm(x) if before else x
        y = layer.fc2(optional(layer.ffn_layernorm, layer.activation_fn(layer.fc1(y))))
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
