"""Features from a signer's points: the same wherever the signer stands, and however large in the picture."""

import numpy as np

from fairseq_divslt.media.poses.reading import Signer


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
