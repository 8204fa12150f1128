"""`divslt cache poses`: a copy of a prepared video corpus in which each clip is the poses that MediaPipe finds."""

import hashlib
import logging
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import replace
from pathlib import Path

from fairseq_divslt.corpora.sign.caches import Progress, video_splits
from fairseq_divslt.corpora.sign.clips import ClipError, changed_length, is_cached, read_pictures, reading
from fairseq_divslt.corpora.sign.corpus import Clip, Corpus, write_corpus
from fairseq_divslt.corpora.sign.corpus_spec import Extractor
from fairseq_divslt.errors import UserError, raise_problems
from fairseq_divslt.media.poses.estimator import PoseEstimator
from fairseq_divslt.media.poses.layouts import MEDIAPIPE
from fairseq_divslt.media.poses.pose_files import open_pose_file, write_pose_file
from fairseq_divslt.storage.outputs import claim, hidden_folder

logger = logging.getLogger(__name__)

_RATE_OF_FOLDERS = 25  # a .pose file must state a frame rate, and a folder of images has none
_HANDS = MEDIAPIPE.indices("left_hand") + MEDIAPIPE.indices("right_hand")


def write_pose_cache(corpus: Corpus, out: Path, workers: int | None = None, skip_bad_clips: bool = False) -> None:
    """Estimate the poses of all clips, `workers` at a time, and write them to `out` as a corpus.

    Finished clips wait in a hidden folder until all are done, so that a run that was killed goes on where it stopped.
    Clips without a signer are kept, so that a test set stays whole, unless `skip_bad_clips` says otherwise.
    """
    splits = video_splits(corpus, out)
    clips = [clip for members in splits.values() for clip in members]
    if is_cached(clips[0]):
        raise UserError(f"{corpus.folder} holds frames squeezed into squares. Give the corpus that they came from.")
    workers = min(workers or _usable_cores(), len(clips))
    estimator = PoseEstimator()
    waiting = hidden_folder(out, "poses")
    with claim(out):
        waiting.mkdir(exist_ok=True)
        files = {id(clip): waiting / _file_name(clip, estimator.version) for clip in clips}
        pending = {file: clip for clip in clips if not (file := files[id(clip)]).exists()}
        if done := len(set(files.values())) - len(pending):
            logger.info("going on from an earlier run, which finished %d clips", done)
        _estimate_all(pending, estimator, workers)
        for split, members in splits.items():
            with_signer = _report(split, members, [files[id(clip)] for clip in members])
            if not with_signer and (split == "train" or skip_bad_clips):
                raise UserError(f"no signer is found in any clip of {split}. Are head and shoulders in the picture?")
            if skip_bad_clips and len(with_signer) < len(members):
                logger.warning("%s: %d of %d clips are left out", split, len(members) - len(with_signer), len(members))
                splits[split] = with_signer
        spec = replace(
            corpus.spec,
            input="pose",
            feature_size=len(MEDIAPIPE) * MEDIAPIPE.values_per_point,
            skeleton=MEDIAPIPE,
            extractor=Extractor("mediapipe", version=estimator.version),
        )
        write_corpus(out, spec, splits, contents=lambda clip: files[id(clip)])
        for file in [*waiting.glob("*.pose"), *waiting.glob("*.partial"), waiting / ".lock"]:
            file.unlink(missing_ok=True)
        waiting.rmdir()


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _file_name(clip: Clip, version: str) -> str:
    """Name a clip's poses after all that they depend on, so that those of a video that has changed are not reused."""
    with reading(clip) as path:
        files = sorted(path.iterdir()) if path.is_dir() else [path]
        states = [(status.st_size, status.st_mtime_ns) for status in map(Path.stat, files)]
    identity = (str(path.resolve()), states, clip.start, clip.end, clip.rate, version)
    return f"{hashlib.sha256(repr(identity).encode()).hexdigest()[:32]}.pose"


def _estimate_all(clips: dict[Path, Clip], estimator: PoseEstimator, workers: int) -> None:
    """Write each clip's poses to its file. MediaPipe computes outside Python's lock, so threads use all cores."""

    def estimate(file: Path, clip: Clip) -> int:
        with reading(clip):
            found = estimator(read_pictures(clip))
            if len(found.points) != clip.length:
                raise changed_length(clip, len(found.points))
        partial = file.with_suffix(".partial")
        rate = clip.rate or _RATE_OF_FOLDERS
        write_pose_file(partial, MEDIAPIPE, found.points, found.confidence, rate, found.picture_size)
        partial.replace(file)
        return clip.length

    progress, problems = Progress(sum(clip.length for clip in clips.values())), []
    pool = ThreadPoolExecutor(workers)
    try:
        for future in as_completed([pool.submit(estimate, *item) for item in clips.items()]):
            try:
                progress.advance(future.result())
            except ClipError as error:
                problems.append(str(error))
    finally:
        pool.shutdown(cancel_futures=True)
    raise_problems(problems)


def _report(split: str, clips: Sequence[Clip], files: Sequence[Path]) -> list[Clip]:
    """Name each clip in which no signer or no hand was found. Return the clips that have a signer."""
    with_signer, without_hands, frames_with_hands = [], 0, 0
    for clip, file in zip(clips, files, strict=True):
        with open_pose_file(file) as poses:
            seen = poses.read(0, poses.frames)[1][:, 0] > 0
        frames_with_hands += int(seen[:, _HANDS].any(axis=1).sum())
        if seen.any():
            with_signer.append(clip)
            without_hands += not seen[:, _HANDS].any()
        if not seen[:, _HANDS].any():
            logger.warning("%s: no %s is found in %s", clip.origin, "hand" if seen.any() else "signer", clip.id)
    share = 100 * frames_with_hands / sum(clip.length for clip in clips)
    logger.info(
        "%s: %d clips, of which %d show no signer and %d no hand; %.0f%% of frames show a hand",
        *(split, len(clips), len(clips) - len(with_signer), without_hands, share),
    )
    return with_signer
