"""Finds a signer's points in video, with MediaPipe's holistic model."""

import os
import re
import sys
import tempfile
import threading
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import numpy as np
from PIL import Image

from fairseq_divslt.errors import import_extra
from fairseq_divslt.media.poses.layouts import MEDIAPIPE

HANDS = MEDIAPIPE.indices("left_hand") + MEDIAPIPE.indices("right_hand")  # among the points that are estimated

_NOTICE = re.compile(rb"^([IW]\d{4} |INFO: Created TensorFlow|WARNING: All log messages).*\n", re.MULTILINE)
_HIDING_NOTICES = threading.Lock()  # standard error is one for all threads
_idle_graphs: list[Any] = []  # MediaPipe's graphs are reused, since one that is closed leaves megabytes behind


@dataclass(frozen=True)
class Estimate:
    """What the estimator found in a clip, for the points of `layouts.MEDIAPIPE`."""

    points: np.ndarray  # (frames, 543, 3): x and y in pixels, and MediaPipe's guess at depth
    confidence: np.ndarray  # (frames, 543), 0 where a point was not found
    picture_size: tuple[int, int]


class PoseEstimator:
    """Estimates the poses of clips. No result depends on an earlier clip, and several threads may use it at once."""

    def __init__(self) -> None:
        self._mediapipe = import_extra("mediapipe", "mediapipe")
        self.version = version("mediapipe")

    def track(self) -> "PoseTracker":
        """Return what estimates the poses of one recording, picture by picture. Close it afterwards."""
        with _HIDING_NOTICES, _without_notices():
            if _idle_graphs:
                (graph := _idle_graphs.pop()).reset()  # or it would smooth this signer's points with the last one's
            else:
                graph = self._mediapipe.solutions.holistic.Holistic(model_complexity=1)  # the only one in the wheel
            graph.process(np.zeros((64, 64, 3), np.uint8))  # returns once the graph's models are loaded
        return PoseTracker(graph)

    def __call__(self, pictures: Iterable[Image.Image]) -> Estimate:
        """Estimate the pose in each of a clip's `pictures`, holding one of them at a time."""
        with closing(self.track()) as tracker:
            if not (found := [tracker(picture) for picture in pictures]):
                raise ValueError("it has no frames")
        points, confidence = np.concatenate([f.points for f in found]), np.concatenate([f.confidence for f in found])
        return Estimate(points, confidence, found[0].picture_size)


class PoseTracker:
    """Follows the signer of one recording through MediaPipe's `graph`."""

    def __init__(self, graph: Any) -> None:
        self._graph = graph
        self._size: tuple[int, int] | None = None

    def __call__(self, picture: Image.Image) -> Estimate:
        """Estimate the pose in the next picture, as a clip of one frame."""
        size = self._size = self._size or picture.size
        found = self._graph.process(np.asarray(picture if picture.size == size else picture.resize(size)))
        rows: list[tuple[float, ...]] = []
        for part in MEDIAPIPE.parts:
            if seen := getattr(found, part.name.lower()):
                is_body = part is MEDIAPIPE.parts[0]  # only its points have a visibility
                rows += [(p.x * size[0], p.y * size[1], p.z, p.visibility if is_body else 1) for p in seen.landmark]
            else:
                rows += [(0, 0, 0, 0)] * len(part.points)
        values = np.array([rows], np.float32)
        return Estimate(values[..., :3], values[..., 3], size)

    def close(self) -> None:
        """Hand the graph back, for another recording."""
        _idle_graphs.append(self._graph)


@contextmanager
def _without_notices() -> Iterator[None]:
    """Hold standard error back, and pass on all but the dozen notices that MediaPipe's C++ code prints as it starts."""
    sys.stderr.flush()
    with tempfile.TemporaryFile() as held, os.fdopen(os.dup(2), "wb") as real:
        try:
            os.dup2(held.fileno(), 2)
            yield
        finally:
            os.dup2(real.fileno(), 2)
            held.seek(0)
            real.write(_NOTICE.sub(b"", held.read()))
