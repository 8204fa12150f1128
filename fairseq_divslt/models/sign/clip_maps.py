"""Feature maps of clips of several lengths, and layers over time that keep each clip apart from the others.

A *row* is one frame or step: (channels, height, width) in a network of pictures, and just (channels) in one of
vectors. The rows of all clips are laid end to end, so that padding enters no batch statistic.
"""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

from fairseq_divslt.models.sign.temporal import real_steps


class ClipMaps(NamedTuple):
    """Holds the `rows` of all clips, and how many of them each clip has."""

    rows: Tensor
    lengths: Tensor

    @property
    def is_spatial(self) -> bool:
        """Whether a row has a height and a width."""
        return self.rows.dim() > 2

    def with_rows(self, rows: Tensor) -> "ClipMaps":
        """Return the same clips with other `rows`."""
        return ClipMaps(rows, self.lengths)

    def pooled(self) -> "ClipMaps":
        """Return each row's mean over the picture, as a vector."""
        return self.with_rows(self.rows.mean((2, 3))) if self.is_spatial else self

    def real(self) -> Tensor:
        """Return a mask (clips, steps) that is true where `padded` holds a row."""
        return real_steps(self.lengths, int(self.lengths.max()))

    def padded(self, fill: float = 0.0) -> Tensor:
        """Return (clips, steps, ...), with `fill` after each clip's end."""
        real = self.real()
        if real.numel() == len(self.rows):
            return self.rows.unflatten(0, real.shape)
        return self.rows.new_full((*real.shape, *self.rows.shape[1:]), fill).index_put_((real,), self.rows)

    @classmethod
    def unpadded(cls, padded: Tensor, lengths: Tensor) -> "ClipMaps":
        """Take the first `lengths` rows of each clip from `padded` (clips, steps, ...)."""
        real = real_steps(lengths, padded.size(1))
        return cls(padded.flatten(0, 1) if real.all() else padded[real], lengths)

    def over_time(self, layer: Callable[[Tensor], Tensor], stride: int = 1, fill: float = 0.0) -> "ClipMaps":
        """Apply a convolution or a pool, which takes (clips, channels, steps, ...) and has this `stride` in time.

        `fill` must be what the layer itself pads with. Each clip then gets what it would get alone.
        """
        return self.unpadded(layer(self.padded(fill).transpose(1, 2)).transpose(1, 2), shortened(self.lengths, stride))


def shortened(lengths: Tensor, stride: int) -> Tensor:
    """Return the lengths of clips after a layer of this `stride`, which rounds up."""
    return -(-lengths // stride)
