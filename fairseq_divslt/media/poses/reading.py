"""Reads the signer's points from any file of poses: cut by time, matched by name, and at the corpus's frame rate."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fairseq_divslt.media.poses.conventions import check_unit, split_keypoints
from fairseq_divslt.media.poses.keypoint_files import load_keypoints
from fairseq_divslt.media.poses.people import follow_signer
from fairseq_divslt.media.poses.pose_files import is_pose_file, open_pose_file
from fairseq_divslt.media.poses.skeleton import Skeleton
from fairseq_divslt.media.timing import SLACK, Excerpt, check_cut, ticks_before
from fairseq_divslt.storage.limits import check_length


@dataclass(frozen=True)
class Signer:
    """One person's points in each frame of a clip, in the file's own coordinates."""

    skeleton: Skeleton
    points: np.ndarray  # (frames, points, axes), NaN where a point is not seen
    repeats: np.ndarray | int = 1  # how often each frame occurs at the corpus's frame rate; 0 drops it

    def matched_to(self, skeleton: Skeleton) -> "Signer":
        """Return the points of `skeleton`, found by name, with its axes. Raise ValueError for another unit."""
        points = self.points[:, skeleton.positions_in(self.skeleton), : skeleton.axes]
        check_unit(points, skeleton)
        return Signer(skeleton, points, self.repeats)


def read_signer(clip: Excerpt, skeleton: Skeleton | None, keypoints: np.ndarray | None = None) -> Signer:
    """Read the points of `skeleton` from the clip's file, or from arranged `keypoints` that stand in for it.

    Corpora and checkpoints of format version 1 have no skeleton. For them, a .pose file's points are taken in its own
    order and without depth, from the place in its list of people that has the highest total confidence.
    """
    if keypoints is None and is_pose_file(clip.path):
        return _from_pose_file(clip, skeleton)
    if skeleton is None:
        raise ValueError("it is not a .pose file")
    if (clip.start or clip.end) and not clip.rate:
        raise ValueError("it states no frame rate by which to find its start and end: give --frame-rate")
    keypoints = load_keypoints(Path(clip.path), skeleton) if keypoints is None else keypoints
    first, end = _frame_range(clip, len(keypoints), clip.rate or 1)
    check_length(end - first, math.prod(keypoints.shape[1:]))
    return Signer(skeleton, follow_signer(*split_keypoints(keypoints[first:end], skeleton)))


def _from_pose_file(clip: Excerpt, skeleton: Skeleton | None) -> Signer:
    with open_pose_file(Path(clip.path)) as file:
        first, end = _frame_range(clip, file.frames, file.rate)
        rate = clip.rate or file.rate
        check_length((end - first) * max(rate / file.rate, 1), file.values_per_frame)
        is_unnamed = skeleton is None
        skeleton = skeleton or Skeleton(file.skeleton(with_edges=False).parts)
        points, confidence = file.read_as(skeleton, first, end)
    if is_unnamed:
        seen = (confidence > 0) & np.isfinite(points).all(axis=-1)
        person = [np.where(seen, confidence, 0).sum(axis=(0, 2)).argmax()]
        points, confidence = points[:, person], confidence[:, person]
    signer = follow_signer(points, confidence)
    ticks = [0, *(max(ticks_before(frame / file.rate, rate), 1) for frame in range(1, len(signer) + 1))]
    return Signer(skeleton, signer, np.diff(ticks))


def _frame_range(clip: Excerpt, frames: int, rate: float) -> tuple[int, int]:
    """Return the number of the clip's first frame, and of the one after its last, in a recording of `frames`."""
    check_cut(clip, frames / rate)
    first = math.ceil(max((clip.start or 0) - SLACK, 0) * rate)
    end = frames if clip.end is None else min(math.ceil((clip.end - SLACK) * rate), frames)
    if first >= end:
        raise ValueError("it has no frames" + (" between start and end" if clip.start or clip.end else ""))
    return first, end
