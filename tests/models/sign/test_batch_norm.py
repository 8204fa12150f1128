"""Batch statistics that span workers, against one process that sees all their frames."""

from concurrent.futures import ThreadPoolExecutor

import torch
from norm_workers import train_once
from support import ROOT


def test_two_workers_with_unequal_batches_normalise_as_one_would(tmp_path, run):
    torch.manual_seed(1)
    batch = torch.randint(256, (11, 16, 16, 3), dtype=torch.uint8), torch.randint(1, 4, (11,)), torch.randn(11, 4)
    # Nine frames make three slices, so the other worker's two frames make three as well, of which one is empty.
    shares = [[tensor[:9] for tensor in batch], [tensor[9:] for tensor in batch]]
    for rank, share in enumerate(shares):
        torch.save(share, tmp_path / f"share{rank}.pt")
    assert run.warm_path  # started once, before both threads ask for it
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda rank: run(f"{ROOT}/tests/norm_workers.py {rank}", tmp_path), (0, 1)))
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in (0, 1))
    output, gradient, variance = train_once(*batch, slice_frames=4, synchronised=False)
    torch.testing.assert_close(torch.cat([first[0], second[0]]), output, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(first[1] + second[1], gradient, atol=1e-3, rtol=1e-3)
    torch.testing.assert_close([first[2], second[2]], [variance] * 2, atol=1e-4, rtol=1e-4)
