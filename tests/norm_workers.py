"""One training pass of a small CNN, and a script that makes it as one of two workers."""

import sys
from datetime import timedelta
from pathlib import Path

import torch

from fairseq_divslt.models.sign.batch_norm import NormSettings
from fairseq_divslt.models.sign.front_ends import SmallCnn


def train_once(frames, weights, aim, slice_frames, synchronised):
    torch.manual_seed(0)
    cnn = SmallCnn(4)
    cnn.slice_frames = slice_frames
    output = cnn(frames, NormSettings(weights, synchronised))
    (output * aim).sum().backward()
    return output.detach(), torch.cat([p.grad.flatten() for p in cnn.parameters()]), cnn.layers[4].running_var


if __name__ == "__main__":
    rank, wait = int(sys.argv[1]), timedelta(minutes=5)
    torch.distributed.init_process_group("gloo", f"file://{Path.cwd()}/rendezvous", wait, rank=rank, world_size=2)
    torch.save(train_once(*torch.load(f"share{rank}.pt"), slice_frames=3, synchronised=True), f"{rank}.pt")
