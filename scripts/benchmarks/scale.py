"""Times the commands on a generated corpus of PHOENIX14T-Div's size, and on one ten times as large."""

import argparse
import random
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.clips import REFERENCES, paraphrases, write_table
from benchmarks.harness import measure_command, sized

_CLIPS = {"train": 7096, "valid": 519, "test": 642}


def run(args: argparse.Namespace, folder: Path) -> dict[str, Any]:
    """Measure both sizes, and report how each figure grows."""
    factor = sized(args, full=1, quick=0.1, smoke=0.002)
    small, large = (_measure(folder / str(times), times * factor, args.smoke) for times in (1, 10))
    return {"usual size": small, "ten times": large, "ratios": {key: large[key] / small[key] for key in small}}


def _measure(folder: Path, factor: float, is_smoke: bool) -> dict[str, float]:
    """The clips are features of 116 frames. Those of a split are links to one file, which each is read from anew."""
    folder.mkdir()
    for split, count in _CLIPS.items():
        np.save(folder / f"{split}.npy", np.random.default_rng(0).normal(size=(116, 512)).astype(np.float32))
        names = [f"{split}{number}.npy" for number in range(int(count * factor))]
        for name in names:
            (folder / name).symlink_to(f"{split}.npy")
        write_table(folder / f"{split}.csv", names)
    draw = random.Random(0)
    texts = [paraphrases(draw, 3 + REFERENCES) for _ in range(int(_CLIPS["test"] * factor))]
    for number, lines in enumerate(zip(*texts, strict=True)):
        (folder / f"text{number}").write_text("\n".join(lines) + "\n")

    tables, files = " ".join(f"--{s} {s}.csv" for s in _CLIPS), [f"text{number}" for number in range(3 + REFERENCES)]
    prepare = f"divslt prepare table {tables} --lang de --input features --out data"
    score = f"divslt score --hyp {' '.join(files[:3])} --ref {' '.join(files[3:])} --lang de"
    train = (
        "fairseq-train data --user-dir fairseq_divslt --task diverse_sign_translation --cpu "
        "--criterion multi_ref_cross_entropy --optimizer sgd --momentum 0.9 --lr 0.03 --batch-size 2 --max-update 3 "
        f"--num-workers 0 --disable-validation --no-save --arch {'divslt_tiny' if is_smoke else 'divslt_base'}"
    )
    return {
        "seconds to prepare": measure_command(prepare, folder, is_smoke)[0],
        "seconds to score": measure_command(score, folder, is_smoke)[0],
        "peak GB in training": measure_command(train, folder, is_smoke)[1],
    }
