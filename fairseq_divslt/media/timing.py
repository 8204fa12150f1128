"""Cutting by time and changing the frame rate, alike for videos and poses."""

import math
from dataclasses import dataclass
from typing import Protocol

SLACK = 1e-3  # seconds: a frame at exactly `start` belongs to the clip, however its time was rounded
_OVERRUN = 1.0  # seconds by which `end` may pass the end of a recording, as subtitles' times do
_JITTER = 0.1  # of a frame: a frame stamped this much too late still serves its tick


class Excerpt(Protocol):
    """A stretch of a recording, and the frame rate at which to read it. A corpus's clip is one."""

    path: str
    start: float | None  # in seconds; None is the recording's own start
    end: float | None
    rate: float | None  # frames a second; None is the recording's own rate


@dataclass
class Cut:
    """An excerpt that belongs to no corpus. By default it is all of a recording, at its own frame rate."""

    path: str = ""
    start: float | None = None
    end: float | None = None
    rate: float | None = None


def ticks_before(time: float, rate: float) -> int:
    """Count the ticks of a clock, `rate` a second and the first at 0, that come before `time`.

    At each tick a clip shows its latest frame. So a frame is repeated for, or dropped by, the ticks until the next.
    """
    return math.ceil(time * rate - _JITTER)


def check_cut(clip: Excerpt, duration: float) -> None:
    """Refuse times that lie outside a recording of `duration` seconds."""
    for name, time, latest in (("start", clip.start, duration - SLACK), ("end", clip.end, duration + _OVERRUN)):
        if time and time > latest:
            raise ValueError(f"it lasts {duration:.2f} seconds, and the clip's {name} is at {time:g}")
