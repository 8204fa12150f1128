"""Copies of a prepared video corpus that load faster: its frames decoded and resized, or one array made of them."""

import logging
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from fairseq_divslt.corpora.sign.augmentation import resized_side
from fairseq_divslt.corpora.sign.clips import read_frames
from fairseq_divslt.corpora.sign.corpus import Clip, Corpus, write_corpus
from fairseq_divslt.errors import UserError

logger = logging.getLogger(__name__)


def write_cache(
    corpus: Corpus, frame_size: int, out: Path, features: tuple[Callable[[np.ndarray], np.ndarray], int] | None = None
) -> None:
    """`features` turns a clip's resized frames into vectors, of the width that it gives. One clip is held at a time."""
    if corpus.spec.input != "video":
        raise UserError(f"{corpus.folder} holds {corpus.spec.input}, and only video has frames to cache.")
    if out.resolve() == corpus.folder.resolve():
        raise UserError(f"{out} is the corpus itself. Name a new folder for the output.")
    splits, side = {split: corpus.clips(split) for split in corpus.splits}, resized_side(frame_size)
    total, done = sum(clip.length for clips in splits.values() for clip in clips), 0
    logger.info("%d frames will take %.1f GB", total, total * (2 * features[1] if features else 3 * side**2) / 1e9)

    def array(clip: Clip) -> np.ndarray:
        nonlocal done
        frames, done = read_frames(clip, range(clip.length), side), done + clip.length
        if 20 * done // total > 20 * (done - clip.length) // total:
            logger.info("%d of %d frames", done, total)
        return features[0](frames) if features else frames

    spec = replace(corpus.spec, input="features", feature_size=features[1]) if features else corpus.spec
    write_corpus(out, spec, splits, arrays=array)
