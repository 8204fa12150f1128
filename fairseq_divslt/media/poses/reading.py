"""Reads the signer's points from any file of poses: picked from among the people, cut, and at the corpus's rate."""

import math
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from fairseq_divslt.media.frames import SLACK, Excerpt, check_cut, ticks_before
from fairseq_divslt.media.poses.keypoint_files import check_unit, load_keypoints, split_keypoints, usual_distance
from fairseq_divslt.media.poses.pose_files import is_pose_file, open_pose_file
from fairseq_divslt.media.poses.skeleton import Skeleton
from fairseq_divslt.storage.limits import check_length

_MOST_TRACKS = 20  # false detections start tracks without end; the least prominent are forgotten
_FADING = 0.98  # in a stream, each frame multiplies earlier prominence by this, which halves it in 34 frames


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


@dataclass(eq=False)
class _Track:
    """One person, followed from frame to frame."""

    last_seen: np.ndarray  # (points, 2), NaN where unseen
    prominence: float = 0
    places: dict[int, int] = field(default_factory=dict)  # by frame, the person's place in the list of people


def follow_signer(points: np.ndarray, confidence: np.ndarray) -> np.ndarray:
    """Return the signer's `points` (frames, points, axes), NaN where unseen, from (frames, people, points, axes).

    Estimators list people in any order, so each is matched to the nearest person of the frames before. The signer is
    the most prominent over the whole clip: the product of size and confidence, summed over frames.
    """
    points = _seen(points, confidence)
    if points.shape[1] == 1:
        return points[:, 0]
    tracks: list[_Track] = []
    for frame, people in enumerate(points[..., :2]):
        for place, track in _continue_tracks(tracks, people, confidence[frame]).items():
            track.places[frame] = place
    signer = np.full_like(points[:, 0], np.nan)
    for frame, place in tracks[0].places.items() if tracks else ():
        signer[frame] = points[frame, place]
    return signer


class SignerFollower:
    """Does what `follow_signer` does for frames as they come: the signer is the most prominent person so far.

    Prominence fades, so that in a long recording one signer can take over from another.
    """

    def __init__(self) -> None:
        self._tracks: list[_Track] = []

    def __call__(self, points: np.ndarray, confidence: np.ndarray) -> np.ndarray:
        """Return the signer's points in the next frames."""
        points = _seen(points, confidence)
        if points.shape[1] == 1:
            return points[:, 0]
        signer = np.full_like(points[:, 0], np.nan)
        for frame, people in enumerate(points):
            for track in self._tracks:
                track.prominence *= _FADING
            for place, track in _continue_tracks(self._tracks, people[..., :2], confidence[frame]).items():
                if track is self._tracks[0]:
                    signer[frame] = people[place]
        return signer


def _seen(points: np.ndarray, confidence: np.ndarray) -> np.ndarray:
    return np.where((confidence > 0)[..., None] & np.isfinite(points).all(axis=-1, keepdims=True), points, np.nan)


def _continue_tracks(tracks: list[_Track], people: np.ndarray, confidence: np.ndarray) -> dict[int, _Track]:
    """Add one frame's `people` to `tracks`, and sort those by prominence. Return each person's track by place."""
    sizes = {place: _size(person) for place, person in enumerate(people) if np.isfinite(person).any()}
    pairs = sorted(
        (gap, place, number)
        for place, size in sizes.items()
        for number, track in enumerate(tracks)
        if (gap := usual_distance(people[place], track.last_seen)) <= max(size, _size(track.last_seen))
    )
    matched: dict[int, _Track] = {}
    for _, place, number in pairs:
        if place not in matched and tracks[number] not in matched.values():
            matched[place] = tracks[number]
    for place, size in sizes.items():
        if place not in matched:
            matched[place] = _Track(people[place])
            tracks.append(matched[place])
        track = matched[place]
        track.last_seen = np.where(np.isnan(people[place]), track.last_seen, people[place])
        track.prominence += size * float(confidence[place][np.isfinite(people[place, :, 0])].sum())
    tracks[:] = sorted(tracks, key=lambda track: -track.prominence)[:_MOST_TRACKS]
    return matched


def _size(person: np.ndarray) -> float:
    """Return the root mean square distance of a person's points from their centre."""
    return float(np.sqrt(np.nanvar(person, axis=0).sum()))
