"""Generates sign corpora of a given size for the benchmarks."""

import csv
import random
import shutil
from pathlib import Path

import numpy as np
from PIL import Image

from fairseq_divslt.corpora.sign.prepare import PrepareOptions, prepare_corpus

REFERENCES = 6
_WORDS = [f"word{number}" for number in range(2450)]  # as many as the paper's German model has pieces
_WEIGHTS = np.cumsum([1 / rank for rank in range(1, len(_WORDS) + 1)]).tolist()


def paraphrases(draw: random.Random, count: int) -> list[str]:
    """Return `count` sentences that share most of their words. They have about 14, as PHOENIX's do."""
    first = draw.choices(_WORDS, cum_weights=_WEIGHTS, k=draw.randint(8, 22))
    varied = [[w if draw.random() < 0.7 else draw.choice(_WORDS) for w in first] for _ in range(count)]
    return [" ".join(words[: len(words) - draw.randint(0, 2)]) for words in varied]


def write_table(path: Path, clips: list[str]) -> Path:
    """Write a table that gives each of `clips` six references, and return its path."""
    draw = random.Random(path.name)
    with path.open("w", newline="") as stream:
        rows = (
            (f"{path.stem}{n}", clip, text) for n, clip in enumerate(clips) for text in paraphrases(draw, REFERENCES)
        )
        csv.writer(stream).writerows([("id", "clip", "text"), *rows])
    return path


def video_corpus(folder: Path, clips: int, frames: int) -> Path:
    """Prepare a corpus of PNG frames of PHOENIX's size. Smooth shapes under noise compress about as its frames do."""
    noise = np.random.default_rng(0)
    for clip in range(clips):
        (folder / f"clip{clip}").mkdir()
        shapes = np.asarray(Image.fromarray(noise.integers(0, 250, (9, 7, 3), np.uint8)).resize((210, 260)))
        for frame in range(frames):
            pixels = np.roll(shapes, frame, 1).clip(max=250) + noise.integers(0, 3, (260, 210, 1), np.uint8)
            Image.fromarray(pixels).save(folder / f"clip{clip}/{frame:04}.png", compress_level=3)
    names = [f"clip{clip}" for clip in range(clips)]
    held = [shutil.copytree(folder / names[0], folder / "held-out").name]
    tables = {"train": write_table(folder / "train.csv", names), "valid": write_table(folder / "valid.csv", held)}
    prepare_corpus(tables, PrepareOptions("table", "en", "video"), folder / "data")
    return folder / "data"
