"""Tells from the values what files of keypoints leave unsaid: their unit, their missing points, and their order."""

from itertools import accumulate, permutations

import numpy as np

from fairseq_divslt.media.poses.layouts import MEDIAPIPE, is_from_mediapipe
from fairseq_divslt.media.poses.skeleton import FRACTIONS, Skeleton

_LARGEST_FRACTION = 5  # points out of view lie beyond 1, but only coordinates in pixels lie beyond this
_MOST_NEGATIVE = 0.2  # few fractions are below 0, whereas half the coordinates that are centred on the signer are
_SIZES = [len(part.points) for part in MEDIAPIPE.parts]  # of the body, the face, the left hand and the right hand
_SHOULDERS = 11, 12
# MediaPipe finds the nose and the wrists twice. Each pair of such twins is given as the point's number in the body,
# the number of the other part, and the point's number in that part.
_TWINS = (0, 1, 1), (15, 2, 0), (16, 3, 0)
_FITS = 0.3  # shoulder widths between twins, at most, in the right order
_MARGIN = 3  # how many times better than the usual order another must fit
_FRAMES_ASKED = 50


def split_keypoints(keypoints: np.ndarray, skeleton: Skeleton) -> tuple[np.ndarray, np.ndarray]:
    """Return the coordinates (frames, people, points, axes) and the confidences of arranged `keypoints`.

    A point is (x, y), (x, y, z, confidence), or has three values: the third is then z if the skeleton has depth or is
    MediaPipe's, and else the confidence. Exporters mark a missing point by NaN, by zeros, or by a confidence of zero.
    """
    keypoints = np.array(keypoints, np.float32)
    is_mediapipe = skeleton.names == MEDIAPIPE.names
    has_confidence = keypoints.shape[-1] > (3 if skeleton.depth or is_mediapipe else 2)
    points = keypoints[..., : skeleton.axes]
    seen = np.isfinite(points).all(axis=-1) & points.any(axis=-1)
    confidence = np.where(seen, keypoints[..., -1] if has_confidence else 1, 0).astype(np.float32)
    if is_mediapipe:
        order = _in_usual_order(np.where(seen[..., None], points, np.nan)[:, 0])
        points, confidence = points[:, :, order], confidence[:, :, order]
        for part in ("face", "left_hand", "right_hand"):  # MediaPipe leaves their visibility at 0, or unset
            found = seen[:, :, order][:, :, skeleton.indices(part)]
            if not (confidence[:, :, skeleton.indices(part)] > 0).any():
                confidence[:, :, skeleton.indices(part)] = found
    if skeleton.picture_size and are_fractions(points[confidence > 0]):
        points = points * np.array([*skeleton.picture_size, 1][: skeleton.axes], np.float32)
    return points, confidence


def are_pixels(points: np.ndarray) -> bool:
    """Tell whether `points` (..., axes), NaN where unseen, are too large to be fractions of the picture's sides."""
    return bool((np.abs(points[..., :2]) > _LARGEST_FRACTION).any())


def are_fractions(points: np.ndarray) -> bool:
    """Tell whether `points` are fractions of the picture's sides: not pixels, nor centred on the signer."""
    places = points[..., :2]
    return not are_pixels(places) and (places < 0).sum() < _MOST_NEGATIVE * np.isfinite(places).sum()


def check_unit(points: np.ndarray, skeleton: Skeleton) -> None:
    """Refuse MediaPipe's points in another unit than `skeleton` has: fractions of a wide picture distort a signer."""
    if skeleton.picture_size == FRACTIONS and are_pixels(points):
        units, cure = "pixels, and those of training in fractions of the picture", "divide"
    elif not skeleton.picture_size and not skeleton.depth and are_fractions(points) and is_from_mediapipe(skeleton):
        units, cure = "fractions of the picture, and those of training in pixels", "multiply"
    else:
        return
    raise ValueError(f"its points are in {units}: {cure} x by the picture's width and y by its height")


def _in_usual_order(points: np.ndarray) -> np.ndarray:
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
