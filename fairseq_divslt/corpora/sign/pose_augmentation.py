"""Varies poses in training, as other signers, cameras and pose estimators would.

Poses here are (frames, points, values): each point's coordinates, and then 1 if it was seen or else 0.
"""

import math

import numpy as np

from fairseq_divslt.errors import logger
from fairseq_divslt.media.poses.skeleton import Skeleton

_MAX_DEGREES, _MAX_STRETCH, _MAX_SPEED_UP = 15, 1.2, 1.3
_PART_DROP_CHANCE, _POINT_DROP_CHANCE, _WHOLE_CLIP_SHARE = 0.1, 0.03, 0.1
_LEAST_EXCERPT, _MAX_ENLARGEMENT = 0.6, 1.5
_PLACE_DEVIATION = 0.1  # in shoulder widths
_BEYOND_THE_WRIST = ("hand", "pinky", "index", "thumb")  # points that some skeletons count as the body's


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


def face_camera(features: np.ndarray, skeleton: Skeleton) -> np.ndarray:
    """Return a clip's `features` as poses, with a signer whose depth was measured turned to face the camera.

    The turn is about the vertical, until the shoulders lie one unit apart along x. It is one for the whole clip, so
    that turning within it, which carries meaning, stays visible.
    """
    poses = features.reshape(len(features), len(skeleton), -1)
    left, right = skeleton.joint("left_shoulder"), skeleton.joint("right_shoulder")
    if not skeleton.depth or left is None or right is None:
        return poses
    x, y, z = np.median(poses[:, right, :3] - poses[:, left, :3], axis=0)
    if not (x or z):
        return poses
    return _transform(poses, _rotation(3, 0, 2, -math.atan2(z, x)) / math.hypot(x, y, z))


class PoseAugmenter:
    """Rotates and stretches a clip of this `skeleton`, changes its speed, and drops some of its points.

    Given a `mirror`, it also mirrors half of the clips.
    """

    def __init__(self, skeleton: Skeleton, mirror: Mirror | None = None) -> None:
        self._axes, self._mirror = skeleton.axes, mirror
        # Estimators lose a hand or a face as a whole, and the points of the body one by one.
        whole_parts = [points for role in ("left_hand", "right_hand", "face") if (points := skeleton.indices(role))]
        body_points = [[point] for point in skeleton.indices("body")]
        self._lost_together = whole_parts + body_points
        self._drop_chances = np.repeat([_PART_DROP_CHANCE, _POINT_DROP_CHANCE], [len(whole_parts), len(body_points)])

    def __call__(self, poses: np.ndarray, random: np.random.Generator, keep_speed: bool = False) -> np.ndarray:
        """Return a varied copy of `poses`. All frames get one rotation and one stretch.

        With `keep_speed` each frame stays in its place, as poses that are read beside their video must.
        """
        if self._mirror and random.random() < 0.5:  # before the rotation, which a face would otherwise keep unmirrored
            poses = self._mirror(poses)
        poses = _transform(poses if keep_speed else _change_speed(poses, random), self._draw_transformation(random))
        for group in np.flatnonzero(random.random(len(self._lost_together)) < self._drop_chances):
            _drop(poses, self._lost_together[group], random)
        return poses

    def _draw_transformation(self, random: np.random.Generator) -> np.ndarray:
        """Stretch each axis by itself, which changes the aspect, and rotate in the picture or, with depth, in space."""
        matrix = np.diag(_MAX_STRETCH ** random.uniform(-1, 1, self._axes))
        for one, other in [(0, 1), (0, 2), (1, 2)] if self._axes == 3 else [(0, 1)]:
            matrix = _rotation(self._axes, one, other, math.radians(random.uniform(-1, 1) * _MAX_DEGREES)) @ matrix
        return matrix


class SignVariation:
    """Varies a clip of one sign in ways that would spoil a sentence, in which every sign and its place count.

    Signers begin and end a sign at different points of its movement, and differ in where and how large they make it.
    They differ in build too, so each other joint of the body is shifted by itself.
    """

    def __init__(self, skeleton: Skeleton) -> None:
        self._arms: list[tuple[int, np.ndarray]] = []  # a wrist, and the share of its move that each point follows
        for side in ("left", "right"):
            if (wrist := skeleton.joint(f"{side}_wrist")) is None:
                continue
            shares = np.zeros((len(skeleton), 1), np.float32)
            shares[[wrist, *skeleton.indices(f"{side}_hand")]] = 1
            for name, share in {"elbow": 0.5, **dict.fromkeys(_BEYOND_THE_WRIST, 1)}.items():
                if (joint := skeleton.joint(f"{side}_{name}")) is not None:
                    shares[joint] = share
            self._arms.append((wrist, shares))
        self._joints = [n for n in skeleton.indices("body") if all(shares[n] < 1 for _, shares in self._arms)]

    def __call__(self, poses: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Return an excerpt of `poses` in which each hand, with its shape kept, takes a shifted and resized path."""
        length = max(1, round(len(poses) * random.uniform(_LEAST_EXCERPT, 1)))
        start = int(random.integers(len(poses) - length + 1))
        poses = poses[start : start + length].copy()
        places = poses[..., :-1]
        known = places.any(2, keepdims=True)  # a point that is never seen stays at the origin
        for wrist, shares in self._arms:
            path = places[:, wrist] - places[:, wrist].mean(0)
            shift = random.normal(0, _PLACE_DEVIATION, path.shape[1])
            move = path * (_MAX_ENLARGEMENT ** random.uniform(-1, 1) - 1) + shift
            places += move[:, None].astype(places.dtype) * (shares * known)
        build = random.normal(0, _PLACE_DEVIATION, places[0, self._joints].shape).astype(places.dtype)
        places[:, self._joints] += build * known[:, self._joints]
        return poses


def _rotation(axes: int, one: int, other: int, angle: float) -> np.ndarray:
    """Return the matrix that turns the axis `one` towards the axis `other`."""
    matrix = np.eye(axes)
    matrix[one, one] = matrix[other, other] = math.cos(angle)
    matrix[other, one], matrix[one, other] = math.sin(angle), -math.sin(angle)
    return matrix


def _transform(poses: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    whole = np.eye(poses.shape[2], dtype=poses.dtype)
    whole[:-1, :-1] = matrix.T
    return (poses.reshape(-1, len(whole)) @ whole).reshape(poses.shape)


def _change_speed(poses: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Repeat or skip frames, evenly."""
    length = max(1, round(len(poses) * _MAX_SPEED_UP ** random.uniform(-1, 1)))
    return poses[((np.arange(length) + random.random()) * len(poses) / length).astype(int).clip(max=len(poses) - 1)]


def _drop(poses: np.ndarray, points: list[int], random: np.random.Generator) -> None:
    """Make `points` missing for up to half of the clip or for all of it, in the way that missing points are read."""
    if random.random() < _WHOLE_CLIP_SHARE or len(poses) == 1:
        poses[:, points] = 0
        return
    length = int(random.integers(1, len(poses) // 2 + 1))
    start = int(random.integers(len(poses) - length + 1))
    end = start + length
    before, after = poses[start - 1 if start else end, points], poses[end if end < len(poses) else start - 1, points]
    poses[start:end, points] = before + (after - before) * (np.arange(1, length + 1) / (length + 1))[:, None, None]
    poses[start:end, points, -1] = 0
