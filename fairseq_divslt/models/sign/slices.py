"""Trains a CNN on many frames in bounded memory: only one slice's activations are alive at a time."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from fairseq_divslt.models.sign.batch_norm import WeightedBatchNorm


def in_slices(
    network: Callable[[Tensor], Tensor], norms: Sequence[WeightedBatchNorm], frames: Tensor, most: int
) -> Tensor:
    """`network(frames)`, where a slice of at `most` so many frames is normalised by its own batch statistics.

    Slices are interleaved, so each is a sample of every clip. The backward pass recomputes all but the last. The
    running statistics move once, towards the mean of the slices'.
    """
    count, weights = math.ceil(len(frames) / most), norms[0].weights
    done = 0

    def run(index: int, part: Tensor) -> Tensor:
        for norm in norms:
            norm.weights = None if weights is None else weights[index::count]
            norm.turn = (index + 1 if index == done else 0), count
        return network(part)

    outputs = []
    for index in range(count):
        step = partial(run, index, frames[index::count])
        outputs.append(step() if index + 1 == count else checkpoint(step, use_reentrant=False))
        done += 1
    places = torch.cat([torch.arange(index, len(frames), count) for index in range(count)])
    return torch.cat(outputs)[places.argsort().to(frames.device)]
