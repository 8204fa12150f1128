"""Batch normalisation whose statistics can count a row several times."""

import torch
from torch import Tensor
from torch.nn.modules.batchnorm import _BatchNorm


class WeightedBatchNorm(_BatchNorm):
    """Normalises (rows, channels, ...).

    A clip that is encoded once for k references must weigh as k copies would, or the `grouped` and `pairs`
    strategies give different gradients wherever clips have unequally many references.
    """

    weights: Tensor | None = None  # (rows); set by `weigh_rows` for the next forward pass

    def _check_input_dim(self, x: Tensor) -> None:
        """Any number of dimensions will do."""

    def forward(self, x: Tensor) -> Tensor:
        weights, self.weights = self.weights, None
        if not self.training or (weights is None and x.numel() > self.num_features):
            return super().forward(x)
        share = x.new_ones(len(x), dtype=torch.float32) if weights is None else weights.float()
        share = share / share.sum()
        values = x.float().reshape(len(x), self.num_features, -1)
        mean = (share[:, None] * values.mean(2)).sum(0)
        centred = values - mean[:, None]
        variance = (share[:, None] * centred.square().mean(2)).sum(0)
        with torch.no_grad():
            assert self.running_mean is not None and self.running_var is not None and self.momentum is not None
            self.running_mean.lerp_(mean.to(self.running_mean), self.momentum)
            self.running_var.lerp_(variance.to(self.running_var), self.momentum)
        scale = self.weight * torch.rsqrt(variance + self.eps)
        return (centred * scale[:, None] + self.bias[:, None]).reshape(x.shape).to(x.dtype)


def weigh_rows(module: torch.nn.Module, clip_weights: Tensor | None, lengths: Tensor) -> None:
    """Give each of a clip's `lengths` rows the clip's weight, in every batch norm of `module`."""
    if clip_weights is not None:
        weights = clip_weights.repeat_interleave(lengths)
        for norm in module.modules():
            if isinstance(norm, WeightedBatchNorm):
                norm.weights = weights
