"""Reads a recording of any length frame by frame: a video, a folder of images, poses, keypoints or features."""

import math
from collections.abc import Iterable, Iterator
from itertools import starmap
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from fairseq_divslt.corpora.sign.clips import reading
from fairseq_divslt.corpora.sign.corpus import Clip, CorpusSpec
from fairseq_divslt.corpora.sign.new_clips import why_no_video
from fairseq_divslt.errors import UserError
from fairseq_divslt.media.arrays import map_array
from fairseq_divslt.media.frame_folders import IMAGE_SUFFIXES, ImageFile, numbered_files
from fairseq_divslt.media.frames import USUAL_RATE, RawFrame
from fairseq_divslt.media.poses.keypoint_files import check_unit, is_keypoint_file, load_keypoints, split_keypoints
from fairseq_divslt.media.poses.pose_files import is_pose_file, open_pose_file
from fairseq_divslt.media.poses.reading import SignerFollower
from fairseq_divslt.media.poses.skeleton import Skeleton
from fairseq_divslt.media.video import Video

_FRAMES_AT_ONCE = 512  # a mapped file is opened anew for each such part, so that what has been read leaves memory
_FRAMES_SAMPLED = 256


def file_frames(path: Path, spec: CorpusSpec, rate: float | None = None) -> Iterator[RawFrame]:
    """Yield the raw frames of the recording at `path`, for a model of the corpus `spec`.

    `rate` is the frames a second of a file that states none. By default it is the corpus's, or else 25. Keypoints in a
    pickle, JSON or text are loaded whole. Of all other forms, only a few frames are in memory at a time.
    """
    if spec.glosses:
        raise UserError(f"this model reads glosses, and not recordings such as {path}.")
    if rate is not None and not 0 < rate < math.inf:
        raise UserError(f"a frame rate must be above 0, not {rate:g}.")
    with reading(Clip(path.stem, [], str(path))):
        frames = _open(path, spec, rate or spec.frame_rate or USUAL_RATE)
        if (first := next(frames, None)) is None:
            raise ValueError("it has no frames")
        yield first
        yield from frames


def states_its_rate(path: Path) -> bool:
    """Tell whether the recording at `path` carries the times of its frames, as a video and a .pose file do."""
    return not path.is_dir() and not is_keypoint_file(path)


def _open(path: Path, spec: CorpusSpec, rate: float) -> Iterator[RawFrame]:
    if is_pose_file(str(path)):
        if spec.input != "pose":
            raise UserError(f"{path} holds poses, and the model reads {spec.describe_input()}.")
        with open_pose_file(path) as file:  # a model of format version 1 names no points, and takes all without depth
            skeleton = spec.skeleton or Skeleton(file.skeleton(with_edges=False).parts)
        return _timed(_signer(_pose_parts(path, skeleton, file.frames), skeleton), file.rate, skeleton)
    if spec.input == "pose" and is_keypoint_file(path):
        if not spec.skeleton:
            raise UserError(f"{path} is not a .pose file, and {why_no_video(spec)}")
        return _timed(_signer(_keypoint_parts(path, spec.skeleton), spec.skeleton), rate, spec.skeleton)
    if path.suffix.lower() == ".npy":
        return _timed(_array(path, spec), rate)
    frames = _timed(map(ImageFile, numbered_files(path, IMAGE_SUFFIXES)), rate) if path.is_dir() else _video(path)
    if spec.input != "video" and not spec.extractor and next(frames, None):
        raise UserError(f"{path} is a video, and {why_no_video(spec)}")
    return frames


def _timed(contents: Iterable[Any], rate: float, skeleton: Skeleton | None = None) -> Iterator[RawFrame]:
    return (RawFrame(n / rate, (n + 1) / rate, content, skeleton) for n, content in enumerate(contents))


def _video(path: Path) -> Iterator[RawFrame]:
    with Video(str(path)) as video:
        yield from video.raw_frames()


def _array(path: Path, spec: CorpusSpec) -> Iterator[Image.Image | np.ndarray]:
    """Yield features or, for a model of video, the pictures that `divslt cache frames` stored."""
    array = map_array(path)
    shape, dtype, is_video = array.shape, array.dtype, spec.input == "video"
    if is_video and (len(shape) != 4 or shape[3] != 3 or dtype != np.uint8):
        raise UserError(f"{path} holds features, and the model reads video.")
    if len(shape) < 2 or dtype.kind not in "fiub":
        raise ValueError(f"it holds {dtype} of shape {shape}, not numbers by frame and feature")
    if not is_video and (size := math.prod(shape[1:])) != spec.feature_size:
        raise UserError(f"{path} gives {size} features a frame, and the model takes {spec.feature_size}.")
    for first in range(0, shape[0], _FRAMES_AT_ONCE):
        for number, row in enumerate(map_array(path)[first : first + _FRAMES_AT_ONCE], first):
            if not is_video and not np.isfinite(row).all():
                raise ValueError(f"frame {number + 1} holds NaN or infinity")
            yield Image.fromarray(np.array(row)) if is_video else np.array(row, np.float32).ravel()


def _signer(parts: Iterable[tuple[np.ndarray, np.ndarray]], skeleton: Skeleton) -> Iterator[np.ndarray]:
    """Yield the signer's points in each frame. Each of the `parts` has all people's points and their confidences."""
    for signer in starmap(SignerFollower(), parts):
        check_unit(signer, skeleton)
        yield from signer


def _pose_parts(path: Path, skeleton: Skeleton, frames: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    for first in range(0, frames, _FRAMES_AT_ONCE):
        with open_pose_file(path) as file:
            part = file.read_as(skeleton, first, min(first + _FRAMES_AT_ONCE, frames))
        yield part


def _keypoint_parts(path: Path, skeleton: Skeleton) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Such files state neither their unit nor the order of their points, which `split_keypoints` tells from the values.

    It gets one sample of the whole file with each part, so that a stretch without a signer cannot change its verdict.
    """
    frames = len(load_keypoints(path, skeleton))
    sampled = range(0, frames, 1 + frames // _FRAMES_SAMPLED)
    sample = np.stack([np.array(load_keypoints(path, skeleton)[number]) for number in sampled])
    for first in range(0, frames, _FRAMES_AT_ONCE):
        part = load_keypoints(path, skeleton)[first : first + _FRAMES_AT_ONCE]
        points, confidence = split_keypoints(np.concatenate([part, sample]), skeleton)
        yield points[: len(part)], confidence[: len(part)]
