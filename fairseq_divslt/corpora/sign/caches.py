"""Copies of a prepared video corpus that load faster: its frames decoded and resized, or an encoder's features."""

import logging
import time
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import Protocol

import numpy as np

from fairseq_divslt.corpora.sign.augmentation import resized_side
from fairseq_divslt.corpora.sign.clips import read_frames
from fairseq_divslt.corpora.sign.corpus import FORMAT, Clip, Corpus, clip_paths, write_corpus
from fairseq_divslt.corpora.sign.corpus_spec import Extractor
from fairseq_divslt.errors import UserError
from fairseq_divslt.storage.outputs import check_output_folder

logger = logging.getLogger(__name__)

_PROGRESS_STEPS = 20
_LONGEST_SILENCE = 60  # seconds


class FrameEncoder(Protocol):
    """Turns each of a clip's resized frames into a vector of `width` numbers."""

    width: int
    extractor: Extractor

    def __call__(self, frames: np.ndarray) -> np.ndarray:
        """Return (frames, width) for 8-bit `frames` of (frames, side, side, 3)."""


class Progress:
    """Logs how many of `total` frames are done, in lines that suit a cluster's log file as well as a terminal."""

    def __init__(self, total: int) -> None:
        self._total, self._done = total, 0
        self._began = self._logged = time.monotonic()

    def advance(self, frames: int) -> None:
        """Count `frames` more as done."""
        self._done, now = self._done + frames, time.monotonic()
        step, step_before = (_PROGRESS_STEPS * done // self._total for done in (self._done, self._done - frames))
        if step > step_before or now - self._logged > _LONGEST_SILENCE:
            left = timedelta(seconds=round((now - self._began) * (self._total / self._done - 1)))
            logger.info("%d of %d frames; %s to go", self._done, self._total, left)
            self._logged = now


def video_splits(corpus: Corpus, out: Path) -> dict[str, list[Clip]]:
    """Return the clips of a video corpus by split, having checked that its cache may be written to `out`."""
    if corpus.spec.input != "video":
        raise UserError(f"{corpus.folder} holds {corpus.spec.input}, and only video has frames to cache.")
    if out.resolve() == corpus.folder.resolve():
        raise UserError(f"{out} is the corpus itself. Name a new folder for the output.")
    splits = {split: corpus.clips(split) for split in corpus.splits}
    check_output_folder(out, FORMAT, clip_paths(clip for clips in splits.values() for clip in clips))
    return splits


def write_cache(corpus: Corpus, frame_size: int, out: Path, encoder: FrameEncoder | None = None) -> None:
    """Store each clip's frames, resized for crops of `frame_size`, or what `encoder` makes of them."""
    splits, side = video_splits(corpus, out), resized_side(frame_size)
    total = sum(clip.length for clips in splits.values() for clip in clips)
    logger.info("%d frames will take %.1f GB", total, total * (2 * encoder.width if encoder else 3 * side**2) / 1e9)
    progress = Progress(total)

    def array(clip: Clip) -> np.ndarray:
        frames = read_frames(clip, range(clip.length), side)
        stored = encoder(frames) if encoder else frames
        progress.advance(clip.length)
        return stored

    spec = corpus.spec
    if encoder:
        spec = replace(spec, input="features", feature_size=encoder.width, extractor=encoder.extractor)
    write_corpus(out, spec, splits, contents=array)
