"""Defines what our searches need of a sign model's decoder, whatever its architecture.

Every decoder starts a text with `</s>` and ends it with that token, and takes `<pad>` for a gap in front of a prefix.
One whose pretrained model starts otherwise makes that change itself.
"""

from collections.abc import Sequence
from typing import Any

import torch
from fairseq.models import FairseqIncrementalDecoder
from torch.nn.utils.rnn import pad_sequence

from fairseq_divslt.decoding.decoders import Encoded, PrefixDecoder
from fairseq_divslt.decoding.frozen import freeze


class SignDecoder(FairseqIncrementalDecoder):
    """Is a decoder of fairseq's that our searches can step through too.

    For training it also needs `embed_tokens` and `output_layer`, and a `forward` that takes `features_only`.
    """

    @property
    def attention_layers(self) -> int:
        """The number of its layers that attend to the source."""
        raise NotImplementedError

    def start_decoding(
        self, encoded: Encoded, temperature: float = 1.0, attention_layer: int | None = None
    ) -> PrefixDecoder:
        """Begin a search of the `encoded` clips. It shows the attention of the layer with that index, if given one."""
        raise NotImplementedError

    def frozen(self, device: torch.device, precision: str) -> Any:
        """Return a copy of which only `start_decoding` works, on `device` in `precision`, and faster."""
        return freeze(self, device, precision)


class FrozenDecoder:
    """Holds a copy of a model's `decoder` in some `precision`, which any number of streams may share."""

    def __init__(self, decoder: SignDecoder, device: torch.device, precision: str) -> None:
        self._module = decoder.frozen(device, precision)
        self._dtype = next(self._module.parameters()).dtype

    def start(self, encodings: Sequence[Encoded], attention_layer: int | None = None) -> PrefixDecoder:
        """Begin one search of several sources of any lengths. Each of the `encodings` is a batch of one."""
        joined: Encoded = {}
        for key in encodings[0].keys() & {"encoder_out", "final_states", "encoder_padding_mask"}:
            parts = zip(*(encoded[key] for encoded in encodings), strict=True)  # a model may have several translators
            if key == "encoder_padding_mask":
                joined[key] = [pad_sequence([mask[0] for mask in masks], True, True) for masks in parts]
            else:
                joined[key] = [pad_sequence([x[:, 0] for x in states]).to(self._dtype) for states in parts]
        return self._module.start_decoding(joined, 1.0, attention_layer)
