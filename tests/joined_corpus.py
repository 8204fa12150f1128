"""A tiny corpus whose clips have two inputs: random features or video, and random poses of the same lengths."""

import csv
import json

import numpy as np
from pose_corpus import PARTS, POINTS
from tiny import sign_corpus

from fairseq_divslt.corpora.sign.caches import join_corpora
from fairseq_divslt.corpora.sign.corpus import Corpus
from fairseq_divslt.corpora.sign.prepare import PrepareOptions, prepare_corpus


def poses_for(data, folder, frames=lambda clip: clip.length):
    """A corpus with `frames(clip)` random poses for each clip of `data`, in reverse order; 0 leaves a clip out."""
    noise, corpus, files = np.random.default_rng(0), Corpus(data), {}
    folder.mkdir()
    (folder / "skeleton.json").write_text(json.dumps({"depth": False, "parts": PARTS}))
    for split in corpus.splits:
        rows = [("id", "clip", "text")]
        for number, clip in enumerate(reversed(corpus.clips(split))):
            if frames(clip):
                np.save(folder / f"{split}{number}.npy", noise.normal(100, 20, (frames(clip), POINTS, 2)))
                rows.append((clip.id, f"{split}{number}.npy", "unread"))
        files[split] = folder / f"{split}.csv"
        with files[split].open("w", newline="") as stream:
            csv.writer(stream).writerows(rows)
    options = PrepareOptions("table", "en", "pose", skeleton=str(folder / "skeleton.json"))
    prepare_corpus(files, options, folder / "data")
    return folder / "data"


def joined_corpus(folder, kind="features"):
    data = sign_corpus(folder / kind, kind)
    join_corpora(Corpus(data), Corpus(poses_for(data, folder / "poses")), folder / "both")
    return folder / "both"
