"""Measures how many frames a second one loader worker gives. Files are in the system's cache, so no disk is timed."""

import argparse
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from benchmarks.clips import video_corpus
from benchmarks.harness import in_turn, sized
from fairseq_divslt.corpora.sign.augmentation import _warp
from fairseq_divslt.corpora.sign.caches import write_cache
from fairseq_divslt.corpora.sign.corpus import Corpus
from fairseq_divslt.corpora.sign.dataset import InputLimits, SignDataset, Training

_BASELINE = "Pillow, opening each PNG and no more"


def run(args: argparse.Namespace, folder: Path) -> dict[str, Any]:
    """Time loading from PNG files and from a cache, against only opening the files."""
    torch.set_num_threads(1)  # as in a worker
    clips, frames = sized(args, full=(16, 116), quick=(8, 60), smoke=(1, 4))
    plain = Corpus(video_corpus(folder, clips, frames))
    write_cache(plain, 224, folder / "cached")

    def open_each() -> None:
        for path in sorted(folder.glob("clip*/*.png")):
            with Image.open(path) as image:
                np.asarray(image)

    def load(corpus: Corpus, augment: bool) -> list[torch.Tensor]:
        data = SignDataset(
            corpus.clips("train"), corpus.spec, InputLimits(224, 300, 99), Training("grouped", augment, 1)
        )
        return [data[index].source for index in range(len(data))]

    cached = Corpus(folder / "cached")
    runs = {
        _BASELINE: open_each,
        "ours from PNG, resized and augmented": partial(load, plain, True),
        "ours cached, augmented": partial(load, cached, True),
        "ours cached, centre crops": partial(load, cached, False),
    }
    seconds, found = in_turn(runs, 3)
    return {
        "threads": 1,
        "frames warped a second": _warp_rates(frames),
        "frames a second": {name: clips * frames / taken for name, taken in seconds.items()},
        "agree": all(map(torch.equal, found["ours cached, augmented"], found["ours from PNG, resized and augmented"])),
        "speedup": seconds[_BASELINE] / seconds["ours cached, augmented"],
    }


def _warp_rates(frames: int) -> dict[str, float]:
    """Time our rotation and zoom of a clip against the plain way to write it, with `grid_sample`."""
    clip = np.random.default_rng(0).integers(0, 256, (frames, 256, 256, 3), np.uint8)
    turn, offset = np.array([[0.9, -0.3], [0.3, 0.9]]), np.array([50.0, -10.0])

    def with_grid_sample() -> torch.Tensor:
        centres = np.arange(224) + 0.5
        grid = torch.from_numpy((np.stack(np.meshgrid(centres, centres), -1) @ turn.T + offset) / 128 - 1).float()[None]
        warped = torch.empty(frames, 224, 224, 3, dtype=torch.uint8)
        for number, frame in enumerate(torch.from_numpy(clip)):  # one at a time is fastest
            sampled = torch.nn.functional.grid_sample(frame.permute(2, 0, 1)[None].float(), grid, align_corners=False)
            warped[number] = sampled[0].add_(0.5).byte().permute(1, 2, 0)
        return warped

    runs = {"embedding_bag": partial(_warp, clip, 224, turn, offset), "grid_sample": with_grid_sample}
    return {name: frames / seconds for name, seconds in in_turn(runs, 3)[0].items()}
