"""Mirrors poses, so that a right-handed signer looks like a left-handed one."""

import logging

import numpy as np

from fairseq_divslt.media.poses.skeleton import Skeleton

logger = logging.getLogger(__name__)


class Mirror:
    """Mirrors poses of this `skeleton` about x = 0, and swaps the left points with the right ones.

    The points of a face have numbers, which do not say which is which one's opposite. So a face moves to its mirrored
    place as it is. Raise ValueError if the sides of the other parts cannot be paired.
    """

    def __init__(self, skeleton: Skeleton) -> None:
        self._face, self._opposites = skeleton.indices("face"), np.arange(len(skeleton))
        left, right = skeleton.indices("left_hand"), skeleton.indices("right_hand")
        if len(left) != len(right):
            raise ValueError(f"its left hand has {len(left)} points, and its right hand {len(right)}")
        body, joints = skeleton.indices("body"), skeleton.opposite_joints()
        if not (joints if body else left):
            raise ValueError("no point of its body is named as left or right, as in left_wrist")
        if central := [skeleton.names[point] for point in body if not any(point in pair for pair in joints)]:
            logger.info("mirroring takes these points to have no side: %s", ", ".join(central))
        for one, other in [*zip(left, right, strict=True), *joints]:
            self._opposites[[one, other]] = other, one

    def __call__(self, poses: np.ndarray) -> np.ndarray:
        """Return a mirrored copy of `poses` (frames, points, values), whose last value says if a point was seen."""
        mirrored = poses[:, self._opposites]
        mirrored[..., 0] *= -1
        face = poses[:, self._face]
        known = face[..., :-1].any(2)  # a point that is never seen stays at the origin
        centre = face[..., 0].sum(1, keepdims=True) / known.sum(1, keepdims=True).clip(min=1)
        mirrored[:, self._face, 0] = face[..., 0] - 2 * centre * known
        return mirrored
