"""Finds a signer's points in video, with MediaPipe's holistic model."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from itertools import chain
from typing import Any

import numpy as np
from PIL import Image

from fairseq_divslt.errors import import_extra
from fairseq_divslt.media.poses.layouts import MEDIAPIPE

_SETTINGS = {"static_image_mode": False, "model_complexity": 1}  # the other complexities would be downloaded
_HIDING_LOGS = threading.Lock()  # standard error is one for all threads


@dataclass(frozen=True)
class Estimate:
    """What the estimator found in a clip, for the points of `layouts.MEDIAPIPE`."""

    points: np.ndarray  # (frames, 543, 3): x and y in pixels, and MediaPipe's guess at depth
    confidence: np.ndarray  # (frames, 543), 0 where a point was not found
    picture_size: tuple[int, int]


class PoseEstimator:
    """Up to `threads` threads may use it at once. A clip's result does not depend on the clips that went before."""

    def __init__(self, threads: int = 1) -> None:
        import_extra("mediapipe", "mediapipe")
        self._holistic = import_extra("pose_format.utils.holistic", "mediapipe")
        self.version = version("mediapipe")
        self._holistic.HolisticPool.release(_start_graphs(self._holistic, threads), _SETTINGS)

    def track(self) -> "PoseTracker":
        """Return what estimates the poses of one recording, picture by picture."""
        return PoseTracker(self._holistic)

    def __call__(self, pictures: Iterator[Image.Image]) -> Estimate:
        """Estimate the pose in each of a clip's `pictures`, holding few of them at a time."""
        if (first := next(pictures, None)) is None:
            raise ValueError("it has no frames")
        frames = (np.asarray(p if p.size == first.size else p.resize(first.size)) for p in chain([first], pictures))
        body = self._holistic.process_holistic(frames, 0, *first.size, additional_holistic_config=dict(_SETTINGS))
        found = np.ma.getdata(body.data), body.confidence
        points, confidence = (values[:, 0, : len(MEDIAPIPE)].astype(np.float32) for values in found)
        return Estimate(points, confidence, first.size)


class PoseTracker:
    """Follows the signer of one recording. It finds what `PoseEstimator` would find in all the pictures so far."""

    def __init__(self, holistic: Any) -> None:
        self._holistic = holistic
        (self._graph,) = _start_graphs(holistic, 1)
        self._size: tuple[int, int] | None = None

    def __call__(self, picture: Image.Image) -> Estimate:
        """Estimate the pose in the next picture, as a clip of one frame."""
        size = self._size = self._size or picture.size
        found = self._graph.process(np.asarray(picture if picture.size == size else picture.resize(size)))
        _, *counts = (len(part.points) for part in MEDIAPIPE.parts)
        others = zip((found.face_landmarks, found.left_hand_landmarks, found.right_hand_landmarks), counts, strict=True)
        parts = [self._holistic.body_points(found.pose_landmarks, *size, len(MEDIAPIPE.parts[0].points))]
        parts += [self._holistic.component_points(landmarks, *size, count) for landmarks, count in others]
        points, confidence = (np.concatenate(values, dtype=np.float32)[None] for values in zip(*parts, strict=True))
        return Estimate(points, confidence, size)

    def close(self) -> None:
        """Hand MediaPipe's graph back, for another recording."""
        self._holistic.HolisticPool.release([self._graph], _SETTINGS)


def _start_graphs(holistic: Any, count: int) -> list[Any]:
    """Take `count` of MediaPipe's graphs from pose-format's pool, which makes those that it lacks."""
    with _HIDING_LOGS, _without_native_logs():
        graphs = holistic.HolisticPool.acquire(count, _SETTINGS)
        for graph in graphs:
            graph.process(np.zeros((64, 64, 3), np.uint8))  # returns once the graph's models are loaded
    return list(graphs)


@contextmanager
def _without_native_logs() -> Iterator[None]:
    """Hide the dozen notices, of no use to a user, that MediaPipe's C++ code prints for each graph that it starts."""
    sys.stderr.flush()
    saved, sink = os.dup(2), os.open(os.devnull, os.O_WRONLY)
    try:
        os.dup2(sink, 2)
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)
        os.close(sink)
