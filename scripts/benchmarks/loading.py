"""One worker's frames a second. Every file is in the system's cache, so the disk plays no part."""

import argparse
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from benchmarks.clips import video_corpus
from benchmarks.harness import in_turn
from fairseq_divslt.corpora.sign.caches import write_cache
from fairseq_divslt.corpora.sign.corpus import Corpus
from fairseq_divslt.corpora.sign.dataset import InputLimits, SignDataset, Training

_BASELINE = "Pillow, opening each PNG and no more"


def run(args: argparse.Namespace, folder: Path) -> dict[str, Any]:
    torch.set_num_threads(1)  # as in a worker
    clips, frames = (8, 60) if args.quick else (16, 116)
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
        "frames a second": {name: clips * frames / own for name, own in seconds.items()},
        "agree": all(map(torch.equal, found["ours cached, augmented"], found["ours from PNG, resized and augmented"])),
        "speedup": seconds[_BASELINE] / seconds["ours cached, augmented"],
    }
