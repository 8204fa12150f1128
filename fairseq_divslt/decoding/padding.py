"""Puts sentences of different lengths into one batch, and takes them out again."""

from collections.abc import Sequence

import torch
from torch import Tensor

from fairseq_divslt.decoding.constraints import Rows
from fairseq_divslt.decoding.decoders import Encoded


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
