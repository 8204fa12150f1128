"""Keeps a batch's padding out of the linear layers, which are nearly all of a Transformer's work."""

import torch
from torch import Tensor

_LEAST_PADDING = 0.1  # the share of a batch below which leaving it out saves less than it costs


class Packing:
    """Lays the places of a batch that are `present` (rows, length) end to end. Only attention needs them in rows.

    Without `present`, or with little padding, it changes nothing.
    """

    def __init__(self, present: Tensor | None = None) -> None:
        self._places: Tensor | None = None
        if present is not None and len(places := present.flatten().nonzero()[:, 0]) < (
            present.numel() * (1 - _LEAST_PADDING)
        ):
            self._places, self._shape = places, present.shape
            self._origins = (present.flatten().cumsum(0) - 1).clamp(min=0)

    def pack(self, x: Tensor) -> Tensor:
        """Turn (rows, length, width) into (places, width)."""
        return x if self._places is None else torch.index_select(x.flatten(0, 1), 0, self._places)

    def unpack(self, x: Tensor) -> Tensor:
        """Undo `pack`. The padding then holds copies of other places, and must be masked."""
        return x if self._places is None else x.index_select(0, self._origins).unflatten(0, self._shape)


UNPACKED = Packing()
