"""Picks the signer from among the people whom a pose estimator found."""

from dataclasses import dataclass, field

import numpy as np

_MOST_TRACKS = 20  # false detections start tracks without end; the least prominent are forgotten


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
    points = np.where((confidence > 0)[..., None] & np.isfinite(points).all(axis=-1, keepdims=True), points, np.nan)
    if points.shape[1] == 1:
        return points[:, 0]
    tracks: list[_Track] = []
    for frame, people in enumerate(points[..., :2]):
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
            if (track := matched.get(place)) is None:
                tracks.append(track := _Track(people[place]))
            track.last_seen = np.where(np.isnan(people[place]), track.last_seen, people[place])
            track.prominence += size * float(confidence[frame, place][np.isfinite(people[place, :, 0])].sum())
            track.places[frame] = place
        tracks = sorted(tracks, key=lambda track: -track.prominence)[:_MOST_TRACKS]
    signer = np.full_like(points[:, 0], np.nan)
    for frame, place in tracks[0].places.items() if tracks else ():
        signer[frame] = points[frame, place]
    return signer


def _size(person: np.ndarray) -> float:
    """Return the root mean square distance of a person's points from their centre."""
    return float(np.sqrt(np.nanvar(person, axis=0).sum()))


def _distance(person: np.ndarray, other: np.ndarray) -> float:
    distances = np.linalg.norm(person - other, axis=-1)
    return float(np.nanmedian(distances)) if np.isfinite(distances).any() else np.inf
