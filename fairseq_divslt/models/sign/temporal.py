"""Temporal blocks. Padding enters no convolution, pool or statistic, so a clip's output is the same in any batch."""

import torch
from torch import Tensor, nn

from fairseq_divslt.models.sign.batch_norm import WeightedBatchNorm, weigh_rows

_KERNEL = 5


def real_steps(lengths: Tensor, steps: int) -> Tensor:
    """(clips, steps): true where a step is no padding."""
    return torch.arange(steps, device=lengths.device) < lengths[:, None]


def _windows(lengths: Tensor, size: int, stride: int, back: int) -> tuple[Tensor, Tensor]:
    """Rows (windows, size) of the clips' steps laid end to end, with edge steps repeated, and the new lengths."""
    counts = (lengths + stride - 1) // stride
    clip, window = real_steps(counts, int(counts.max())).nonzero(as_tuple=True)
    steps = window[:, None] * stride - back + torch.arange(size, device=lengths.device)
    first = lengths.cumsum(0) - lengths
    return first[clip, None] + steps.clamp(min=0).minimum(lengths[clip, None] - 1), counts


class TemporalBlocks(nn.Module):
    """A block is a convolution over 5 steps, BatchNorm, ReLU and a max-pool of 2. Linear, BatchNorm, `last` follow."""

    def __init__(self, inputs: int, width: int, blocks: int, last: type[nn.Module] = nn.ReLU) -> None:
        super().__init__()
        widths = [inputs, *[width] * blocks]
        self.convolutions = nn.ModuleList(_dense(_KERNEL * size, width) for size in widths[:-1])
        self.output = _dense(widths[-1], width, last)

    def output_lengths(self, lengths: Tensor) -> Tensor:
        return -(-lengths // 2 ** len(self.convolutions))

    def forward(self, x: Tensor, lengths: Tensor, clip_weights: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """x: (steps of all clips, inputs). Returns the same form, with each length halved, rounding up, a block."""
        for convolution in self.convolutions:
            weigh_rows(convolution, clip_weights, lengths)
            x = convolution(_gather(x, _windows(lengths, _KERNEL, 1, _KERNEL // 2)[0]).flatten(1))
            pairs, lengths = _windows(lengths, 2, 2, 0)
            x = _gather(x, pairs).max(1).values
        weigh_rows(self.output, clip_weights, lengths)
        return self.output(x), lengths


def _gather(x: Tensor, rows: Tensor) -> Tensor:
    return x.index_select(0, rows.flatten()).unflatten(0, rows.shape)


def _dense(inputs: int, outputs: int, activation: type[nn.Module] = nn.ReLU) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, outputs, bias=False), WeightedBatchNorm(outputs), activation())
