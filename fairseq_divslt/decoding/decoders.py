"""A decoder gives a search the next token's log-probabilities, for several beams of several sentences at once.

Here are that interface and the decoders that run a model's own code. `transformer` has those that run our own.
"""

import inspect
import math
from collections.abc import Sequence
from typing import Any, Protocol

import torch
from torch import Tensor

from fairseq_divslt.text.vocabulary import PAD

Rows = Sequence[Sequence[int]]  # some tokens for each sentence
Encoded = dict[str, list[Tensor]]  # fairseq's encoder output: (source, sentences, width) and its padding mask
GAP = -1  # pads the input of a transformers model, where no token will do: T5 starts its output with its padding token


class Decoder(Protocol):
    """A model's state during one search. It starts with one empty beam for each sentence."""

    sentences: int
    device: torch.device
    # If asked for, the cross-attention of each beam's `scored` columns, or its last: (sentences, beams * n, source).
    attention: Tensor | None

    def advance(self, tokens: Tensor, scored: int | None = None) -> Tensor:
        """Append `tokens` (sentences, beams, n). Return the log-probabilities after each: (sentences, beams, n, V).

        With `scored`, the output layer runs on only that many of the last columns.
        """

    def select(self, sentences: Tensor, beams: Tensor) -> None:
        """Keep these `sentences` (S), in ascending order, and of each these `beams` (S, K), which may repeat."""


def padded(rows: Rows, filler: int, device: torch.device, length: int = 0) -> Tensor:
    """Return the `rows` as one tensor, each filled up at its end to the longest one's length, or to `length`."""
    length = length or max(map(len, rows))
    return torch.tensor([[*row, *[filler] * (length - len(row))] for row in rows], device=device)


def unpadded(states: Tensor, sources: Rows) -> list[Tensor]:
    """Cut the encoder's `states` (sources, length, width) into one (length, width) for each source."""
    return [row[: len(source)] for row, source in zip(states, sources, strict=True)]


def as_encoded(encodings: Sequence[Tensor]) -> Encoded:
    """Join results of `unpadded` into a batch again, in the form that a decoder takes."""
    states = torch.nn.utils.rnn.pad_sequence(list(encodings), batch_first=True)
    lengths = torch.tensor(list(map(len, encodings)), device=states.device)
    padding = torch.arange(states.size(1), device=states.device) >= lengths[:, None]
    return {"encoder_out": [states.transpose(0, 1)], "encoder_padding_mask": [padding]}


class Ensemble:
    """A decoder that gives the mean of several decoders' probabilities, and of their attention."""

    def __init__(self, members: Sequence[Any]) -> None:
        self._members = members
        self.sentences, self.device = members[0].sentences, members[0].device
        self.attention: Tensor | None = None
        self.can_retract = all(getattr(member, "can_retract", False) for member in members)

    def advance(self, tokens: Tensor, scored: int | None = None) -> Tensor:
        """Append `tokens` in every member, and return the logarithm of their mean probabilities."""
        lprobs = torch.stack([member.advance(tokens, scored) for member in self._members])
        if self._members[0].attention is not None:
            self.attention = torch.stack([member.attention for member in self._members]).mean(0)
        return lprobs.logsumexp(0) - math.log(len(lprobs))

    def select(self, sentences: Tensor, beams: Tensor) -> None:
        """Keep some sentences and beams in every member."""
        for member in self._members:
            member.select(sentences, beams)
        self.sentences = len(sentences)

    def retract(self, counts: Sequence[int]) -> None:
        """Forget so many of each sentence's last tokens in every member."""
        for member in self._members:
            member.retract(counts)


class RecurrentDecoder:
    """Runs `module`, which has `first_state`, `step` and `output_layer`, never with dropout. Beams share the source."""

    def __init__(self, module: Any, encoded: Encoded, temperature: float = 1.0) -> None:
        self._module, self._temperature = module, temperature
        self._source, self._padding = encoded["encoder_out"][0].transpose(0, 1), encoded["encoder_padding_mask"][0]
        self._state = module.first_state(encoded)  # (parts, sentences * beams, width)
        self.sentences, self.device = len(self._source), self._source.device
        self.attention: Tensor | None = None

    def advance(self, tokens: Tensor, scored: int | None = None) -> Tensor:
        """Append `tokens` and return log-probabilities, as `Decoder` describes. Padding changes no state."""
        outputs, weights = [], []
        for column in tokens.flatten(0, 1).T:
            state, attention = self._module.step(column, self._state, self._source, self._padding, dropout=False)
            self._state = torch.where((column == PAD)[:, None], self._state, state)
            outputs.append(state[-1])
            weights.append(attention)
        self.attention = torch.stack(weights[-(scored or 1) :], 2).flatten(1, 2).float()
        logits = self._module.output_layer(torch.stack(outputs[-(scored or 0) :], 1)).float() / self._temperature
        return logits.log_softmax(2).unflatten(0, tokens.shape[:2])

    def select(self, sentences: Tensor, beams: Tensor) -> None:
        """Keep some sentences and beams, as `Decoder` describes."""
        by_sentence = self._state.unflatten(1, (self.sentences, -1))
        self._state = by_sentence[:, sentences[:, None], beams].flatten(1, 2)
        if len(sentences) < self.sentences:
            self._source, self._padding = self._source[sentences], self._padding[sentences]
        self.sentences = len(sentences)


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
        """Append `tokens` and return log-probabilities, as `Decoder` describes."""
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
