"""Runs the encoders and decoders that `layers` describes, and fairseq's own modules too, never with dropout.

A module that `make_ready` has given a `native_stack` runs its layers in C++. The code here is the reference for that,
and runs all others: those on a GPU, those in training, and fairseq's rarer options.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from fairseq_divslt.decoding import native
from fairseq_divslt.decoding.decoders import GAP, Encoded
from fairseq_divslt.decoding.layers import Stack
from fairseq_divslt.text.vocabulary import EOS, PAD


def encode(module: Any, tokens: Tensor, one_way: bool = False) -> Encoded:
    """Encode `tokens` (sentences, length), which are padded at the end. With `one_way`, none sees a later one."""
    x = _run_encoder(module, module.forward_embedding(tokens)[0], tokens == PAD, one_way)
    return {"encoder_out": [x.transpose(0, 1)], "encoder_padding_mask": [tokens == PAD]}


def encode_pretrained(stack: Stack, tokens: Tensor) -> Tensor:
    """Encode `tokens` (sentences, length), padded at the end with `GAP`, as (sentences, length, width)."""
    return _run_encoder(stack, stack.embed(tokens, torch.arange(tokens.size(1), device=tokens.device)), tokens == GAP)


def encode_sound(stack: Stack, features: Tensor) -> Tensor:
    """Encode Whisper's log-mel `features` (clips, bins, up to 3,000 frames) as (clips, half as many states, width)."""
    assert stack.positions is not None
    x = stack.convolutions(features.to(stack.positions)).transpose(1, 2)
    return _run_encoder(stack, x + stack.positions[: x.size(1)], x.new_zeros(x.shape[:2], dtype=torch.bool))


def _run_encoder(module: Any, x: Tensor, padding: Tensor, one_way: bool = False) -> Tensor:
    """Run the layers and the last normalisation on the embeddings `x` (sentences, length, width)."""
    if stack := getattr(module, "native_stack", None):
        return native.encode(stack, x, padding, one_way)
    mask, length = ~padding[:, None, None, :] if padding.any() else None, x.size(1)
    mask = _with_bias(module, padding.new_ones(length, length).tril() if one_way else mask, length, length)
    for layer in module.layers:
        before, attention = layer.normalize_before, layer.self_attn
        projected = _project(attention, layer.self_attn_layer_norm(x) if before else x, "qkv")
        x = x + _attend(attention, projected[0], projected[1:], mask)
        x = _feed_forward(layer, x if before else layer.self_attn_layer_norm(x))
    return _optional(module.layer_norm, x)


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
        source, padding = encoded["encoder_out"][0].transpose(0, 1), encoded["encoder_padding_mask"][0]
        self.sentences, self.device, self._beams, self._length = len(source), source.device, 1, 0
        self._gaps: Tensor | None = None  # (sentences): the padding in front of each, if any has some
        stack = getattr(module, "native_stack", None)
        self._native = stack and native.NativeCache(stack, source, padding, attention_heads)
        self._visible, self._sees_all = ~padding[:, None, None, :], waits is None and not padding.any()
        # With --cross-self-attention the source stands in front of the target in self-attention.
        self._lead = source.size(1) if module.cross_self_attention else 0
        # Each layer's keys and values, if it has any: (2, rows, heads, length, head width).
        layers = () if stack else module.layers
        self._source: list[Any] = [one.encoder_attn and _project(one.encoder_attn, source, "kv") for one in layers]
        self._past: list[Any] = [_project(layer.self_attn, source, "kv") if self._lead else None for layer in layers]

    def retract(self, counts: Sequence[int]) -> None:
        """Forget so many of each sentence's last tokens. A sentence has one beam."""
        self._length -= min(counts)
        shifts = torch.tensor(counts, device=self.device) - min(counts)
        if len(set(counts)) > 1:  # those that lose more move to the right, so that all end in the same column again
            self._gaps = shifts if self._gaps is None else self._gaps + shifts
        if self._native:
            self._native.retract(counts)
            return
        columns = torch.arange(self._lead + self._length, device=self.device)
        origins = torch.where(columns < self._lead, columns, (columns - shifts[:, None]).clamp(min=0))
        self._past = [past.take_along_dim(origins[None, :, None, :, None], 3) for past in self._past]

    def select(self, sentences: Tensor, beams: Tensor) -> None:
        """Keep some sentences and beams, as `Decoder` describes."""
        if self._native:
            self._native.select(sentences, beams)
        else:
            rows = (sentences[:, None] * self._beams + beams).flatten()
            self._past = [None if past is None else past.index_select(1, rows) for past in self._past]
        if len(sentences) < self.sentences:
            self._source = [None if source is None else source.index_select(1, sentences) for source in self._source]
            self._visible = self._visible[sentences]
            self._gaps = None if self._gaps is None else self._gaps[sentences]
            self._waits = None if self._waits is None else self._waits[sentences]
        self.sentences, self._beams = beams.shape

    def advance(self, tokens: Tensor, scored: int | None = None) -> Tensor:
        """Append `tokens` and return log-probabilities, as `Decoder` describes."""
        new = tokens.size(2)
        if not self._length and (tokens[:, 0, 0] == self.gap).any():
            self._gaps = (tokens[:, 0] == self.gap).cumprod(1).sum(1)
        steps = torch.arange(self._length, self._length + new, device=self.device)[None]  # (1 or rows, new)
        if self._gaps is not None:
            steps = (steps - self._gaps.repeat_interleave(self._beams)[:, None]).clamp(min=0)
        x, shown = self._embed(tokens.flatten(0, 1), steps), min(new, scored or 1)
        if self._native:
            needed = new if scored is None else shown
            x, attention = self._native.run(x, None if self._length else self._gaps, self._waits, needed, shown)
            self.attention = None if attention is None else attention.view(self.sentences, self._beams * shown, -1)
        else:
            self.attention, mask, visible = None, self._self_attention_mask(new), self._source_mask(steps)
            for index, layer in enumerate(self._module.layers):
                x = self._add_past(index, layer, x, mask)
                x = _feed_forward(layer, self._add_source(index, layer, x, visible, shown))
            x = _optional(self._module.layer_norm, x)
        self._length += new
        return self._lprobs(x if scored is None else x[:, -scored:]).unflatten(0, tokens.shape[:2])

    def _embed(self, tokens: Tensor, steps: Tensor) -> Tensor:
        """Return the first layer's input for `tokens` (rows, new), which stand at the positions `steps`."""
        module = self._module
        x = module.embed_scale * module.embed_tokens(tokens)
        x = _optional(module.project_in_dim, _optional(module.quant_noise, x))
        if module.embed_positions is not None:
            x = x + module.embed_positions(tokens.new_full((1, int(steps.max()) + 1), EOS))[0][steps]
        return _optional(module.layernorm_embedding, x)

    def _lprobs(self, x: Tensor) -> Tensor:
        """Turn the last norm's output into log-probabilities."""
        module = self._module
        output = module.output_layer(_optional(module.project_out_dim, x))
        output = output if self._temperature == 1 else output / self._temperature
        return module.get_normalized_probs((output, None), log_probs=True, sample=None).float()

    def _self_attention_mask(self, new: int) -> Tensor | None:
        """Return what each token may see: (1 or rows, 1, new, keys). A gap sees only itself, and no other sees it."""
        if new == 1 and not self._lead and self._gaps is None:
            return _with_bias(self._module, None, new, self._length + new)
        keys = torch.arange(self._length + new, device=self.device)
        queries = keys[self._length :, None]
        mask = (keys <= queries)[None, None]
        if self._gaps is not None:
            mask = mask & (keys >= self._gaps.repeat_interleave(self._beams)[:, None, None, None]) | (keys == queries)
        if not self._lead:
            return _with_bias(self._module, mask, new, len(keys))
        source = self._visible.repeat_interleave(self._beams, 0).expand(-1, 1, new, -1)
        return torch.cat([source, mask.expand(len(source), 1, -1, -1)], dim=-1)

    def _source_mask(self, steps: Tensor) -> Tensor | None:
        """Return the source that `steps` (1 or rows, n) may see: (sentences, 1, 1 or beams * n, source), or None."""
        if self._waits is None:
            return None if self._sees_all else self._visible
        seen = self._waits[:, None] + steps.expand(self.sentences * self._beams, -1).reshape(self.sentences, -1)
        return self._visible & (torch.arange(self._visible.size(3), device=self.device) < seen[:, None, :, None])

    def _add_past(self, index: int, layer: Any, x: Tensor, mask: Tensor | None) -> Tensor:
        """Run a layer's self-attention on `x` (sentences * beams, n, width), and keep its keys and values."""
        projected = _project(layer.self_attn, layer.self_attn_layer_norm(x) if layer.normalize_before else x, "qkv")
        past = self._past[index]
        self._past[index] = past = projected[1:] if past is None else torch.cat([past, projected[1:]], 3)
        y = _attend(layer.self_attn, projected[0], past, mask)
        if getattr(layer, "c_attn", None) is not None:
            y = y * layer.c_attn.repeat_interleave(layer.head_dim)
        x = x + _optional(getattr(layer, "attn_ln", None), y)
        return x if layer.normalize_before else layer.self_attn_layer_norm(x)

    def _add_source(self, index: int, layer: Any, x: Tensor, visible: Tensor | None, shown: int) -> Tensor:
        """Run a layer's cross-attention. If it is asked for, `attention` gets that of the last `shown` columns."""
        if (source := self._source[index]) is None:
            return x
        y = layer.encoder_attn_layer_norm(x) if layer.normalize_before else x
        (queries,) = _project(layer.encoder_attn, y.reshape(self.sentences, -1, y.size(-1)), "q")
        if heads := [head for place, head in self._watched if place == index]:
            scores = (queries[:, heads] @ source[0][:, heads].transpose(2, 3)).float() * layer.encoder_attn.scaling
            weights = (scores if visible is None else scores.masked_fill(~visible, -math.inf)).softmax(3).sum(1)
            weights = weights.unflatten(1, (self._beams, -1))[:, :, -shown:].flatten(1, 2) / len(self._watched)
            self.attention = weights if self.attention is None else self.attention + weights
        x = x + _attend(layer.encoder_attn, queries, source, visible).view_as(x)
        return x if layer.normalize_before else layer.encoder_attn_layer_norm(x)


class PretrainedDecoder(TransformerDecoder):
    """Runs the decoder's `Stack` of an encoder-decoder."""

    gap = GAP

    def _embed(self, tokens: Tensor, steps: Tensor) -> Tensor:
        return self._module.embed(tokens, steps)

    def _lprobs(self, x: Tensor) -> Tensor:
        return self._module.output_layer(x * self._module.output_scale).float().log_softmax(-1)


def _project(attention: Any, x: Tensor, parts: str) -> Tensor:
    """Return the projections of `x` that `parts` names, as in "qkv": (parts, rows, heads, length, head width)."""
    if joined := getattr(attention, f"{parts}_proj", None):  # one part, or several whose weights have been joined
        return joined(x).view(*x.shape[:2], len(parts), attention.num_heads, -1).permute(2, 0, 3, 1, 4)
    return torch.cat([_project(attention, x, parts[0]), _project(attention, x, parts[1:])])


def _attend(attention: Any, queries: Tensor, memory: Tensor, mask: Tensor | None) -> Tensor:
    """Attend to the keys and values in `memory`. `mask` marks those that a query may see, or is added to the scores."""
    mixed = functional.scaled_dot_product_attention(queries, memory[0], memory[1], mask, scale=attention.scaling)
    return attention.out_proj(mixed.transpose(1, 2).flatten(2))


def _with_bias(module: Any, mask: Tensor | None, queries: int, keys: int) -> Tensor | None:
    """Return the mask for self-attention with T5's bias in it. The `queries` are the last of the `keys`."""
    if not hasattr(module, "relative_bias"):
        return mask
    bias = module.relative_bias(queries, keys)
    return bias if mask is None else bias.masked_fill(~mask, -math.inf)


def _feed_forward(layer: Any, x: Tensor) -> Tensor:
    y = layer.activation_fn(layer.fc1(layer.final_layer_norm(x) if layer.normalize_before else x))
    y, weight = layer.fc2(_optional(getattr(layer, "ffn_layernorm", None), y)), getattr(layer, "w_resid", None)
    x = (x if weight is None else x * weight) + y
    return x if layer.normalize_before else layer.final_layer_norm(x)


def _optional(module: Any, x: Tensor) -> Tensor:
    """Apply `module` to `x`, unless the model has None in its place."""
    return x if module is None else module(x)
