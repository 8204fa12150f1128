"""Picks the signer from among the people whom a pose estimator found."""

from dataclasses import dataclass, field

import numpy as np

_MOST_TRACKS = 20  # false detections start tracks without end; the least prominent are forgotten
_FADING = 0.98  # in a stream, each frame multiplies earlier prominence by this, which halves it in 34 frames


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
        if (gap := _distance(people[place], track.last_seen)) <= max(size, _size(track.last_seen))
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


def _distance(person: np.ndarray, other: np.ndarray) -> float:
    distances = np.linalg.norm(person - other, axis=-1)
    return float(np.nanmedian(distances)) if np.isfinite(distances).any() else np.inf
