"""Finds a signer's points in video, with MediaPipe's holistic model."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from itertools import chain

import numpy as np
from PIL import Image

from fairseq_divslt.errors import import_extra
from fairseq_divslt.media.poses.layouts import MEDIAPIPE

_SETTINGS = {"static_image_mode": False, "model_complexity": 1}  # the other complexities would be downloaded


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
        pool = self._holistic.HolisticPool
        with _without_native_logs():
            graphs = pool.acquire(threads, _SETTINGS)
            for graph in graphs:
                graph.process(np.zeros((64, 64, 3), np.uint8))  # returns once the graph's models are loaded
            pool.release(graphs, _SETTINGS)

    def __call__(self, pictures: Iterator[Image.Image]) -> Estimate:
        """Estimate the pose in each of a clip's `pictures`, holding few of them at a time."""
        if (first := next(pictures, None)) is None:
            raise ValueError("it has no frames")
        frames = (np.asarray(p if p.size == first.size else p.resize(first.size)) for p in chain([first], pictures))
        body = self._holistic.process_holistic(frames, 0, *first.size, additional_holistic_config=dict(_SETTINGS))
        found = np.ma.getdata(body.data), body.confidence
        points, confidence = (values[:, 0, : len(MEDIAPIPE)].astype(np.float32) for values in found)
        return Estimate(points, confidence, first.size)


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
