"""Batch normalisation whose statistics can count a row several times, and can span the workers of a training run.

A row is one frame or step of a clip. Rows of all clips are laid end to end, so that padding enters no statistic.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.modules.batchnorm import _BatchNorm
from torch.utils.checkpoint import checkpoint


@dataclass(frozen=True)
class NormSettings:
    """Says how one training pass gathers its batch statistics. The defaults give torch's own BatchNorm."""

    weights: Tensor | None = None  # how many times each row counts
    synchronised: bool = False  # whether the rows of all workers count
    slice_number: int = 1  # from 1, where a batch goes through in slices; 0 for a slice that is being recomputed
    slice_count: int = 1

    def for_rows(self, lengths: Tensor) -> "NormSettings":
        """Turn weights of clips into weights of their rows, of which each clip has `lengths`."""
        return self if self.weights is None else replace(self, weights=self.weights.repeat_interleave(lengths))


PLAIN_NORM = NormSettings()


class _SumOverWorkers(torch.autograd.Function):
    """Sums a tensor over all workers. Every worker's loss depends on the sum, so its gradient is summed too."""

    @staticmethod
    def forward(ctx: Any, values: Tensor) -> Tensor:
        total = values.clone(memory_format=torch.contiguous_format)
        torch.distributed.all_reduce(total)
        return total

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return _SumOverWorkers.apply(gradient)


class WeightedBatchNorm(_BatchNorm):
    """Normalises (rows, channels, ...) as its `NormSettings` say.

    A clip that is encoded once for k references must weigh as k copies would, or the `grouped` and `pairs`
    strategies give different gradients wherever clips have unequally many references.
    """

    running_mean: Tensor
    running_var: Tensor
    momentum: float

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "WeightedBatchNorm":
        """Keep the running statistics in float32, as 16 bits would round their small steps away."""
        kept = {name: self.get_buffer(name) for name in ("running_mean", "running_var")}
        super()._apply(fn, recurse)
        for name, buffer in kept.items():
            if (moved := self.get_buffer(name)).element_size() == 2:
                setattr(self, name, buffer.to(moved.device))
        return self

    def forward(self, x: Tensor, settings: NormSettings = PLAIN_NORM) -> Tensor:
        """Normalise `x` by the batch's statistics in training, and by the running ones otherwise."""
        number, count = settings.slice_number, settings.slice_count
        # After all n slices, each has the share momentum / n of the running statistics.
        momentum = self.momentum / (count * (1 - self.momentum) + number * self.momentum) if number else 0.0
        scale, shift = self.weight.to(self.running_mean.dtype), self.bias.to(self.running_mean.dtype)
        torch_can = settings.weights is None and not settings.synchronised and x.numel() > self.num_features
        if torch_can or not self.training:
            running = self.running_mean, self.running_var
            return functional.batch_norm(x, *running, scale, shift, self.training, momentum, self.eps)

        weights = x.new_ones(len(x), dtype=scale.dtype) if settings.weights is None else settings.weights.to(scale)
        places, shape = tuple(range(2, x.dim())), (-1, *[1] * (x.dim() - 2))

        def average(values: Tensor) -> Tensor:
            by_row = values.mean(places, dtype=scale.dtype) if places else values
            sums = torch.cat([(weights[:, None] * by_row).sum(0), weights.sum()[None]])
            if settings.synchronised:
                sums = _SumOverWorkers.apply(sums)
            return sums[:-1] / sums[-1]

        mean = average(x)
        centred = x - mean.view(shape)
        variance = average(centred.square())
        with torch.no_grad():
            self.running_mean.data.lerp_(mean, momentum)
            self.running_var.data.lerp_(variance, momentum)
        gain = scale * torch.rsqrt(variance + self.eps)
        return torch.addcmul(shift.view(shape), centred, gain.view(shape)).to(x.dtype)


class NormSequential(nn.Sequential):
    """Runs its layers in order, and hands the `NormSettings` to the batch norms among them."""

    def forward(self, x: Tensor, settings: NormSettings = PLAIN_NORM) -> Tensor:
        for layer in self:
            x = layer(x, settings) if isinstance(layer, WeightedBatchNorm) else layer(x)
        return x


def average_running_statistics(module: nn.Module) -> None:
    """Give every batch norm of `module` the mean of all workers' running statistics. Each worker must call this."""
    for norm in module.modules():
        if isinstance(norm, WeightedBatchNorm):
            for statistic in (norm.running_mean, norm.running_var):
                torch.distributed.all_reduce(statistic)
                statistic /= torch.distributed.get_world_size()


def in_slices(
    network: Callable[[Tensor, NormSettings], Tensor], frames: Tensor, settings: NormSettings, most: int
) -> Tensor:
    """Run `network` on slices of at most `most` frames, each with its own batch statistics, in bounded memory.

    Slices are interleaved, so each is a sample of every clip. The backward pass recomputes all but the last. The
    running statistics move once, towards the mean of the slices'.
    """
    count, done = math.ceil(len(frames) / most), 0
    if settings.synchronised:  # workers exchange statistics in each slice, so all need equally many
        highest = torch.tensor(count, device=frames.device)
        torch.distributed.all_reduce(highest, torch.distributed.ReduceOp.MAX)
        count = int(highest)

    def run(index: int) -> Tensor:
        weights = None if settings.weights is None else settings.weights[index::count]
        number = index + 1 if index == done else 0
        return network(frames[index::count], replace(settings, weights=weights, slice_number=number, slice_count=count))

    outputs = []
    for index in range(count):
        outputs.append(run(index) if index + 1 == count else checkpoint(partial(run, index), use_reentrant=False))
        done += 1
    places = torch.cat([torch.arange(len(frames))[index::count] for index in range(count)])
    return torch.cat(outputs)[places.argsort().to(frames.device)]
