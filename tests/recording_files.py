"""Writes what a lab's folder of recordings holds, and runs `divslt prepare` on it in this process."""

from pathlib import Path

import numpy as np
import pympi
from matplotlib.cbook import get_sample_data
from miniatures import write_video
from PIL import Image

from fairseq_divslt.cli import _parser
from fairseq_divslt.corpora.sign.corpus import Corpus


def divslt(line):
    """Run a command in this process, and let its UserError through."""
    args = _parser().parse_args(line.split())
    args.run(args)


def prepare(line, out="data"):
    """Run `divslt prepare` in the current folder, and return the clips by split."""
    divslt(f"prepare {line} --lang en --out {out}")
    corpus = Corpus(Path(out))
    return {split: corpus.clips(split) for split in corpus.splits}


def write_blank(path, frames=50):
    """A black video at 10 frames a second."""
    path.parent.mkdir(parents=True, exist_ok=True)
    write_video(path, [Image.new("RGB", (16, 16))] * frames, rate=10)


def write_person(path, frames=4, shift=0):
    """A video, at 10 frames a second, of matplotlib's sample portrait drifting sideways. MediaPipe finds her in it."""
    with get_sample_data("grace_hopper.jpg") as file:
        portrait = np.asarray(Image.open(file).resize((256, 300)))
    padded = np.pad(portrait, ((10, 10), (72, 72), (0, 0)))
    write_video(path, [Image.fromarray(np.roll(padded, shift + 2 * n, axis=1)) for n in range(frames)], rate=10)


def write_elan(path, tiers, videos=(), offset=None):
    """`tiers` has, by name, a participant and annotations of (start, end, text) in milliseconds."""
    document = pympi.Eaf()
    for name, (participant, annotations) in tiers.items():
        document.add_tier(name, part=participant)
        for annotation in annotations:
            document.add_annotation(name, *annotation)
    for video in videos:
        document.add_linked_file(f"file:///C:/Users/ana/{video}", f"./{video}", "video/mp4", offset)
    path.unlink(missing_ok=True)
    document.to_file(str(path))
    return document
