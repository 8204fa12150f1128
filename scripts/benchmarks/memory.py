"""Measures the peak memory of fairseq-train, as it trains divslt_base on two clips with the paper's optimiser."""

import argparse
from pathlib import Path
from typing import Any

from benchmarks.clips import video_corpus
from benchmarks.harness import measure_command, sized


def run(args: argparse.Namespace, folder: Path) -> dict[str, Any]:
    """Train in a process of its own, and report the most memory that it held."""
    frames, updates = sized(args, full=(300, 2), quick=(100, 1), smoke=(4, 1))  # momentum is there from the second on
    architecture = "divslt_tiny" if args.smoke else "divslt_base --pretrained-cnn none"
    command = (
        f"fairseq-train {video_corpus(folder, 2, frames)} --user-dir fairseq_divslt --task diverse_sign_translation "
        f"--arch {architecture} --criterion multi_ref_cross_entropy --optimizer sgd --momentum 0.9 "
        f"--lr 0.03 --batch-size 2 --max-update {updates} --num-workers 0 --disable-validation --no-save --cpu"
    )
    return {"frames a clip": frames, "peak GB": measure_command(command, folder, forked=args.smoke)[1]}
