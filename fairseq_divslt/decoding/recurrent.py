"""Runs a recurrent decoder in the form that our searches ask for."""

from typing import Any

import torch
from torch import Tensor

from fairseq_divslt.decoding.decoders import Encoded
from fairseq_divslt.text.vocabulary import PAD


class RecurrentDecoder:
    """Runs `module`, which has `first_state`, `step` and `output_layer`, never with dropout. Beams share the source."""

    def __init__(self, module: Any, encoded: Encoded, temperature: float = 1.0) -> None:
        self._module, self._temperature = module, temperature
        self._source, self._padding = encoded["encoder_out"][0].transpose(0, 1), encoded["encoder_padding_mask"][0]
        self._state = module.first_state(encoded)  # (parts, sentences * beams, width)
        self.sentences, self.device = len(self._source), self._source.device
        self.attention: Tensor | None = None

    def advance(self, tokens: Tensor, scored: int | None = None) -> Tensor:
        """Append `tokens` and return log-probabilities, as `PrefixDecoder` describes. Padding changes no state."""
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
