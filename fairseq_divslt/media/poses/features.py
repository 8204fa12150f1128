"""Features from a .pose file: the same wherever the signer stands, and however large in the picture."""

import math
import mmap
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from fairseq_divslt.errors import import_extra
from fairseq_divslt.media.timing import SLACK, Excerpt, check_cut, ticks_before
from fairseq_divslt.storage.limits import check_length

_COUNTS = {0.1: "<HHH", 0.2: "<fIH"}  # by format version: frames a second, frames, people
_IN_METRES = "POSE_WORLD_LANDMARKS"  # MediaPipe's second copy of the body, which is not in the picture's coordinates


class _PoseFile:
    def __init__(self, content: mmap.mmap) -> None:
        header_reader = import_extra("pose_format.pose_header", "pose").PoseHeader
        self._reader = import_extra("pose_format.utils.reader", "pose").BufferReader(content)
        if (version := round(struct.unpack_from("<f", content)[0], 3)) not in _COUNTS:
            raise ValueError("it is not a .pose file of version 0.1 or 0.2")
        self.header = header_reader.read(self._reader)
        self.rate, frames, people = struct.unpack_from(_COUNTS[version], content, self._reader.read_offset)
        if not (frames or version == 0.1) or not people or not self.header.total_points():
            raise ValueError("it holds no poses")
        if not 0 < self.rate < math.inf:
            raise ValueError(f"its frame rate is {self.rate}")
        # pose-format counts the frames of version 0.1 by the file's size, and so misreads one that is cut short.
        self.width = people * self.header.total_points() * (self.header.num_dims() + 1)
        stored, rest = divmod(self._reader.bytes_left() - struct.calcsize(_COUNTS[version]), 4 * self.width)
        if stored < frames or (rest and version == 0.1):
            raise ValueError(f"it is cut short: it should have {frames} frames, and has room for {stored}")
        self.frames: int = stored if version == 0.1 else frames

    def body(self, first: int, last: int) -> Any:
        body_reader = import_extra("pose_format.numpy", "pose").NumPyPoseBody
        return body_reader.read(self.header, self._reader, start_frame=first, end_frame=last)


@contextmanager
def _opened(path: Path) -> Iterator[_PoseFile]:
    """The file is mapped, so that a sentence of a long recording costs no more than its own frames."""
    with path.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as content:
        try:
            yield _PoseFile(content)
        except (struct.error, TypeError, UnicodeDecodeError):
            raise ValueError("it is cut short, or damaged") from None


def pose_rate(path: Path) -> float:
    with _opened(path) as file:
        return float(file.rate)


def read_pose(clip: Excerpt) -> np.ndarray:
    """(frames, 3 * points): each point's x and y, and 1 if it was seen in that frame or else 0."""
    with _opened(Path(clip.path)) as file:
        check_cut(clip, file.frames / file.rate)
        first = math.ceil(max((clip.start or 0) - SLACK, 0) * file.rate)
        last = file.frames if clip.end is None else min(math.ceil((clip.end - SLACK) * file.rate), file.frames)
        if first >= last:
            raise ValueError("it has no frames" + (" between start and end" if clip.start or clip.end else ""))
        rate = clip.rate or file.rate
        check_length((last - first) * max(rate / file.rate, 1), file.width)
        body = file.body(first, last)
    named = [(part.name, point) for part in file.header.components for point in part.points]
    kept = [index for index, (part, _) in enumerate(named) if part != _IN_METRES]
    points = np.ma.getdata(body.data)[:, :, kept, :2].astype(np.float64)  # depth is on a scale of its own
    seen = (body.confidence[:, :, kept] > 0) & np.isfinite(points).all(axis=-1)
    signer = np.where(seen, body.confidence[:, :, kept], 0).sum(axis=(0, 2)).argmax()
    points, seen = np.where(seen[..., None], points, 0)[:, signer], seen[:, signer]
    centre, size = _centre_and_size(points, seen, [named[index][1] for index in kept])
    features = np.dstack([_fill_gaps((points - centre) / size, seen), seen]).reshape(len(points), -1)
    ticks = [0, *(max(ticks_before(frame / file.rate, rate), 1) for frame in range(1, len(points) + 1))]
    return np.repeat(features.astype(np.float32), np.diff(ticks), axis=0)


def _centre_and_size(points: np.ndarray, seen: np.ndarray, names: list[str]) -> tuple[np.ndarray, float]:
    """One of each for the whole clip, so that leaning and turning, which carry meaning, stay visible."""
    if not seen.any():
        raise ValueError("no signer is seen in it")
    shoulders = [
        next((index for index, name in enumerate(names) if re.fullmatch(f"{side}[ _]?shoulder", name.lower())), None)
        for side in ("l(eft)?", "r(ight)?")
    ]
    if None in shoulders:
        centre = points[seen].mean(axis=0)
        size = np.sqrt(np.square(points[seen] - centre).sum(axis=1).mean())
    else:
        left, right = shoulders
        if not (both := seen[:, left] & seen[:, right]).any():
            raise ValueError("no frame shows both shoulders, which give the signer's position and size")
        centre = np.median((points[both, left] + points[both, right]) / 2, axis=0)
        size = np.median(np.linalg.norm(points[both, left] - points[both, right], axis=1))
    if not size > 0:
        raise ValueError("its points lie in one place, so the signer has no size")
    return centre, float(size)


def _fill_gaps(points: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """A missing point moves straight from one sighting to the next. One that is never seen rests at the centre."""
    frames = np.arange(len(points))
    for point in np.flatnonzero(~seen.all(axis=0)):
        known = seen[:, point]
        for axis in range(2):
            points[:, point, axis] = np.interp(frames, frames[known], points[known, point, axis]) if known.any() else 0
    return points
