"""Features from a signer's points: the same wherever the signer stands, and however large in the picture.

`pose_features` looks at a whole clip. `RunningFeatures` is its form for streams, which looks only at the past.
"""

import numpy as np

from fairseq_divslt.media.poses.reading import Signer
from fairseq_divslt.media.poses.skeleton import Skeleton


class NoSignerError(ValueError):
    """The points do not show where the signer is, or how large."""


def pose_features(signer: Signer) -> np.ndarray:
    """Return (frames, points * values): each point's coordinates, and then 1 if it was seen in that frame or else 0.

    The origin lies between the shoulders, and the unit is the distance between them.
    """
    points = signer.points.astype(np.float64)
    seen = np.isfinite(points).all(axis=-1)
    centre, size = _centre_and_size(points, seen, [signer.skeleton.joint(f"{s}_shoulder") for s in ("left", "right")])
    features = np.dstack([_fill_gaps((points - centre) / size, seen), seen]).reshape(len(points), -1)
    return np.repeat(features.astype(np.float32), signer.repeats, axis=0)


def _centre_and_size(points: np.ndarray, seen: np.ndarray, shoulders: list[int | None]) -> tuple[np.ndarray, float]:
    """Return one centre and size for the whole clip, so that leaning and turning, which carry meaning, stay visible."""
    if not seen.any():
        raise NoSignerError("no signer is seen in it")
    if None in shoulders:
        centre = points[seen].mean(axis=0)
        size = np.sqrt(np.square(points[seen] - centre).sum(axis=1).mean())
    else:
        left, right = shoulders
        if not (both := seen[:, left] & seen[:, right]).any():
            raise NoSignerError("no frame shows both shoulders, which give the signer's position and size")
        centre = np.median((points[both, left] + points[both, right]) / 2, axis=0)
        size = np.median(np.linalg.norm(points[both, left] - points[both, right], axis=1))
    if not size > 0:
        raise NoSignerError("its points lie in one place, so the signer has no size")
    return centre, float(size)


def _fill_gaps(points: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """Move a missing point straight from one sighting to the next. One that is never seen rests at the centre."""
    frames = np.arange(len(points))
    for point in np.flatnonzero(~seen.all(axis=0)):
        known = seen[:, point]
        for axis in range(points.shape[-1]):
            points[:, point, axis] = np.interp(frames, frames[known], points[known, point, axis]) if known.any() else 0
    return points


class RunningFeatures:
    """Turns a sentence's points into features as they come, in pieces of any length, with the same result.

    The signer's centre, size and, with depth, direction are their means over the frames so far. A missing point stays
    where it was last seen. Until the signer's size is known, all points count as missing.
    """

    def __init__(self, skeleton: Skeleton) -> None:
        left, right = (skeleton.joint(f"{side}_shoulder") for side in ("left", "right"))
        self._shoulders = None if left is None or right is None else (left, right)
        self._sums: np.ndarray | None = None
        self._last = np.zeros((1, len(skeleton), skeleton.values_per_point), np.float32)
        self.has_seen_signer = False

    def __call__(self, points: np.ndarray) -> np.ndarray:
        """Map the next `points` (frames, points, axes), NaN where unseen, to (frames, points, values)."""
        seen = np.isfinite(points).all(axis=-1)
        points = np.where(seen[..., None], points, 0).astype(np.float64)
        centre, size, across = self._by_shoulders(points, seen) if self._shoulders else self._by_all(points, seen)
        seen &= size[:, None] > 0
        placed = (points - centre[:, None]) / np.where(size > 0, size, 1)[:, None, None]
        if across is not None and points.shape[-1] == 3:
            turn = np.arctan2(across[:, 2:], across[:, :1])
            x, y, z = np.moveaxis(placed, -1, 0)
            placed = np.dstack([np.cos(turn) * x + np.sin(turn) * z, y, np.cos(turn) * z - np.sin(turn) * x])
        poses = hold_missing(np.dstack([placed, seen]).astype(np.float32), self._last)
        self._last, self.has_seen_signer = poses[-1:].copy(), self.has_seen_signer or bool(seen.any())
        return poses

    def _by_shoulders(self, points: np.ndarray, seen: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        """Return, for each frame, the point between the shoulders, their distance, and the line from left to right."""
        assert self._shoulders
        left, right = self._shoulders
        both, across = seen[:, left] & seen[:, right], points[:, right] - points[:, left]
        measures = np.column_stack([(points[:, left] + points[:, right]) / 2, across, np.linalg.norm(across, axis=1)])
        means = self._running_means(measures * both[:, None], both)
        centre, across = np.hsplit(means[:, :-1], 2)
        return centre, means[:, -1], across

    def _by_all(self, points: np.ndarray, seen: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        """Return, for each frame, the centre of all points so far, and their root mean square distance from it."""
        means = self._running_means(np.column_stack([points.sum(1), np.square(points).sum((1, 2))]), seen.sum(1))
        centre, squares = means[:, :-1], means[:, -1]
        variance = squares - np.square(centre).sum(1)
        return centre, np.sqrt(np.where(variance > 1e-12 * squares, variance, 0)), None  # a tiny one is rounding

    def _running_means(self, totals: np.ndarray, counts: np.ndarray) -> np.ndarray:
        rows = np.column_stack([totals, counts])
        sums = np.vstack([0 * rows[:1] if self._sums is None else self._sums, rows]).cumsum(axis=0)[1:]
        self._sums = sums[-1:].copy()
        return sums[:, :-1] / sums[:, -1:].clip(min=1)


def hold_missing(poses: np.ndarray, before: np.ndarray | None = None) -> np.ndarray:
    """Put each missing point of `poses` (frames, points, values) where it was last seen.

    Until its first sighting it lies as in the frame `before` (1, points, values) or, without that, at the origin.
    """
    seen = poses[..., -1] > 0
    sighting = np.maximum.accumulate(np.arange(1, len(poses) + 1)[:, None] * seen)
    known = np.concatenate([np.zeros_like(poses[:1]) if before is None else before, poses])
    held = known[sighting, np.arange(poses.shape[1])]
    held[..., -1] = seen
    return held
