"""One training pass of a small CNN, in a module that a worker process can import."""

from datetime import timedelta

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


def worker(rank, folder, *batch):
    torch.distributed.init_process_group(
        "gloo", f"file://{folder}/rendezvous", timeout=timedelta(minutes=5), rank=rank, world_size=2
    )
    torch.save(train_once(*batch, slice_frames=3, synchronised=True), folder / f"{rank}.pt")
