"""Layers over time that keep each clip apart from the others, so that its output is the same in any batch.

A *row* is one frame or step: (channels, height, width) in a network of pictures, and just (channels) in one of
vectors. The rows of all clips are laid end to end, so that padding enters no convolution, pool or statistic.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from fairseq_divslt.models.sign.batch_norm import PLAIN_NORM, NormSequential, NormSettings, WeightedBatchNorm

_KERNEL = 5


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


def real_steps(lengths: Tensor, steps: int) -> Tensor:
    """Return a mask (clips, steps) that is true where a step is no padding."""
    return torch.arange(steps, device=lengths.device) < lengths[:, None]


def window_rows(lengths: Tensor, size: int, stride: int, back: int) -> tuple[Tensor, Tensor]:
    """Return the rows (windows, size) that sliding windows cover, and the number of windows in each clip.

    The clips' steps are laid end to end. A window starts `back` steps before its own step, and one that passes an
    end of its clip repeats the step at that end.
    """
    counts = shortened(lengths, stride)
    clip, window = real_steps(counts, int(counts.max())).nonzero(as_tuple=True)
    steps = window[:, None] * stride - back + torch.arange(size, device=lengths.device)
    first = lengths.cumsum(0) - lengths
    return first[clip, None] + steps.clamp(min=0).minimum(lengths[clip, None] - 1), counts


class TemporalBlocks(nn.Module):
    """Turns frames into fewer steps, by `blocks` of a convolution over 5 steps, BatchNorm, ReLU and a max-pool of 2.

    Linear, BatchNorm and the activation `last` follow them.
    """

    causal = False  # whether a convolution ends at its own step, and is not centred on it

    def __init__(self, inputs: int, width: int, blocks: int, last: type[nn.Module] = nn.ReLU) -> None:
        super().__init__()
        widths = [inputs, *[width] * blocks]
        self.convolutions = nn.ModuleList(_dense(_KERNEL * size, width) for size in widths[:-1])
        self.output = _dense(widths[-1], width, last)

    def output_lengths(self, lengths: Tensor) -> Tensor:
        """Return how many steps clips of these `lengths` give: each block halves them, rounding up."""
        return shortened(lengths, 2 ** len(self.convolutions))

    def forward(self, x: Tensor, lengths: Tensor, settings: NormSettings = PLAIN_NORM) -> tuple[Tensor, Tensor]:
        """Map (steps of all clips, inputs) to (fewer steps, width) and the new lengths. `settings` weighs clips."""
        for convolution in self.convolutions:
            windows, _ = window_rows(lengths, _KERNEL, 1, _KERNEL - 1 if self.causal else _KERNEL // 2)
            x = convolution(_gather(x, windows).flatten(1), settings.for_rows(lengths))
            pairs, lengths = window_rows(lengths, 2, 2, 0)
            x = _gather(x, pairs).max(1).values
        return self.output(x, settings.for_rows(lengths)), lengths


class TemporalCache:
    """Runs causal `blocks`, in evaluation mode, on one clip whose frames arrive in pieces."""

    def __init__(self, blocks: TemporalBlocks) -> None:
        self._blocks = blocks
        self._inputs: dict[int, Tensor] = {}  # by depth, the last steps that the convolution took
        self._unpaired: dict[int, Tensor] = {}  # by depth, its step that waits for another to be pooled with

    def extend(self, x: Tensor | None, ends: bool) -> Tensor | None:
        """Take any new frames' vectors `x`, and return the steps that they complete, or None if there are none."""
        for depth, convolution in enumerate(self._blocks.convolutions):
            if x is not None:
                x = torch.cat([self._inputs.get(depth, x[:1].expand(_KERNEL - 1, -1)), x])
                self._inputs[depth] = x[1 - _KERNEL :]
                x = convolution(x.unfold(0, _KERNEL, 1).transpose(1, 2).flatten(1))
            x = self._pool(depth, x, ends)
        return None if x is None else self._blocks.output(x)

    def _pool(self, depth: int, x: Tensor | None, ends: bool) -> Tensor | None:
        if not (parts := [part for part in (self._unpaired.pop(depth, None), x) if part is not None]):
            return None
        x = torch.cat(parts)
        if len(x) % 2 and ends:
            x = torch.cat([x, x[-1:]])
        elif len(x) % 2:
            x, self._unpaired[depth] = x[:-1], x[-1:]
        return torch.maximum(x[0::2], x[1::2]) if len(x) else None


def _gather(x: Tensor, rows: Tensor) -> Tensor:
    return x.index_select(0, rows.flatten()).unflatten(0, rows.shape)


def _dense(inputs: int, outputs: int, activation: type[nn.Module] = nn.ReLU) -> NormSequential:
    return NormSequential(nn.Linear(inputs, outputs, bias=False), WeightedBatchNorm(outputs), activation())
