"""Averages the weights of checkpoints, holding one of them in memory at a time."""

from collections import OrderedDict
from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor

from fairseq_divslt.errors import UserError
from fairseq_divslt.export.sources import mismatch

# Two runs from different random starts put the same skills in different units. Their matrices do not correlate, and
# their mean translates nothing. Pretrained parts correlate in any case, so a share of the matrices decides.
_LEAST_CORRELATION = 0.15
_MOST_UNRELATED = 0.25


class WeightAverage:
    """The running mean of several checkpoints' weights. Counters, such as BatchNorm's, keep their last value."""

    def __init__(self) -> None:
        self._paths: list[Path] = []
        self._sums: dict[str, Tensor] = {}
        self._types: dict[str, torch.dtype] = {}

    def add(self, path: Path, weights: Mapping[str, Tensor]) -> None:
        """Take in the `weights` of the checkpoint at `path`, unless they do not belong with the earlier ones."""
        # Old checkpoints hold `_float_tensor`, an uninitialised placeholder.
        weights = {name: tensor for name, tensor in weights.items() if not name.endswith("._float_tensor")}
        if spoiled := next((name for name, tensor in weights.items() if tensor.isnan().any()), None):
            raise UserError(f"{path}: {spoiled} holds NaN, so training had diverged. Leave this checkpoint out.")
        if self._paths:
            self._check_belongs(path, weights)
        for name, tensor in weights.items():
            self._types[name] = torch.promote_types(self._types.get(name, tensor.dtype), tensor.dtype)
            self._sums[name] = tensor.double() + self._sums.get(name, 0) if tensor.is_floating_point() else tensor
        self._paths.append(path)

    def mean(self) -> "OrderedDict[str, Tensor]":
        """Return the mean in the checkpoints' precision. Equal matrices, such as tied embeddings, share memory."""
        means: OrderedDict[str, Tensor] = OrderedDict()
        for name, total in self._sums.items():
            mean = (total / len(self._paths)).to(self._types[name]) if total.is_floating_point() else total
            alike = (other for other in means.values() if mean.dim() > 1 and other.dtype == mean.dtype)
            means[name] = next((other for other in alike if torch.equal(other, mean)), mean)
        return means

    def _check_belongs(self, path: Path, weights: Mapping[str, Tensor]) -> None:
        first = self._paths[0]
        if unshared := sorted(weights.keys() ^ self._sums.keys()):
            raise mismatch(first, path, f"only one of them has {unshared[0]}")
        for name, tensor in weights.items():
            if tensor.shape != self._sums[name].shape:
                raise mismatch(first, path, f"they differ in the size of {name}")
        matrices = [name for name, tensor in weights.items() if tensor.is_floating_point() and tensor.dim() > 1]
        unrelated = sum(_correlation(self._sums[name], weights[name]) < _LEAST_CORRELATION for name in matrices)
        if unrelated > _MOST_UNRELATED * len(matrices):
            raise mismatch(
                first,
                path,
                f"{unrelated} of their {len(matrices)} weight matrices are unrelated, as after two random starts, "
                "so their mean would be noise",
            )


def _correlation(one: Tensor, other: Tensor) -> float:
    """Return Pearson's correlation of two tensors' elements. It is NaN, which is below no bound, if one is constant."""
    return float(torch.corrcoef(torch.stack([one.flatten().float(), other.flatten().float()]))[0, 1])
