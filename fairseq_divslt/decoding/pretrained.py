"""Decoders for the models of transformers: encoder-decoders, and chat models, which have only a decoder."""

import inspect
from typing import Any

import torch
from torch import Tensor

from fairseq_divslt.decoding.attention import optional
from fairseq_divslt.decoding.decoders import TransformerDecoder
from fairseq_divslt.decoding.encoder import run_encoder_layers
from fairseq_divslt.decoding.packing import Packing
from fairseq_divslt.decoding.pretrained_layers import Stack

GAP = -1  # no id of the vocabulary will do: T5 starts its output with its padding token


def encode_pretrained(stack: Stack, tokens: Tensor) -> Tensor:
    """Encode `tokens` (sentences, length), padded at the end with `GAP`, as (sentences, length, width)."""
    padding, length = tokens == GAP, tokens.size(1)
    mask = stack.with_bias(~padding[:, None, None, :] if padding.any() else None, length, length)
    x = stack.embed(tokens, torch.arange(length, device=tokens.device))
    return run_encoder_layers(stack, x, mask, Packing(~padding))


class PretrainedDecoder(TransformerDecoder):
    """Runs the decoder's `Stack` of an encoder-decoder."""

    gap = GAP

    def _embed(self, tokens: Tensor, steps: Tensor) -> Tensor:
        return self._module.embed(tokens, steps)

    def _features(self, x: Tensor) -> Tensor:
        return optional(self._module.layer_norm, x) * self._module.output_scale

    def _lprobs(self, x: Tensor) -> Tensor:
        return self._module.output_layer(self._features(x)).float().log_softmax(-1)

    def _self_attention_mask(self, new: int) -> Tensor | None:
        return self._module.with_bias(super()._self_attention_mask(new), new, self._length + new)


class CausalDecoder:
    """Runs a language `model` through its own `forward` and cache. The source is part of the first tokens.

    A `repetition_penalty` lowers the tokens that a row has already had, as it does in transformers' `generate`.
    """

    attention: Tensor | None = None

    def __init__(self, model: Any, sentences: int, device: torch.device, repetition_penalty: float = 1.0) -> None:
        self._model, self.sentences, self.device, self._penalty = model, sentences, device, repetition_penalty
        self._takes = inspect.signature(model.forward).parameters
        self._cache_name = "cache" if "cache" in self._takes else "past_key_values"  # transformers 5 renamed it
        self._cache: Any = None
        self._tokens = torch.zeros(sentences, 0, dtype=torch.long, device=device)

    def advance(self, tokens: Tensor, scored: int | None = None) -> Tensor:
        """Append `tokens` and return log-probabilities, as `PrefixDecoder` describes."""
        new, scored = tokens.size(2), scored or tokens.size(2)
        self._tokens = torch.cat([self._tokens, tokens.flatten(0, 1)], 1)
        present = (self._tokens != GAP).long()
        wanted = {"position_ids": (present.cumsum(1) - 1).clamp(min=0)[:, -new:], "logits_to_keep": scored}
        output = self._model(
            input_ids=self._tokens[:, -new:].clamp(min=0),
            attention_mask=present,
            use_cache=True,
            **{self._cache_name: self._cache},
            **{name: value for name, value in wanted.items() if name in self._takes},
        )
        self._cache = output[self._cache_name]
        logits = output.logits[:, -scored:].float()
        if self._penalty != 1:
            self._penalise(logits[:, -1])
        return logits.log_softmax(-1).unflatten(0, tokens.shape[:2])

    def select(self, sentences: Tensor, beams: Tensor) -> None:
        """Keep some sentences and beams, as `Decoder` describes."""
        rows = (sentences[:, None] * (len(self._tokens) // self.sentences) + beams).flatten()
        self._cache.reorder_cache(rows)
        self._tokens, self.sentences = self._tokens[rows], len(sentences)

    def _penalise(self, logits: Tensor) -> None:
        had = torch.where(self._tokens == GAP, self._tokens[:, -1:], self._tokens)
        old = logits.gather(1, had)
        logits.scatter_(1, had, torch.where(old < 0, old * self._penalty, old / self._penalty))


@torch.no_grad()
def decodes_in_steps(model: Any) -> bool:
    """Tell whether a `CausalDecoder` gets from a language `model` what one plain pass gets, in a small trial.

    The trial has a gap, a second step and rows that trade places. A model that keeps its state otherwise than in the
    usual cache, as Mamba and RWKV do, fails it.
    """
    rows = torch.tensor([[11, 12, 13, 14, 15], [GAP, GAP, 16, 17, 18]], device=model.device)
    decoder, order = CausalDecoder(model, 2, model.device), torch.tensor([1, 0], device=model.device)
    try:
        decoder.advance(rows[:, None, :-1], 1)
        decoder.select(order, torch.zeros_like(order)[:, None])
        found = decoder.advance(rows[order, None, -1:])[0, 0, 0]
    except (AttributeError, KeyError, TypeError, ValueError, RuntimeError):
        return False
    expected = model(input_ids=rows[1:, 2:], use_cache=False).logits[0, -1].float().log_softmax(0)
    rounding = 0.01 if model.dtype == torch.float32 else 0.2
    return not (found - expected).std() > rounding * expected.std()  # the search reports a model that has diverged
