"""Reads and writes the .pose files of pose-format."""

import math
import mmap
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from fairseq_divslt.errors import import_extra
from fairseq_divslt.media.poses.keypoint_files import are_pixels
from fairseq_divslt.media.poses.layouts import is_from_mediapipe
from fairseq_divslt.media.poses.skeleton import FRACTIONS, Part, Skeleton

_COUNTS = {0.1: "<HHH", 0.2: "<fIH"}  # by format version: frames a second, frames, people
_IN_METRES = "POSE_WORLD_LANDMARKS"  # MediaPipe's second copy of the body, which is not in the picture's coordinates


class PoseFile:
    """An open .pose file: its `skeleton`, its `rate` in frames a second, and its number of `frames`."""

    def __init__(self, content: mmap.mmap) -> None:
        header_reader = import_extra("pose_format.pose_header", "pose").PoseHeader
        self._reader = import_extra("pose_format.utils.reader", "pose").BufferReader(content)
        if (version := round(struct.unpack_from("<f", content)[0], 3)) not in _COUNTS:
            raise ValueError("it is not a .pose file of version 0.1 or 0.2")
        self._header = header = header_reader.read(self._reader)
        self.rate, frames, people = struct.unpack_from(_COUNTS[version], content, self._reader.read_offset)
        if not (frames or version == 0.1) or not people or not header.total_points():
            raise ValueError("it holds no poses")
        if not 0 < self.rate < math.inf:
            raise ValueError(f"its frame rate is {self.rate}")
        # pose-format counts the frames of version 0.1 by the file's size, and so misreads one that is cut short.
        self.values_per_frame = people * header.total_points() * (header.num_dims() + 1)
        room = self._reader.bytes_left() - struct.calcsize(_COUNTS[version])
        stored, rest = divmod(room, 4 * self.values_per_frame)
        if stored < frames or (rest and version == 0.1):
            raise ValueError(f"it is cut short: it should have {frames} frames, and has room for {stored}")
        self.frames: int = stored if version == 0.1 else frames

    def skeleton(self, with_edges: bool = True) -> Skeleton:
        """Return the file's points. A third axis counts as real depth unless MediaPipe guessed it."""
        parts = []
        for part in self._header.components:
            if part.name != _IN_METRES:
                edges = [(int(a), int(b)) for a, b in part.limbs if max(a, b) < len(part.points)] if with_edges else []
                parts.append(Part(part.name, tuple(part.points), tuple(edges)))
        return Skeleton(tuple(parts), self._header.num_dims() == 3 and not is_from_mediapipe(Skeleton(tuple(parts))))

    def read(self, first: int, end: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the coordinates (frames, people, points, axes) and confidences of the frames from `first` to `end`."""
        body_reader = import_extra("pose_format.numpy", "pose").NumPyPoseBody
        body = body_reader.read(self._header, self._reader, start_frame=first, end_frame=end)
        kept = np.array([part.name != _IN_METRES for part in self._header.components for _ in part.points])
        return np.ma.getdata(body.data)[:, :, kept], body.confidence[:, :, kept]

    def read_as(self, skeleton: Skeleton, first: int, end: int) -> tuple[np.ndarray, np.ndarray]:
        """Do as `read` does, for the points of `skeleton`, which are found by name, and with its axes and its unit."""
        positions = skeleton.positions_in(self.skeleton(with_edges=False))
        points, confidence = self.read(first, end)
        if points.shape[-1] < skeleton.axes:
            raise ValueError("its points have no depth, which is needed")
        points, confidence = points[:, :, positions, : skeleton.axes], confidence[:, :, positions]
        picture = self._header.dimensions
        if skeleton.picture_size == FRACTIONS and picture.width and picture.height and are_pixels(points):
            points = points / np.array([picture.width, picture.height, 1][: skeleton.axes], np.float32)
        return points, confidence


def is_pose_file(path: str) -> bool:
    """Tell by its name whether `path` is a .pose file."""
    return path.lower().endswith(".pose")


@contextmanager
def open_pose_file(path: Path) -> Iterator[PoseFile]:
    """Map the file into memory, so that a sentence of a long recording costs no more than its own frames."""
    with path.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as content:
        try:
            yield PoseFile(content)
        except (struct.error, TypeError, UnicodeDecodeError):
            raise ValueError("it is cut short, or damaged") from None


def write_pose_file(
    path: Path, skeleton: Skeleton, points: np.ndarray, confidence: np.ndarray, rate: float, size: tuple[int, int]
) -> None:
    """Write one person's `points` (frames, points, axes), found in a picture of `size` (width, height)."""
    headers = import_extra("pose_format.pose_header", "pose")
    form = "XYZ"[: points.shape[-1]] + "C"
    component, red = headers.PoseHeaderComponent, [(255, 0, 0)]
    parts = [component(part.name, list(part.points), list(part.edges), red, form) for part in skeleton.parts]
    header = headers.PoseHeader(0.2, headers.PoseHeaderDimensions(*size), parts)
    body = import_extra("pose_format.numpy", "pose").NumPyPoseBody(rate, points[:, None], confidence[:, None])
    with path.open("wb") as stream:
        import_extra("pose_format", "pose").Pose(header, body).write(stream)
