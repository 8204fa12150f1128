"""Reads keypoints as people publish them: arrays, pickles, JSON and text, none of which name their points.

Every form becomes one array of (frames, people, points, values), with NaN where a frame has fewer people.
"""

import json
import math
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from fairseq_divslt.errors import UserError
from fairseq_divslt.media.arrays import map_array
from fairseq_divslt.media.frame_folders import numbered_files
from fairseq_divslt.media.poses.layouts import LAYOUT_CHOICES, MEDIAPIPE, OPENPOSE
from fairseq_divslt.media.poses.part_order import in_usual_order
from fairseq_divslt.media.poses.skeleton import Skeleton
from fairseq_divslt.storage.files import read_lines
from fairseq_divslt.storage.limits import MAX_CLIP_VALUES, MAX_UNPACKED
from fairseq_divslt.storage.pickles import read_pickle

KEYPOINT_SUFFIXES = (".npy", ".pkl", ".pickle", ".json", ".txt")
_SCORE_KEYS = ("scores", "keypoint_scores", "confidence")
_LARGEST_FRACTION = 5  # of the picture's side: points out of view pass 1, but pixels pass this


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
    try:
        if path.is_dir():
            content = [_read_json(file) for file in numbered_files(path, {".json"})]
        elif path.suffix.lower() == ".json":
            content = _read_json(path)
        elif path.suffix.lower() == ".txt":
            content = np.loadtxt([line.replace(",", " ") for line in read_lines(path)], ndmin=2)
        else:
            content = read_pickle(path)
    except UserError as error:  # so that it counts as this one clip's fault
        raise ValueError(str(error).removeprefix(f"{path}: ").split(". ")[0]) from None
    return arrange_keypoints(content, skeleton)


def _read_json(path: Path) -> Any:
    if path.stat().st_size > MAX_UNPACKED:
        raise ValueError(f"it is over the limit of {MAX_UNPACKED >> 20} MiB for JSON: save it as .npy")
    try:
        return json.loads(path.read_bytes())
    except (ValueError, RecursionError):
        raise ValueError(f"{path.name} is cut short, or not JSON") from None


def arrange_keypoints(content: Any, skeleton: Skeleton) -> np.ndarray:
    """Turn what a file holds into (frames, people, points, values)."""
    try:
        if isinstance(content, dict) and "keypoints" in content:
            scores = next((content[key] for key in _SCORE_KEYS if key in content), None)
            content = content["keypoints"] if scores is None else _with_scores(content["keypoints"], scores, skeleton)
        if isinstance(content, np.ndarray):
            return _by_person(content, skeleton)
        if not isinstance(content, list | tuple) or not content:
            raise TypeError
        frames = [_openpose_frame(frame) if isinstance(frame, dict) else np.asarray(frame, "f4") for frame in content]
    except (TypeError, KeyError, IndexError):
        raise ValueError(
            "it holds neither frames of keypoints, nor `keypoints` with `scores`, nor OpenPose's `people`"
        ) from None
    return _padded([_by_person(frame[None], skeleton)[0] if frame.size else None for frame in frames])


def _with_scores(keypoints: Any, scores: Any, skeleton: Skeleton) -> list[np.ndarray]:
    """Append each point's score to its coordinates, in the place where `split_keypoints` looks for it."""
    if len(keypoints) != len(scores):
        raise ValueError(f"it has keypoints for {len(keypoints)} frames, and scores for {len(scores)}")
    frames = []
    for frame_points, frame_scores in zip(keypoints, scores, strict=True):
        points = np.asarray(frame_points, "f4")
        if points.size:
            unused_depth = np.zeros_like(points[..., :1]) if points.shape[-1] == 2 and not skeleton.depth else None
            columns = [points, unused_depth, np.asarray(frame_scores, "f4").reshape(*points.shape[:-1], 1)]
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


def _padded(frames: list[np.ndarray | None]) -> np.ndarray:
    shapes = {frame.shape for frame in frames if frame is not None}
    if not shapes:
        raise ValueError("no signer is seen in it")
    if len({shape[1:] for shape in shapes}) > 1:
        raise ValueError("its frames differ in the number of values that a point has")
    if len(frames) * math.prod(max(shapes)) > MAX_CLIP_VALUES:
        raise ValueError(f"it is over the limit of {MAX_CLIP_VALUES:,} numbers a file")
    padded = np.full((len(frames), *max(shapes)), np.nan, np.float32)
    for row, frame in zip(padded, frames, strict=True):
        if frame is not None:
            row[: len(frame)] = frame
    return padded


def split_keypoints(keypoints: np.ndarray, skeleton: Skeleton) -> tuple[np.ndarray, np.ndarray]:
    """Return the coordinates (frames, people, points, axes) and the confidences of arranged `keypoints`.

    A point is (x, y), (x, y, z, confidence), or has three values: the third is then z if the skeleton has depth or is
    MediaPipe's, and else the confidence. Exporters mark a missing point by NaN, by zeros, or by a confidence of zero.
    """
    keypoints = np.array(keypoints, np.float32)
    is_mediapipe = skeleton.names == MEDIAPIPE.names
    has_confidence = keypoints.shape[-1] > (3 if skeleton.depth or is_mediapipe else 2)
    points = keypoints[..., : skeleton.axes]
    seen = np.isfinite(points).all(axis=-1) & points.any(axis=-1)
    confidence = np.where(seen, keypoints[..., -1] if has_confidence else 1, 0).astype(np.float32)
    if is_mediapipe:
        order = in_usual_order(np.where(seen[..., None], points, np.nan)[:, 0])
        points, confidence = points[:, :, order], confidence[:, :, order]
        for part in ("face", "left_hand", "right_hand"):  # MediaPipe leaves their visibility at 0, or unset
            found = seen[:, :, order][:, :, skeleton.indices(part)]
            if not (confidence[:, :, skeleton.indices(part)] > 0).any():
                confidence[:, :, skeleton.indices(part)] = found
    if skeleton.picture_size and are_fractions(points[confidence > 0]):
        points = points * np.array([*skeleton.picture_size, 1][: skeleton.axes], np.float32)
    return points, confidence


def are_fractions(points: np.ndarray) -> bool:
    """Tell whether `points` (..., axes) are given as fractions of the picture's sides, and not in pixels."""
    return not (np.abs(points[..., :2]) > _LARGEST_FRACTION).any()
