"""Trains a CNN on many frames in bounded memory: only one slice's activations are alive at a time."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from fairseq_divslt.models.sign.batch_norm import NormSettings


def in_slices(
    network: Callable[[Tensor, NormSettings], Tensor], frames: Tensor, settings: NormSettings, most: int
) -> Tensor:
    """Run `network` on slices of at most `most` frames, each normalised by its own batch statistics.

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
