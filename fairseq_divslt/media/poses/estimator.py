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
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from fairseq_divslt.errors import import_extra
from fairseq_divslt.media.poses.layouts import MEDIAPIPE

HANDS = MEDIAPIPE.indices("left_hand") + MEDIAPIPE.indices("right_hand")  # among the points that are estimated
ENOUGH_PIXELS = 640  # on a picture's longer side; MediaPipe's models see crops of at most 256

_NOTICE = re.compile(rb"^([IW]\d{4} |INFO: Created TensorFlow|WARNING: All log messages).*\n", re.MULTILINE)
_HIDING_NOTICES = threading.Lock()  # standard error is one for all threads
# MediaPipe's graphs are reused, since one that is closed leaves megabytes behind. A fork cannot use its parent's.
_idle_graphs: dict[tuple[int, bool], list[Any]] = {}


@dataclass(frozen=True)
class Estimate:
    """What the estimator found in a clip, for the points of `layouts.MEDIAPIPE`."""

    points: np.ndarray  # (frames, 543, 3): x and y in pixels, and MediaPipe's guess at depth
    confidence: np.ndarray  # (frames, 543), 0 where a point was not found
    picture_size: tuple[int, int]


class PoseEstimator:
    """Estimates the poses of clips. No result depends on an earlier clip, and several threads may use it at once.

    Unless it is `with_face`, it finds none of the face mesh's points, and the same for all others.
    """

    def __init__(self, with_face: bool = True) -> None:
        self._base, self._with_face = import_extra("mediapipe.python.solution_base", "mediapipe"), with_face
        self.version = version("mediapipe")

    def track(self) -> "PoseTracker":
        """Return what estimates the poses of one recording, picture by picture. Close it afterwards."""
        with _HIDING_NOTICES, _without_notices():
            if idle := _idle_graphs.setdefault((os.getpid(), self._with_face), []):
                (graph := idle.pop()).reset()  # or it would smooth this signer's points with the last one's
            else:
                graph = self._new_graph()
            graph.process(np.zeros((64, 64, 3), np.uint8))  # returns once the graph's models are loaded
        return PoseTracker(graph, idle)

    def _new_graph(self) -> Any:
        file = Path(self._base.__file__ or "").parents[1] / "modules/holistic_landmark/holistic_landmark_cpu.binarypb"
        config = self._base.calculator_pb2.CalculatorGraphConfig.FromString(file.read_bytes())
        if not self._with_face:
            config.node.remove(next(node for node in config.node if node.calculator == "FaceLandmarksFromPoseCpu"))
            config.output_stream.remove("FACE_LANDMARKS:face_landmarks")
        outputs = [part.name.lower() for part in MEDIAPIPE.parts if self._with_face or part.role != "face"]
        # These are the settings of `Holistic`. The wheel has no model of another complexity.
        settings = {"model_complexity": 1, "smooth_landmarks": True, "use_prev_landmarks": True}
        return self._base.SolutionBase(graph_config=config, side_inputs=settings, outputs=outputs)

    def __call__(self, pictures: Iterable[Image.Image]) -> Estimate:
        """Estimate the pose in each of a clip's `pictures`, holding one of them at a time."""
        with closing(self.track()) as tracker:
            if not (found := [tracker(picture) for picture in pictures]):
                raise ValueError("it has no frames")
        points, confidence = np.concatenate([f.points for f in found]), np.concatenate([f.confidence for f in found])
        return Estimate(points, confidence, found[0].picture_size)


class PoseTracker:
    """Follows the signer of one recording through MediaPipe's `graph`."""

    def __init__(self, graph: Any, idle: list[Any]) -> None:
        self._graph, self._idle = graph, idle
        self._sizes: tuple[tuple[int, int], ...] = ()  # the first picture's, and the one that it was scaled from

    def __call__(self, picture: Image.Image) -> Estimate:
        """Estimate the pose in the next picture, as a clip of one frame."""
        seen_at, size = self._sizes = self._sizes or (picture.size, picture.info.get("size", picture.size))
        found = self._graph.process(np.asarray(picture if picture.size == seen_at else picture.resize(seen_at)))
        rows: list[tuple[float, ...]] = []
        for part in MEDIAPIPE.parts:
            if seen := getattr(found, part.name.lower(), None):
                is_body = part is MEDIAPIPE.parts[0]  # only its points have a visibility
                rows += [(p.x * size[0], p.y * size[1], p.z, p.visibility if is_body else 1) for p in seen.landmark]
            else:
                rows += [(0, 0, 0, 0)] * len(part.points)
        values = np.array([rows], np.float32)
        return Estimate(values[..., :3], values[..., 3], size)

    def close(self) -> None:
        """Hand the graph back, for another recording."""
        self._idle.append(self._graph)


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
