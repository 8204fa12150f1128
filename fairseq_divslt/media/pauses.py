"""Finds sentences in a recording from the pauses between them, frame by frame, so that a live stream can use it too.

Whether someone is signing is judged from the past alone. Poses show where the hands are, and whether anyone is there.
Pictures and features show only that something moves.
"""

import math
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np
from PIL import Image

from fairseq_divslt.errors import UserError
from fairseq_divslt.media.frames import SLACK, Frame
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
            lately, placed = next((p for p in reversed(self._past) if p[0] <= frame.time - _CLIMB_SPAN), (then, now))
            climb = (now - placed)[:, 1] / max(frame.time - lately, _CLIMB_SPAN)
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


def starts_at_rest(poses: Iterable[np.ndarray], skeleton: Skeleton) -> bool | None:
    """Tell whether no hand is above the waist in the first of the `poses` that shows anyone, if one does."""
    body, first = _Body(skeleton), next((points for points in poses if np.isfinite(points).any()), None)
    return None if first is None else not body.raised_hands(body.place(first))


_SHORTEST = 0.3  # seconds of motion that start a sentence; a cut in the picture or a slip of the estimator gives less
_MARGIN = 0.1  # seconds of rest that are kept before and after a sentence
_LONGEST_TRANSITION = 0.8  # seconds that raising or lowering the hands may take
_HOLD_WEIGHT = 1 / 3  # how much time with a raised, still hand counts towards a pause
_LONGEST_FRAME = 0.2  # seconds; the rest of a gap between frames is a pause
_USUAL_LONGEST = 20.0
_MOST_WAITING = 4096  # frames, should their times stand still


@dataclass(frozen=True)
class Pauses:
    """Says what ends a sentence.

    A rest of `pause` seconds does. Once a sentence has lasted half of `longest` seconds, ever shorter rests do, and at
    `longest` it ends in any case. A `sensitivity` above 1 takes smaller movements for signing. With `trim`, a
    sentence leaves out the raising of the hands before it and their lowering after it, which only poses show.
    """

    pause: float = 0.6
    longest: float | None = None  # by default, it follows from the clips that the model was trained on
    sensitivity: float = 1.0
    trim: bool | None = None  # by default, unless the model's training clips start with lowered hands

    def __post_init__(self) -> None:
        for flag, value in {"pause": self.pause, "longest": self.longest, "sensitivity": self.sensitivity}.items():
            if value is not None and not 0 < value < math.inf:
                raise UserError(f"--{flag} must be above 0, not {value:g}.")
        if self.longest is not None and self.longest < 1:
            raise UserError(f"--longest must be at least 1 second, not {self.longest:g}.")


@dataclass(frozen=True)
class Found:
    """The `frames` that have turned out to belong to the current sentence, and whether that `ends` with them."""

    frames: list[Frame]
    ends: bool = False
    by_length: bool = False  # it ends in mid-signing, because it has grown too long


class PauseWatcher:
    """Passes on the frames of sentences, and drops those of rest. `meter` tells which is which.

    Frames wait while it is unknown whether motion starts a sentence, or whether rest ends one.
    """

    def __init__(self, meter: Callable[[Frame], Activity], pauses: Pauses) -> None:
        self._meter, self._pause, self._longest = meter, pauses.pause, pauses.longest or _USUAL_LONGEST
        self._trims = bool(pauses.trim)
        self._waiting: deque[Frame] = deque(maxlen=_MOST_WAITING)
        self._previous: float | None = None  # the time of the frame before
        self._was_at_rest = True
        self._forget_sentence()

    def _forget_sentence(self) -> None:
        self.signing = False  # whether a sentence has given frames, and not ended
        self._onset: float | None = None  # the time of its first motion
        self._start = self._end = -math.inf  # the times of the first and the last frame that are known to belong
        self._fall: float | None = None  # the time since which the hands have been falling
        self._rising = False  # whether the hands have only risen since they left their rest
        self._moved = self._quiet = 0.0

    def push(self, frame: Frame) -> Found:
        """Take the next frame."""
        activity = self._meter(frame)
        elapsed = frame.end - frame.time if self._previous is None else frame.time - self._previous
        self._previous, seconds = frame.time, min(elapsed, max(_LONGEST_FRAME, frame.end - frame.time))
        self._quiet += elapsed - seconds
        if elapsed > seconds and self._quiet >= self._pause:  # the frames stopped, and this one is of another sentence
            found = self.finish()
            self._waiting.append(frame)
            return found
        self._waiting.append(frame)
        if activity.moves:
            self._moved, self._quiet = self._moved + seconds, 0.0
        else:
            self._quiet += seconds * (_HOLD_WEIGHT if activity is Activity.HOLD else 1)
        self._move_bounds(frame.time, activity)
        age = 0 if self._onset is None else frame.time - self._onset
        is_over = self._quiet + SLACK >= self._pause * min(1, 2 * (1 - age / self._longest))
        if is_over and activity.moves:  # it is cut in mid-signing, so a fall was no lowering of the hands
            self._end = frame.time
        frames = self._release(frame.time)
        self.signing = self.signing or bool(frames)
        found = Found(frames, is_over and self.signing, by_length=activity.moves)
        if is_over:
            self._forget_sentence()
        return found

    def wait(self, until: float) -> Found:
        """Learn that no frame has come `until` this time, which ends the sentence if that is as long as a pause."""
        has_paused = self._previous is not None and self._quiet + until - self._previous >= self._pause + _LONGEST_FRAME
        return self.finish() if has_paused else Found([])

    def finish(self) -> Found:
        """End the current sentence, if there is one, because the recording has ended."""
        found = Found([], self.signing)
        self._waiting.clear()
        self._forget_sentence()
        return found

    def restart(self, time: float) -> None:
        """Count the sentence's length from `time`, since another finder has ended the one before there."""
        self._onset, self._rising = time, False

    def _move_bounds(self, now: float, activity: Activity) -> None:
        """Update the times between which frames belong to the sentence."""
        if self._onset is None and activity.moves:
            self._onset, self._start, self._rising = now, now - _MARGIN, self._trims and self._was_at_rest
        self._was_at_rest = activity is Activity.REST
        if self._onset is None or activity is Activity.REST:
            self._fall = None
            return
        self._rising = self._rising and activity is Activity.RISE and now - self._onset < _LONGEST_TRANSITION
        self._fall = (now if self._fall is None else self._fall) if activity is Activity.FALL else None
        if self._rising:
            self._start = now
        elif self._trims and self._fall is not None and now - self._fall < _LONGEST_TRANSITION:
            self._end = max(min(self._end, self._fall - 2 * SLACK), self._start)
        else:
            self._end = now + _MARGIN

    def _release(self, now: float) -> list[Frame]:
        """Drop the waiting frames that come before the sentence, and return those that are known to be in it."""
        start = now - _MARGIN if self._onset is None else self._start
        while self._waiting and self._waiting[0].time < start - SLACK:
            self._waiting.popleft()
        frames = []
        while self._waiting and self._moved + SLACK >= _SHORTEST and self._waiting[0].time <= self._end + SLACK:
            frames.append(self._waiting.popleft())
        return frames
