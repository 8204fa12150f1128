"""Makes a sign corpus from others.

`divslt cache` copies a video corpus with its decoded frames, a frozen encoder's features, or poses. `divslt join` gives
each clip two inputs, from a corpus of video or features and one of poses.
"""

import hashlib
import os
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import Protocol

import numpy as np

from fairseq_divslt.corpora.sign.augmentation import resized_side
from fairseq_divslt.corpora.sign.clips import ClipError, is_cached, leave_out, read_frames, read_pictures, reading
from fairseq_divslt.corpora.sign.corpus import (
    FORMAT,
    Clip,
    Corpus,
    CorpusSpec,
    Extractor,
    Splits,
    all_clips,
    clip_paths,
    same_rate,
    write_corpus,
)
from fairseq_divslt.errors import UserError, logger, raise_problems
from fairseq_divslt.media.frames import USUAL_RATE
from fairseq_divslt.media.poses.estimator import HANDS, PoseEstimator
from fairseq_divslt.media.poses.layouts import MEDIAPIPE
from fairseq_divslt.media.poses.pose_files import open_pose_file, write_pose_file
from fairseq_divslt.storage.outputs import check_output_folder, claim, hidden_folder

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


def _video_splits(corpus: Corpus, out: Path) -> Splits:
    """Return the clips of a video corpus by split, having checked that its cache may be written to `out`."""
    if corpus.spec.input != "video":
        raise UserError(f"{corpus.folder} holds {corpus.spec.input}, and only video has frames to cache.")
    if out.resolve() == corpus.folder.resolve():
        raise UserError(f"{out} is the corpus itself. Name a new folder for the output.")
    splits = {split: corpus.clips(split) for split in corpus.splits}
    check_output_folder(out, FORMAT, clip_paths(splits))
    return splits


def write_cache(corpus: Corpus, frame_size: int, out: Path, encoder: FrameEncoder | None = None) -> None:
    """Store each clip's frames, resized for crops of `frame_size`, or what `encoder` makes of them."""
    splits, side = _video_splits(corpus, out), resized_side(frame_size)
    total = sum(clip.length for clip in all_clips(splits))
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


def write_pose_cache(corpus: Corpus, out: Path, workers: int | None = None, skip_bad_clips: bool = False) -> None:
    """Estimate the poses of all clips, `workers` at a time, and write them to `out` as a corpus.

    Finished clips wait in a hidden folder until all are done, so that a run that was killed goes on where it stopped.
    Clips without a signer are kept, so that a test set stays whole, unless `skip_bad_clips` says otherwise.
    """
    splits = _video_splits(corpus, out)
    clips = all_clips(splits)
    if is_cached(clips[0]):
        raise UserError(f"{corpus.folder} holds frames squeezed into squares. Give the corpus that they came from.")
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    estimator, waiting = PoseEstimator(), hidden_folder(out, "poses")
    with claim(out):
        waiting.mkdir(exist_ok=True)
        files = {id(clip): waiting / _file_name(clip, estimator.version) for clip in clips}
        pending = {file: clip for clip in clips if not (file := files[id(clip)]).exists()}
        if done := len(set(files.values())) - len(pending):
            logger.info("going on from an earlier run, which finished %d clips", done)
        _estimate_all(pending, estimator, workers or cores)
        for split, members in splits.items():
            with_signer = _report(split, members, [files[id(clip)] for clip in members])
            if not with_signer and (split == "train" or skip_bad_clips):
                raise UserError(f"no signer is found in any clip of {split}. Are head and shoulders in the picture?")
            if skip_bad_clips and len(with_signer) < len(members):
                logger.warning("%s: %d of %d clips are left out", split, len(members) - len(with_signer), len(members))
                splits[split] = with_signer
        size, extractor = len(MEDIAPIPE) * MEDIAPIPE.values_per_point, Extractor("mediapipe", version=estimator.version)
        spec = replace(corpus.spec, input="pose", feature_size=size, skeleton=MEDIAPIPE, extractor=extractor)
        write_corpus(out, spec, splits, contents=lambda clip: files[id(clip)])
        for file in [*waiting.glob("*.pose"), *waiting.glob("*.partial"), waiting / ".lock"]:
            file.unlink(missing_ok=True)
        waiting.rmdir()


def _file_name(clip: Clip, version: str) -> str:
    """Name a clip's poses after all that they depend on, so that those of a video that has changed are not reused."""
    with reading(clip) as path:
        files = sorted(path.iterdir()) if path.is_dir() else [path]
        states = [(status.st_size, status.st_mtime_ns) for status in map(Path.stat, files)]
    identity = (str(path.resolve()), states, clip.start, clip.end, clip.rate, version + clip.crop)
    return f"{hashlib.sha256(repr(identity).encode()).hexdigest()[:32]}.pose"


def _estimate_all(clips: dict[Path, Clip], estimator: PoseEstimator, workers: int) -> None:
    """Write each clip's poses to its file. MediaPipe computes outside Python's lock, so threads use all cores."""

    def estimate(file: Path, clip: Clip) -> int:
        try:
            found = estimator(read_pictures(clip))
        except ClipError as error:
            problems.append(str(error))
        else:
            partial, rate = file.with_suffix(".partial"), clip.rate or USUAL_RATE  # a .pose file must state a rate
            write_pose_file(partial, MEDIAPIPE, found.points, found.confidence, rate, found.picture_size)
            partial.replace(file)
        return clip.length

    problems: list[str] = []
    progress = Progress(sum(clip.length for clip in clips.values()))
    with ThreadPoolExecutor(workers) as pool:
        for length in pool.map(estimate, clips, clips.values()):  # which cancels the rest if it is interrupted
            progress.advance(length)
    raise_problems(problems)


def _report(split: str, clips: Sequence[Clip], files: Sequence[Path]) -> list[Clip]:
    """Name each clip in which no signer or no hand was found. Return the clips that have a signer."""
    with_signer, without_hands, frames_with_hands = [], 0, 0
    for clip, file in zip(clips, files, strict=True):
        with open_pose_file(file) as poses:
            seen = poses.read(0, poses.frames)[1][:, 0] > 0
        frames_with_hands += int(seen[:, HANDS].any(axis=1).sum())
        if seen.any():
            with_signer.append(clip)
        if not seen[:, HANDS].any():
            without_hands += bool(seen.any())
            logger.warning("%s: no %s is found in %s", clip.origin, "hand" if seen.any() else "signer", clip.id)
    share = 100 * frames_with_hands / sum(clip.length for clip in clips)
    logger.info(
        "%s: %d clips, of which %d show no signer and %d no hand; %.0f%% of frames show a hand",
        *(split, len(clips), len(clips) - len(with_signer), without_hands, share),
    )
    return with_signer


def join_corpora(one: Corpus, other: Corpus, out: Path, skip_bad_clips: bool = False) -> None:
    """Write a corpus to `out` in which each clip has both its inputs. Clips are matched by their split and id.

    The texts, the glosses and the vocabulary are those of the corpus of video or features. A clip that lacks an input,
    or whose inputs differ in length, is refused or, with `skip_bad_clips`, named and left out.
    """
    first, poses = (other, one) if one.spec.input == "pose" else (one, other)
    spec = _joined_spec(first, poses)
    check_output_folder(out, FORMAT)
    splits, faults = {}, []
    for split in dict.fromkeys([*first.splits, *poses.splits]):
        splits[split], found = _match(split, first, poses)
        faults += found
    leave_out(faults, skip_bad_clips, all(splits.values()))
    write_corpus(out, spec, splits, first.clip_root, (lambda clip: Path(clip.path)) if first.stores_its_clips else None)
    for split, clips in splits.items():
        logger.info("%s: %d clips, each with %s and poses", split, len(clips), spec.input)


def _joined_spec(first: Corpus, poses: Corpus) -> CorpusSpec:
    if first.spec.input not in ("video", "features") or poses.spec.input != "pose":
        raise UserError(
            f"{first.folder} holds {first.spec.input} and {poses.folder} holds {poses.spec.input}. "
            "Give one corpus of video or features, and one of poses, such as `divslt cache poses` makes."
        )
    if not poses.spec.skeleton:
        raise UserError(f"{poses.folder} does not name its points, since the first release made it. Prepare it again.")
    rates = first.spec.frame_rate, poses.spec.frame_rate
    if not same_rate(*rates):
        raise UserError(
            f"{first.folder} has {rates[0]:g} frames a second, and {poses.folder} has {rates[1]:g}. "
            "Prepare both with one --frame-rate."
        )
    texts = {name: getattr(first.spec, name) for name in ("lang", "normalised", "vocabulary")}
    return replace(first.spec, frame_rate=rates[0] or rates[1], poses=replace(poses.spec, **texts))


def _match(split: str, first: Corpus, poses: Corpus) -> tuple[list[Clip], list[str]]:
    """Return the clips of `split` that have two inputs of one length, and what is wrong with each of the others."""
    clips, pose_clips = (corpus.clips(split) if split in corpus.splits else [] for corpus in (first, poses))
    unmatched, kind = {clip.id: clip for clip in pose_clips}, first.spec.input
    joined, faults = [], []
    for clip in clips:
        partner = unmatched.pop(clip.id, None)
        if partner is None:
            faults.append(f"{clip.origin}: {clip.id} has no poses in the {split} split of {poses.folder}.")
        elif absent := [one.path for one in (clip, partner) if not Path(one.path).exists()]:
            faults.append(f"{clip.origin}: {absent[0]}, an input of {clip.id}, does not exist.")
        elif partner.length != clip.length:
            faults.append(f"{clip.origin}: {clip.id} has {clip.length} frames of {kind} and {partner.length} of poses.")
        else:
            joined.append(replace(clip, path=str(Path(clip.path).absolute()), poses=partner))
    for clip in unmatched.values():
        faults.append(f"{clip.origin}: {clip.id} has no {kind} in the {split} split of {first.folder}.")
    return joined, [f"{fault} Prepare both corpora from the same clips, at one --frame-rate." for fault in faults]
