"""Finds the order in which an export of MediaPipe's 543 points has its body, face and hands."""

from itertools import accumulate, permutations

import numpy as np

from fairseq_divslt.media.poses.layouts import MEDIAPIPE

_SIZES = [len(part.points) for part in MEDIAPIPE.parts]  # of the body, the face, the left hand and the right hand
_SHOULDERS = 11, 12
# MediaPipe finds the nose and the wrists twice: (the point in the body, the other part, the point in that part)
_TWINS = (0, 1, 1), (15, 2, 0), (16, 3, 0)
_FITS = 0.3  # shoulder widths between twins, at most, in the right order
_MARGIN = 3  # how many times better than the usual order another must fit
_FRAMES_ASKED = 50


def in_usual_order(points: np.ndarray) -> np.ndarray:
    """Return the indices that bring `points` (frames, 543, 2) into the order body, face, left hand, right hand.

    Exporters differ, and their files do not say. In the right order, and no other, the body's nose lies on the face's
    and its wrists lie on the hands'. The usual order stands unless another is clearly right. Unseen points are NaN.
    """
    sample = points[:: 1 + len(points) // _FRAMES_ASKED]
    candidates = []
    for order in permutations(range(len(_SIZES))):
        starts = dict(zip(order, accumulate((_SIZES[part] for part in order), initial=0), strict=False))
        candidates.append((_misfit(sample, starts), starts))
    usual, best = candidates[0], min(candidates, key=lambda candidate: candidate[0])
    _, starts = best if best[0] < min(_FITS, usual[0] / _MARGIN) else usual
    return np.concatenate([starts[part] + np.arange(size) for part, size in enumerate(_SIZES)])


def _misfit(points: np.ndarray, starts: dict[int, int]) -> float:
    """Return the largest usual distance between twins, in shoulder widths, if the parts begin at `starts`."""

    def distance(one: int, other: int) -> float:
        distances = np.linalg.norm(points[:, one] - points[:, other], axis=-1)
        return float(np.nanmedian(distances)) if np.isfinite(distances).any() else np.nan

    width = distance(*(starts[0] + shoulder for shoulder in _SHOULDERS))
    gaps = [distance(starts[0] + in_body, starts[part] + in_part) for in_body, part, in_part in _TWINS]
    return float(np.nanmax(gaps)) / width if width > 0 and np.isfinite(gaps).any() else np.inf
