"""Runs the encoders and decoders that `layers` describes, and fairseq's own modules too, never with dropout."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from fairseq_divslt.decoding.decoders import GAP, Encoded
from fairseq_divslt.decoding.layers import Stack
from fairseq_divslt.decoding.packing import UNPACKED, Packing
from fairseq_divslt.text.vocabulary import EOS, PAD


@dataclass
class Memory:
    """The keys and values that attention looks into, each (rows, heads, length, head width)."""

    keys: Tensor
    values: Tensor

    def rows(self, index: Tensor) -> "Memory":
        """Return a copy of the rows that `index` lists."""
        return Memory(self.keys.index_select(0, index), self.values.index_select(0, index))


def encode(module: Any, tokens: Tensor, one_way: bool = False) -> Encoded:
    """Encode `tokens` (sentences, length), which are padded at the end. With `one_way`, none sees a later one."""
    padding, length = tokens == PAD, tokens.size(1)
    mask = ~padding[:, None, None, :] if padding.any() else None
    if one_way:
        mask = torch.ones(length, length, dtype=torch.bool, device=tokens.device).tril()
    x = _run_encoder_layers(module, module.forward_embedding(tokens)[0], mask, Packing(~padding))
    return {"encoder_out": [x.transpose(0, 1)], "encoder_padding_mask": [padding]}


def encode_pretrained(stack: Stack, tokens: Tensor) -> Tensor:
    """Encode `tokens` (sentences, length), padded at the end with `GAP`, as (sentences, length, width)."""
    padding, length = tokens == GAP, tokens.size(1)
    mask = stack.with_bias(~padding[:, None, None, :] if padding.any() else None, length, length)
    x = stack.embed(tokens, torch.arange(length, device=tokens.device))
    return _run_encoder_layers(stack, x, mask, Packing(~padding))


def encode_sound(stack: Stack, features: Tensor) -> Tensor:
    """Encode Whisper's log-mel `features` (clips, bins, up to 3,000 frames) as (clips, half as many states, width)."""
    assert stack.positions is not None
    x = stack.convolutions(features.to(stack.positions)).transpose(1, 2)
    return _run_encoder_layers(stack, x + stack.positions[: x.size(1)], None)


def _run_encoder_layers(module: Any, x: Tensor, mask: Tensor | None, packing: Packing = UNPACKED) -> Tensor:
    """Run the layers and the last normalisation on the embeddings `x` (sentences, length, width)."""
    x = packing.pack(x)
    for layer in module.layers:
        before, attention = layer.normalize_before, layer.self_attn
        queries, keys, values = _project(attention, layer.self_attn_layer_norm(x) if before else x, "qkv", packing)
        x = x + _attend(attention, queries, Memory(keys, values), mask, packing)
        x = x if before else layer.self_attn_layer_norm(x)
        x = x + layer.fc2(layer.activation_fn(layer.fc1(layer.final_layer_norm(x) if before else x)))
        x = x if before else layer.final_layer_norm(x)
    return packing.unpack(_optional(module.layer_norm, x))


class TransformerDecoder:
    """Runs the weights of a fairseq Transformer decoder with a key-value cache, and never with dropout.

    fairseq's own incremental decoding takes one token at a time and copies the encoder's keys for each beam. This
    takes a whole prefix in one pass, and a sentence's beams share those keys. The first tokens may be padded at
    their start.

    With `waits` (sentences), a sentence's step t, counted from 0, sees only its first `wait` + t source tokens.
    With `attention_layer`, counted from 0, `attention` holds that layer's cross-attention, averaged over its heads.
    With `attention_heads`, which are (layer, head) pairs, it holds the mean of those.
    """

    gap = PAD
    can_retract = True

    def __init__(
        self,
        module: Any,
        encoded: Encoded,
        temperature: float = 1.0,
        waits: Tensor | None = None,
        attention_layer: int | None = None,
        attention_heads: Sequence[Sequence[int]] = (),
    ) -> None:
        self._module, self._temperature, self._waits = module, temperature, waits
        if attention_layer is not None:
            heads = module.layers[attention_layer].encoder_attn.num_heads
            attention_heads = [(attention_layer, head) for head in range(heads)]
        self._watched = attention_heads
        self.attention: Tensor | None = None
        self._gaps: Tensor | None = None  # (sentences): the padding in front of each, if any has some
        source = encoded["encoder_out"][0].transpose(0, 1)
        self.sentences, self.device = len(source), source.device
        self._visible = ~encoded["encoder_padding_mask"][0][:, None, None, :]
        self._length = 0
        self._sees_all = waits is None and bool(self._visible.all())
        packing = UNPACKED if self._sees_all else Packing(self._visible[:, 0, 0])
        packed = packing.pack(source)
        self._source = [
            layer.encoder_attn and Memory(*_project(layer.encoder_attn, packed, "kv", packing))
            for layer in module.layers
        ]
        # With --cross-self-attention the source stands in front of the target in self-attention.
        self._lead = source.size(1) if module.cross_self_attention else 0
        self._past = [
            Memory(*_project(layer.self_attn, source, "kv")) if self._lead else None for layer in module.layers
        ]
        self._beams = 1
        self._keeps_states, self._first_states = False, source[:0]

    def advance(self, tokens: Tensor, scored: int | None = None) -> Tensor:
        """Append `tokens` and return log-probabilities, as `Decoder` describes."""
        return self._lprobs(self._run(tokens, scored)).unflatten(0, tokens.shape[:2])

    def read(self, tokens: Tensor, scored: int | None = None) -> Tensor:
        """Do what `advance` does, but return the output layer's input."""
        return self._features(self._run(tokens, scored)).unflatten(0, tokens.shape[:2])

    def keep_first_states(self) -> None:
        """Let `first_lprobs` score columns of the first pass later, if they turn out to matter."""
        self._keeps_states = True

    def first_lprobs(self, sentences: Tensor, columns: Tensor) -> Tensor:
        """Return the log-probabilities (n, V) after these `columns` (n) of these `sentences` (n) of the first pass."""
        return self._lprobs(self._first_states[sentences, columns][None])[0]

    def retract(self, counts: Sequence[int]) -> None:
        """Forget so many of each sentence's last tokens. A sentence has one beam."""
        self._length -= min(counts)
        kept: Any = slice(None), slice(None), slice(self._lead + self._length)
        if len(set(counts)) > 1:  # those that lose more move to the right, so that all end in the same column again
            shifts = torch.tensor(counts, device=self.device) - min(counts)
            self._gaps = shifts if self._gaps is None else self._gaps + shifts
            columns = torch.arange(self._lead + self._length, device=self.device)
            origins = torch.where(columns < self._lead, columns, (columns - shifts[:, None]).clamp(min=0))
            heads = torch.arange(self._module.layers[0].self_attn.num_heads, device=self.device)
            kept = torch.arange(len(counts), device=self.device)[:, None, None], heads[:, None], origins[:, None]
        self._past = [memory and Memory(memory.keys[kept], memory.values[kept]) for memory in self._past]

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

    def _run(self, tokens: Tensor, scored: int | None) -> Tensor:
        """Append `tokens`, and return the last layer's output for the `scored` columns: (rows, columns, width)."""
        new, packing = tokens.size(2), UNPACKED
        if not self._length and (tokens[:, 0, 0] == self.gap).any():
            is_gap = (tokens[:, 0] == self.gap).cumprod(1)
            self._gaps, packing = is_gap.sum(1), Packing(is_gap == 0) if self._beams == 1 else UNPACKED
        steps = torch.arange(self._length, self._length + new, device=self.device)[None]  # (1 or rows, new)
        if self._gaps is not None:
            steps = (steps - self._gaps.repeat_interleave(self._beams)[:, None]).clamp(min=0)
        x, mask = packing.pack(self._embed(tokens.flatten(0, 1), steps)), self._self_attention_mask(new)
        visible, layers = self._source_mask(steps), self._module.layers
        self.attention = None
        needed = new if self._keeps_states or scored is None else scored
        for index, layer in enumerate(layers):
            queries, memory = self._remember(index, layer, x, packing)
            if index + 1 == len(layers) and needed < new:  # of the other columns, only the keys and values matter
                x, packing, queries = packing.unpack(x)[:, -needed:], UNPACKED, queries[:, :, -needed:]
                mask = None if mask is None else mask[:, :, -needed:]
                visible = self._source_mask(steps[:, -needed:])
            x = self._add_self_attention(layer, x, _attend(layer.self_attn, queries, memory, mask, packing))
            x = self._feed_forward(layer, self._add_source(index, layer, x, visible, packing, scored or 1))
        x = packing.unpack(x)
        if self._keeps_states:
            self._keeps_states, self._first_states = False, x
        self._length += new
        return x if scored is None else x[:, -scored:]

    def _embed(self, tokens: Tensor, steps: Tensor) -> Tensor:
        """Return the first layer's input for `tokens` (rows, new), which stand at the positions `steps`."""
        module = self._module
        x = module.embed_scale * module.embed_tokens(tokens)
        x = _optional(module.project_in_dim, _optional(module.quant_noise, x))
        if module.embed_positions is not None:
            x = x + module.embed_positions(tokens.new_full((1, int(steps.max()) + 1), EOS))[0][steps]
        return _optional(module.layernorm_embedding, x)

    def _features(self, x: Tensor) -> Tensor:
        """Turn the last layer's output into the output layer's input."""
        return _optional(self._module.project_out_dim, _optional(self._module.layer_norm, x))

    def _lprobs(self, x: Tensor) -> Tensor:
        """Turn the last layer's output into log-probabilities."""
        module = self._module
        output = module.output_layer(self._features(x))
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

    def _source_mask(self, steps: Tensor) -> Tensor | None:
        """Return the source that `steps` (1 or rows, n) may see: (sentences, 1, 1 or beams * n, source), or None."""
        if self._waits is None:
            return None if self._sees_all else self._visible
        seen = self._waits[:, None] + steps.expand(self.sentences * self._beams, -1).reshape(self.sentences, -1)
        return self._visible & (torch.arange(self._visible.size(3), device=self.device) < seen[:, None, :, None])

    def _remember(self, index: int, layer: Any, x: Tensor, packing: Packing) -> tuple[Tensor, Memory]:
        """Add the keys and values of `x` (sentences * beams, n, width) to a layer's. Return its queries, and those."""
        y = layer.self_attn_layer_norm(x) if layer.normalize_before else x
        queries, keys, values = _project(layer.self_attn, y, "qkv", packing)
        if past := self._past[index]:
            keys, values = torch.cat([past.keys, keys], 2), torch.cat([past.values, values], 2)
        self._past[index] = memory = Memory(keys, values)
        return queries, memory

    def _add_self_attention(self, layer: Any, x: Tensor, attended: Tensor) -> Tensor:
        """The optional modules, here and in `_feed_forward`, are fairseq's NormFormer options."""
        if layer.c_attn is not None:
            attended = attended * layer.c_attn.repeat_interleave(layer.head_dim)
        x = x + _optional(layer.attn_ln, attended)
        return x if layer.normalize_before else layer.self_attn_layer_norm(x)

    def _add_source(
        self, index: int, layer: Any, x: Tensor, visible: Tensor | None, packing: Packing, shown: int
    ) -> Tensor:
        """Run a layer's cross-attention. If it is asked for, `attention` gets that of the last `shown` columns."""
        if not (source := self._source[index]):
            return x
        y = layer.encoder_attn_layer_norm(x) if layer.normalize_before else x
        if self._beams > 1:
            y = y.reshape(self.sentences, -1, y.size(-1))
        (queries,) = _project(layer.encoder_attn, y, "q", packing)
        if heads := [head for place, head in self._watched if place == index]:
            weights = _weights(layer.encoder_attn, queries, source, visible)[:, heads].sum(1) / len(self._watched)
            weights = weights.unflatten(1, (self._beams, -1))[:, :, -shown:].flatten(1, 2)
            self.attention = weights if self.attention is None else self.attention + weights
        y = _attend(layer.encoder_attn, queries, source, visible, packing)
        x = x + (y.view_as(x) if self._beams > 1 else y)
        return x if layer.normalize_before else layer.encoder_attn_layer_norm(x)

    def _feed_forward(self, layer: Any, x: Tensor) -> Tensor:
        y = layer.final_layer_norm(x) if layer.normalize_before else x
        y = layer.fc2(_optional(layer.ffn_layernorm, layer.activation_fn(layer.fc1(y))))
        x = (x if layer.w_resid is None else x * layer.w_resid) + y
        return x if layer.normalize_before else layer.final_layer_norm(x)


class PretrainedDecoder(TransformerDecoder):
    """Runs the decoder's `Stack` of an encoder-decoder."""

    gap = GAP

    def _embed(self, tokens: Tensor, steps: Tensor) -> Tensor:
        return self._module.embed(tokens, steps)

    def _features(self, x: Tensor) -> Tensor:
        return _optional(self._module.layer_norm, x) * self._module.output_scale

    def _lprobs(self, x: Tensor) -> Tensor:
        return self._module.output_layer(self._features(x)).float().log_softmax(-1)

    def _self_attention_mask(self, new: int) -> Tensor | None:
        return self._module.with_bias(super()._self_attention_mask(new), new, self._length + new)


def _project(attention: Any, x: Tensor, parts: str, packing: Packing = UNPACKED) -> list[Tensor]:
    """Return the queries, keys or values of `x` (rows, length, width) that `parts` names, as in "qkv", by head.

    Here and in `_attend`, states are packed as `packing` says, and what is by head is not.
    """
    if fused := getattr(attention, f"{parts}_proj", None):  # one part, or several whose weights have been joined
        x, heads = packing.unpack(fused(x)), attention.num_heads
        if len(parts) == 1:
            return [x.view(*x.shape[:2], heads, -1).transpose(1, 2)]
        return list(x.view(*x.shape[:2], len(parts), heads, -1).permute(2, 0, 3, 1, 4).unbind())
    return [*_project(attention, x, parts[0], packing), *_project(attention, x, parts[1:], packing)]


def _attend(
    attention: Any, queries: Tensor, memory: Memory, mask: Tensor | None, packing: Packing = UNPACKED
) -> Tensor:
    """Return the module's output. `mask` marks the keys that each query may see, or is added to their scores."""
    mixed = functional.scaled_dot_product_attention(queries, memory.keys, memory.values, mask, scale=attention.scaling)
    return attention.out_proj(packing.pack(mixed.transpose(1, 2).flatten(2)))


def _weights(attention: Any, queries: Tensor, memory: Memory, visible: Tensor | None) -> Tensor:
    """Return the weights of `_attend` on the `visible` values: (rows, heads, queries, keys)."""
    scores = (queries @ memory.keys.transpose(2, 3)).float() * attention.scaling
    return (scores if visible is None else scores.masked_fill(~visible, -math.inf)).softmax(3)


def _optional(module: Any, x: Tensor) -> Tensor:
    """Apply `module` to `x`, unless the model has None in its place."""
    return x if module is None else module(x)
