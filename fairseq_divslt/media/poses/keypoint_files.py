"""Reads keypoints as people publish them: arrays, pickles, JSON and text, none of which name their points.

Every form becomes one array of (frames, people, points, values), with NaN where a frame has fewer people.
"""

import json
import math
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from fairseq_divslt.errors import UserError
from fairseq_divslt.media.arrays import map_array, read_arrays
from fairseq_divslt.media.frame_folders import numbered_files
from fairseq_divslt.media.poses.keypoint_text import parse_keypoints
from fairseq_divslt.media.poses.layouts import LAYOUT_CHOICES, OPENPOSE
from fairseq_divslt.media.poses.skeleton import Skeleton
from fairseq_divslt.storage.files import iter_lines
from fairseq_divslt.storage.limits import MAX_CLIP_VALUES, MAX_UNPACKED
from fairseq_divslt.storage.pickles import read_pickle

_TEXT_SUFFIXES = (".txt", ".csv", ".tsv")
KEYPOINT_SUFFIXES = (".npy", ".npz", ".pkl", ".pickle", ".json", *_TEXT_SUFFIXES)
_SCORE_KEYS = ("scores", "keypoint_scores", "confidence")


def is_keypoint_file(path: Path) -> bool:
    """Tell whether `path` is named as a file of keypoints is, or is a folder of OpenPose's JSON files."""
    return any(path.glob("*.json")) if path.is_dir() else path.suffix.lower() in KEYPOINT_SUFFIXES


def load_keypoints(path: Path, skeleton: Skeleton) -> np.ndarray:
    """Return the file's keypoints as (frames, people, points, values)."""
    if path.suffix.lower() == ".npy":
        return arrange_keypoints(map_array(path), skeleton)
    status = path.stat()
    return _parsed(path, skeleton, (status.st_mtime_ns, status.st_size))


@lru_cache(2)  # the sentences of a long recording come one after another
def _parsed(path: Path, skeleton: Skeleton, _version: tuple[int, int]) -> np.ndarray:
    content: Any
    suffix = path.suffix.lower()
    try:
        if path.is_dir():
            content = map(_read_json, numbered_files(path, {".json"}))
        elif suffix == ".json":
            content = _read_json(path)
        elif suffix in _TEXT_SUFFIXES:
            _check_size(path)
            content = parse_keypoints(iter_lines(path), skeleton)
        else:
            content = read_arrays(path) if suffix == ".npz" else read_pickle(path)
    except UserError as error:  # so that it counts as this one clip's fault
        raise ValueError(str(error).removeprefix(f"{path}: ").split(". ")[0]) from None
    return arrange_keypoints(content, skeleton)


def _check_size(path: Path) -> None:
    if path.stat().st_size > MAX_UNPACKED:
        raise ValueError(f"it is over the limit of {MAX_UNPACKED >> 20} MiB for text and JSON: save it as .npy")


def _read_json(path: Path) -> Any:
    _check_size(path)
    try:
        return json.loads(path.read_bytes())
    except (ValueError, RecursionError):
        raise ValueError(f"{path.name} is cut short, or not JSON") from None


def arrange_keypoints(content: Any, skeleton: Skeleton) -> np.ndarray:
    """Turn what a file holds into (frames, people, points, values)."""
    names = f"; it has {', '.join(map(str, list(content)[:8]))}" if isinstance(content, dict) and content else ""
    try:
        if isinstance(content, dict) and "keypoints" in content:
            scores = next((content[key] for key in _SCORE_KEYS if key in content), None)
            content = content["keypoints"] if scores is None else _with_scores(content["keypoints"], scores, skeleton)
        elif isinstance(content, dict) and [type(value) for value in content.values()] == [np.ndarray]:
            (content,) = content.values()
        if isinstance(content, np.ndarray):
            return _by_person(content, skeleton)
        if not isinstance(content, list | tuple | Iterator):
            raise TypeError
        frames = (_openpose_frame(frame) if isinstance(frame, dict) else _numbers(frame) for frame in content)
        return _padded(_by_person(frame[None], skeleton)[0] if frame.size else None for frame in frames)
    except (TypeError, KeyError, IndexError, AttributeError):
        raise ValueError(
            f"it holds neither frames of keypoints, nor `keypoints` with `scores`, nor OpenPose's `people`{names}"
        ) from None


def _numbers(frame: Any) -> np.ndarray:
    try:
        return np.asarray(frame, "f4")
    except (ValueError, OverflowError):
        raise ValueError("a frame holds text, or people or points of different lengths") from None


def _with_scores(keypoints: Any, scores: Any, skeleton: Skeleton) -> list[np.ndarray]:
    """Append each point's score to its coordinates, in the place where `split_keypoints` looks for it."""
    if len(keypoints) != len(scores):
        raise ValueError(f"it has keypoints for {len(keypoints)} frames, and scores for {len(scores)}")
    frames = []
    for frame_points, frame_scores in zip(keypoints, scores, strict=True):
        points = _numbers(frame_points)
        if points.size:
            unused_depth = np.zeros_like(points[..., :1]) if points.shape[-1] == 2 and not skeleton.depth else None
            columns = [points, unused_depth, _numbers(frame_scores).reshape(*points.shape[:-1], 1)]
            points = np.concatenate([column for column in columns if column is not None], axis=-1)
        frames.append(points)
    return frames


def _openpose_frame(frame: dict[str, Any]) -> np.ndarray:
    """Return (people, points, 3). A part that OpenPose was not asked for is an empty list, and counts as unseen."""
    people = frame["people"] if isinstance(frame["people"], list) else [frame["people"]]
    parts = [
        np.reshape(person.get(part.name) or [0] * 3 * len(part.points), (-1, 3))
        for person in people
        for part in OPENPOSE.parts
    ]
    return np.concatenate(parts, dtype="f4").reshape(len(people), -1, 3) if people else np.empty(0)


def _by_person(array: np.ndarray, skeleton: Skeleton) -> np.ndarray:
    """Give an array of frames its axes of people, points and values, and check them against the skeleton."""
    shape = array.shape
    if array.dtype.kind not in "fiu" or not array.size:
        raise ValueError(f"it holds {array.dtype} of shape {shape}, not keypoints")
    if array.ndim == 2 and shape[1] % len(skeleton) == 0:  # a frame's numbers in one row
        array = array.reshape(len(array), len(skeleton), -1)
    if array.ndim == 3:
        array = array[:, None]
    if array.ndim != 4 or array.shape[2] != len(skeleton) or not skeleton.axes <= array.shape[3] <= 4:
        raise ValueError(
            f"a frame has the shape {shape[1:]}, and the skeleton has {len(skeleton)} points of {skeleton.axes} to 4 "
            f"values; --skeleton takes {LAYOUT_CHOICES}, or a JSON file"
        )
    if len(array) == 1 and len(shape) == 4 and shape[1] > 50:
        raise ValueError(f"its shape is {shape}: save it without the leading batch axis")
    return array


def _padded(coming: Iterable[np.ndarray | None]) -> np.ndarray:
    """Stack frames of (people, points, values), of which None shows nobody."""
    frames, shapes = [], set()
    for frame in coming:
        frames.append(frame)
        shapes |= set() if frame is None else {frame.shape}
        if len(frames) * math.prod(max(shapes, default=(1,))) > MAX_CLIP_VALUES:
            raise ValueError(f"it is over the limit of {MAX_CLIP_VALUES:,} numbers a file")
    if not shapes:
        raise ValueError("no signer is seen in it")
    if len({shape[1:] for shape in shapes}) > 1:
        raise ValueError("its frames differ in the number of values that a point has")
    padded = np.full((len(frames), *max(shapes)), np.nan, np.float32)
    for row, frame in zip(padded, frames, strict=True):
        if frame is not None:
            row[: len(frame)] = frame
    return padded
