"""Batch normalisation whose statistics can count a row several times."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.modules.batchnorm import _BatchNorm


class WeightedBatchNorm(_BatchNorm):
    """Normalises (rows, channels, ...).

    A clip that is encoded once for k references must weigh as k copies would, or the `grouped` and `pairs`
    strategies give different gradients wherever clips have unequally many references.
    """

    # Both hold for the next forward pass only.
    weights: Tensor | None = None  # (rows); set by `weigh_rows`
    turn = (1, 1)  # this is slice i of a batch's n, or with i = 0 a slice that is being recomputed

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "WeightedBatchNorm":
        """The running statistics stay in float32, as 16 bits would round their small steps away."""
        kept = {name: self.get_buffer(name) for name in ("running_mean", "running_var")}
        super()._apply(fn, recurse)
        for name, buffer in kept.items():
            if (moved := self.get_buffer(name)).element_size() == 2:
                setattr(self, name, buffer.to(moved.device))
        return self

    def forward(self, x: Tensor) -> Tensor:
        assert self.running_mean is not None and self.running_var is not None and self.momentum is not None
        weights, (index, count), self.weights, self.turn = self.weights, self.turn, None, (1, 1)
        # After all n slices, each has the share momentum / n of the running statistics.
        momentum = self.momentum / (count * (1 - self.momentum) + index * self.momentum) if index else 0.0
        scale, shift = self.weight.to(self.running_mean.dtype), self.bias.to(self.running_mean.dtype)
        if not self.training or (weights is None and x.numel() > self.num_features):
            running = self.running_mean, self.running_var
            return functional.batch_norm(x, *running, scale, shift, self.training, momentum, self.eps)
        share = x.new_ones(len(x), dtype=scale.dtype) if weights is None else weights.to(scale.dtype)
        share, places, shape = share / share.sum(), tuple(range(2, x.dim())), (-1, *[1] * (x.dim() - 2))

        def average(values: Tensor) -> Tensor:
            return (share[:, None] * (values.mean(places, dtype=scale.dtype) if places else values)).sum(0)

        mean = average(x)
        centred = x - mean.view(shape)
        variance = average(centred.square())
        with torch.no_grad():
            self.running_mean.data.lerp_(mean, momentum)
            self.running_var.data.lerp_(variance, momentum)
        return torch.addcmul(shift.view(shape), centred, (scale * torch.rsqrt(variance + self.eps)).view(shape)).to(
            x.dtype
        )


def weigh_rows(module: torch.nn.Module, clip_weights: Tensor | None, lengths: Tensor) -> None:
    """Give each of a clip's `lengths` rows the clip's weight, in every batch norm of `module`."""
    if clip_weights is not None:
        weights = clip_weights.repeat_interleave(lengths)
        for norm in module.modules():
            if isinstance(norm, WeightedBatchNorm):
                norm.weights = weights


def average_running_statistics(module: torch.nn.Module) -> None:
    """Over all workers, each of which must call this."""
    for norm in module.modules():
        if isinstance(norm, WeightedBatchNorm):
            for statistic in (norm.get_buffer("running_mean"), norm.get_buffer("running_var")):
                torch.distributed.all_reduce(statistic)
                statistic /= torch.distributed.get_world_size()
