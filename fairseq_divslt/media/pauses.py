"""Finds sentences in a recording from the pauses between them, frame by frame, so that a live stream can use it too."""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from fairseq_divslt.errors import UserError
from fairseq_divslt.media.frames import Frame
from fairseq_divslt.media.motion import Activity
from fairseq_divslt.media.timing import SLACK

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
