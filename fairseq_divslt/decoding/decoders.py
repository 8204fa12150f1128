"""Decoders give a search the next token's log-probabilities, for several beams of several sentences at once."""

import math
from collections.abc import Sequence
from typing import Any, Protocol

import torch
from torch import Tensor

from fairseq_divslt.decoding.attention import Memory, attend, mean_weights, optional, project
from fairseq_divslt.text.vocabulary import EOS, PAD

Encoded = dict[str, list[Tensor]]  # fairseq's encoder output: (source, sentences, width) and its padding mask


class Decoder(Protocol):
    """A model's state during one search. It starts with one empty beam for each sentence."""

    sentences: int
    device: torch.device

    def advance(self, tokens: Tensor) -> Tensor:
        """Append `tokens` (sentences, beams, n). Return the log-probabilities after each: (sentences, beams, n, V)."""

    def select(self, sentences: Tensor, beams: Tensor) -> None:
        """Keep these `sentences` (S), in ascending order, and of each these `beams` (S, K), which may repeat."""


class PrefixDecoder(Decoder, Protocol):
    """A decoder that can skip its output layer on forced tokens, and can show where it attends."""

    attention: Tensor | None  # if asked for, the last column's cross-attention: (sentences, beams, source)

    def advance(self, tokens: Tensor, scored: int | None = None) -> Tensor:
        """Append `tokens`, and return the log-probabilities after only the last `scored` of them, if that is given."""


def attention_peaks(decoder: PrefixDecoder, watched: Tensor) -> Tensor:
    """Return the position that each beam attends to most, among those that `watched` (sentences, source) marks."""
    assert decoder.attention is not None
    return decoder.attention.masked_fill(~watched[:, None], -1).argmax(2)


class TransformerDecoder:
    """Runs the weights of a fairseq Transformer decoder with a key-value cache, and never with dropout.

    fairseq's own incremental decoding takes one token at a time and copies the encoder's keys for each beam. This
    takes a whole prefix in one pass, and a sentence's beams share those keys. The first tokens may be padded at
    their start.

    With `waits` (sentences), a sentence's step t, counted from 0, sees only its first `wait` + t source tokens.
    With `attention_layer`, counted from 0, `attention` holds that layer's cross-attention, averaged over its heads.
    """

    gap = PAD

    def __init__(
        self,
        module: Any,
        encoded: Encoded,
        temperature: float = 1.0,
        waits: Tensor | None = None,
        attention_layer: int | None = None,
    ) -> None:
        self._module, self._temperature, self._waits = module, temperature, waits
        self._attention_layer = attention_layer
        self.attention: Tensor | None = None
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

    def advance(self, tokens: Tensor, scored: int | None = None) -> Tensor:
        """Append `tokens` and return log-probabilities, as `PrefixDecoder` describes."""
        new = tokens.size(2)
        if not self._length and (tokens[:, 0, 0] == self.gap).any():
            self._gaps = (tokens[:, 0] == self.gap).cumprod(1).sum(1)
        steps = torch.arange(self._length, self._length + new, device=self.device)[None]  # (1 or rows, new)
        if self._gaps is not None:
            steps = (steps - self._gaps.repeat_interleave(self._beams)[:, None]).clamp(min=0)
        x = self._embed(tokens.flatten(0, 1), steps)
        masks = self._self_attention_mask(new), self._source_mask(steps.expand(len(x), -1))
        for index, layer in enumerate(self._module.layers):
            x = self._run_layer(index, layer, x, *masks)
        self._length += new
        return self._lprobs(x if scored is None else x[:, -scored:]).unflatten(0, tokens.shape[:2])

    def select(self, sentences: Tensor, beams: Tensor) -> None:
        """Keep some sentences and beams, as `Decoder` describes."""
        rows = (sentences[:, None] * self._beams + beams).flatten()
        self._past = [memory and memory.rows(rows) for memory in self._past]
        if len(sentences) < self.sentences:
            self._source = [memory and memory.rows(sentences) for memory in self._source]
            self._visible = self._visible[sentences]
            self._gaps = None if self._gaps is None else self._gaps[sentences]
            self._waits = None if self._waits is None else self._waits[sentences]
        self.sentences, self._beams = beams.shape

    def _embed(self, tokens: Tensor, steps: Tensor) -> Tensor:
        """Return the first layer's input for `tokens` (rows, new), which stand at the positions `steps`."""
        module = self._module
        x = module.embed_scale * module.embed_tokens(tokens)
        x = optional(module.project_in_dim, optional(module.quant_noise, x))
        if module.embed_positions is not None:
            x = x + module.embed_positions(tokens.new_full((1, int(steps.max()) + 1), EOS))[0][steps]
        return optional(module.layernorm_embedding, x)

    def _lprobs(self, x: Tensor) -> Tensor:
        """Turn the last layer's output into log-probabilities."""
        module = self._module
        output = module.output_layer(optional(module.project_out_dim, optional(module.layer_norm, x)))
        output = output if self._temperature == 1 else output / self._temperature
        return module.get_normalized_probs((output, None), log_probs=True, sample=None).float()

    def _self_attention_mask(self, new: int) -> Tensor | None:
        """Return what each token may see: (1 or rows, 1, new, keys). A gap sees only itself, and no other sees it."""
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
        """Return the source that `steps` (rows, new) may see: (sentences, 1, 1 or beams * new, source)."""
        if self._waits is None:
            return self._visible
        seen = self._waits[:, None] + steps.reshape(self.sentences, -1)
        return self._visible & (torch.arange(self._visible.size(3), device=self.device) < seen[:, None, :, None])

    def _run_layer(self, index: int, layer: Any, x: Tensor, mask: Tensor | None, visible: Tensor) -> Tensor:
        """Run a layer on `x` (sentences * beams, n, width). The optional modules are fairseq's NormFormer options."""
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
            if index == self._attention_layer:
                last = slice(x.size(1) - 1, None, x.size(1))  # each beam's last column
                seen = visible if visible.size(2) == 1 else visible[:, :, last]
                self.attention = mean_weights(layer.encoder_attn, queries[:, :, last], source, seen)
            x = x + attend(layer.encoder_attn, queries, source, visible).view_as(x)
            x = x if before else layer.encoder_attn_layer_norm(x)

        y = layer.final_layer_norm(x) if before else x
        y = layer.fc2(optional(layer.ffn_layernorm, layer.activation_fn(layer.fc1(y))))
        x = (x if layer.w_resid is None else x * layer.w_resid) + y
        return x if before else layer.final_layer_norm(x)


class Ensemble:
    """A decoder that gives the mean of several decoders' probabilities, and of their attention."""

    def __init__(self, members: Sequence[Any]) -> None:
        self._members = members
        self.sentences, self.device = members[0].sentences, members[0].device
        self.attention: Tensor | None = None

    def advance(self, tokens: Tensor, scored: int | None = None) -> Tensor:
        """Append `tokens` and return log-probabilities. Only members that are a `PrefixDecoder` take `scored`."""
        arguments = (tokens,) if scored is None else (tokens, scored)
        lprobs = torch.stack([member.advance(*arguments) for member in self._members])
        if getattr(self._members[0], "attention", None) is not None:
            self.attention = torch.stack([member.attention for member in self._members]).mean(0)
        return lprobs.logsumexp(0) - math.log(len(lprobs))

    def select(self, sentences: Tensor, beams: Tensor) -> None:
        """Keep some sentences and beams in every member."""
        for member in self._members:
            member.select(sentences, beams)
        self.sentences = len(sentences)
