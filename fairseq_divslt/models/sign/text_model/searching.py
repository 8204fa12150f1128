"""Lets our searches, which start a text with `</s>`, step through a pretrained text model's decoder."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from fairseq_divslt.decoding.decoders import Encoded
from fairseq_divslt.decoding.pretrained import GAP, PretrainedDecoder
from fairseq_divslt.decoding.pretrained_layers import Stack
from fairseq_divslt.text.pretrained_model import TextModelSpec
from fairseq_divslt.text.vocabulary import PAD


class SearchStack(Stack):
    """Lays out the decoder `transformer` of the text model `spec`, and its `output` layer, as our searches run them."""

    def __init__(self, transformer: Any, output: nn.Linear, spec: TextModelSpec) -> None:
        super().__init__(transformer, spec.model_type)
        self.output_layer, self.output_scale, self.start = output, spec.output_scale, list(spec.start)

    def start_decoding(self, encoded: Encoded, temperature: float, attention_layer: int | None) -> "TextSearchDecoder":
        """Begin a search, as `SignDecoder` describes."""
        return TextSearchDecoder(self, encoded, temperature, attention_layer=attention_layer)


class TextSearchDecoder(PretrainedDecoder):
    """Runs a `SearchStack`, and gives it the tokens that its model starts with in place of our first one."""

    def advance(self, tokens: Tensor, scored: int | None = None) -> Tensor:
        """Append `tokens` and return log-probabilities, as `PrefixDecoder` describes. The first may follow padding."""
        if self._length:
            return super().advance(tokens, scored)
        gaps = (tokens == PAD).cumprod(2).sum(2, keepdim=True)
        started = functional.pad(tokens, (len(self._module.start) - 1, 0))
        started = started.masked_fill(torch.arange(started.size(2), device=self.device) < gaps, GAP)
        for offset, token in enumerate(self._module.start):
            started.scatter_(2, gaps + offset, token)
        return super().advance(started, scored or tokens.size(2))

    def keep_rows(self, rows: Tensor) -> None:
        """Keep these `rows` of sentences with one beam each. Rows that trade places must have the same source."""
        self.select(rows, torch.zeros_like(rows)[:, None])

    def _lprobs(self, x: Tensor) -> Tensor:
        lprobs = super()._lprobs(x)
        return lprobs if self._temperature == 1 else (lprobs / self._temperature).log_softmax(-1)
