"""Judges, frame by frame and from the past alone, whether someone is signing.

Poses show where the hands are, and whether anyone is there. Pictures and features show only that something moves.
"""

from collections import deque
from enum import Enum, auto

import numpy as np
from PIL import Image

from fairseq_divslt.media.frames import Frame
from fairseq_divslt.media.poses.skeleton import Skeleton

_SPAN = 0.15  # seconds: motion is the change since the latest frame that is at least this old
_LONGEST_REPEAT = 0.2  # seconds for which a repeated frame keeps the verdict on its first showing
_MOST_KEPT = 256  # frames of the past, which bounds the memory if their times do not advance
_THUMBNAIL = 48  # pixels a side
_CHANGED_GREY, _CHANGED_SHARE = 12, 0.003  # a picture moves if this share of it changes by this many levels of 255
_FEATURE_SPEED = 1.2  # standard deviations a second, as the root mean square over the features
_HAND_SPEED = 0.4  # shoulder widths a second
_CLIMB_SPEED, _CLIMB_SPAN = 0.8, 0.06  # the speed of a rise or a fall, and the seconds that it is measured over
_LOWERED, _RAISED = -1.15, -0.7  # a wrist's height over the shoulders, in their widths: the waist, and the chest
_SIZE_KEPT = 0.9  # the weight of the past in the running mean of the signer's size


class Activity(Enum):
    """Lists what a frame can show."""

    REST = auto()  # nobody, lowered hands, or no motion
    HOLD = auto()  # a raised hand that stands still, as it may within a sign
    MOTION = auto()
    RISE = auto()  # motion in which hands go up fast, and none goes down
    FALL = auto()

    @property
    def moves(self) -> bool:
        """Whether it is motion of any kind."""
        return self not in (Activity.REST, Activity.HOLD)


def thumbnail_of(picture: Image.Image) -> np.ndarray:
    """Return the picture in grey, and so small that a camera's noise averages out."""
    return np.asarray(picture.convert("L").resize((_THUMBNAIL, _THUMBNAIL), Image.Resampling.BOX))


class MotionMeter:
    """Tells the activity in each frame of one recording.

    A `sensitivity` of 2 takes half the usual change for motion. `deviations` are the standard deviations that a
    model's features had in training, which give a change in features its scale.
    """

    def __init__(self, sensitivity: float = 1.0, deviations: np.ndarray | None = None) -> None:
        self._sensitivity, self._deviations = sensitivity, deviations
        self._past: deque[tuple[float, np.ndarray]] = deque(maxlen=_MOST_KEPT)
        self._body: _Body | None = None
        self._judged: Frame | None = None
        self._activity = Activity.REST

    def __call__(self, frame: Frame) -> Activity:
        """Return the activity in the next frame."""
        frame = frame.poses or frame
        if self._judged and self._judged.values is frame.values and frame.time < self._judged.time + _LONGEST_REPEAT:
            return self._activity  # a slow camera's frame is repeated, and the signer has not stopped
        self._judged, self._activity = frame, self._judge(frame)
        return self._activity

    def _judge(self, frame: Frame) -> Activity:
        if frame.skeleton is not None:
            self._body = self._body or _Body(frame.skeleton)
            now = self._body.place(frame.values)
        else:
            now = (frame.values if frame.thumbnail is None else frame.thumbnail).astype(np.float32)
        self._past.append((frame.time, now))
        while len(self._past) > 1 and self._past[1][0] <= frame.time - _SPAN:
            self._past.popleft()
        then, before = self._past[0]
        change, seconds = (now - before) * self._sensitivity, max(frame.time - then, _SPAN)
        if self._body:
            lately, then_placed = next(
                (p for p in reversed(self._past) if p[0] <= frame.time - _CLIMB_SPAN), (then, now)
            )
            climb = (now - then_placed)[:, 1] / max(frame.time - lately, _CLIMB_SPAN)
            return self._body.activity(now, change / seconds, climb)
        if frame.thumbnail is not None:  # a change of light moves all pixels alike, so the median is taken off
            moves = (np.abs(change - np.median(change)) > _CHANGED_GREY).mean() > _CHANGED_SHARE
        else:
            scaled = change if self._deviations is None else change / self._deviations
            moves = np.sqrt(np.square(scaled).mean()) > _FEATURE_SPEED * seconds
        return Activity.MOTION if moves else Activity.REST


class _Body:
    """Finds the hands of a `skeleton`. Where that names no shoulders or wrists, the motion of any points counts."""

    def __init__(self, skeleton: Skeleton) -> None:
        def joints(*names: str) -> list[int]:
            return [point for name in names if (point := skeleton.joint(name)) is not None]

        self._shoulders, self._head = joints("left_shoulder", "right_shoulder"), joints("nose", "head")
        sides = ("left", "right")
        hands = [joints(f"{side}_wrist", f"{side}_hand") + skeleton.indices(f"{side}_hand") for side in sides]
        self._hands = [points for points in hands if points]
        self._knows_height = len(self._shoulders) == 2 and bool(self._hands)
        self._hands = self._hands or [list(range(len(skeleton)))]
        self._up = 1.0 if skeleton.depth else -1.0  # until a head is seen: y runs up in space, and down in a picture
        self._size = 0.0

    def place(self, points: np.ndarray) -> np.ndarray:
        """Return x and y in units of the signer's size. With shoulders, they are the origin, and y runs up."""
        if len(self._shoulders) == 2:
            left, right = points[self._shoulders]
            centre, size = (left + right)[:2] / 2, float(np.linalg.norm(left - right))
        else:
            seen = points[np.isfinite(points).all(axis=1), :2]
            centre, size = np.zeros(2), float(np.sqrt(seen.var(axis=0).sum())) if len(seen) else 0.0
        if not size > 0:
            self._size = 0.0
            return np.full((len(points), 2), np.nan)
        self._size = _SIZE_KEPT * self._size + (1 - _SIZE_KEPT) * size if self._size else size
        placed = (points[:, :2] - centre) / self._size
        if self._knows_height and self._head and abs(height := placed[self._head[0], 1]) > 0.1:
            self._up = float(np.sign(height))
        return placed * (1, self._up)

    def raised_hands(self, placed: np.ndarray) -> list[tuple[list[int], int]]:
        """Return the points of each hand that is not lowered, with the first that is seen: as a rule, its wrist."""
        seen = np.isfinite(placed[:, 1])
        hands = [(hand, hand[seen[hand].argmax()]) for hand in self._hands if seen[hand].any()]
        return [(hand, wrist) for hand, wrist in hands if not self._knows_height or placed[wrist, 1] >= _LOWERED]

    def activity(self, placed: np.ndarray, velocity: np.ndarray, climb: np.ndarray) -> Activity:
        """Judge the `placed` points by the more active hand. A lowered hand rests, however it moves."""
        hands = self.raised_hands(placed)
        wrists = [wrist for _, wrist in hands if self._knows_height]
        rises, falls = (climb[wrists] > _CLIMB_SPEED).any(), (climb[wrists] < -_CLIMB_SPEED).any()
        for hand, _ in hands:
            speeds = np.linalg.norm(velocity[hand], axis=1)
            speeds = np.sort(speeds[np.isfinite(speeds)])
            if len(speeds) and speeds[3 * len(speeds) // 4] > _HAND_SPEED:  # fingers may move on a steady wrist
                return Activity.MOTION if rises == falls else Activity.RISE if rises else Activity.FALL
        return Activity.HOLD if (placed[wrists, 1] > _RAISED).any() else Activity.REST


def shows_raised_hand(points: np.ndarray, skeleton: Skeleton) -> bool:
    """Tell whether the pose `points` has a hand above the waist."""
    body = _Body(skeleton)
    return bool(body.raised_hands(body.place(points)))
