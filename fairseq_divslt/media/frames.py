"""Defines frames and their times: cutting a recording, and bringing a file's or a camera's frames to a frame rate.

A *raw frame* is what the file or the camera gives. A *frame* is what a model reads at one tick of its own frame rate.
Times are in seconds.
"""

import math
import re
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from time import monotonic
from typing import Protocol, TypeVar

import numpy as np
from PIL import Image

from fairseq_divslt.errors import logger
from fairseq_divslt.media.poses.skeleton import Skeleton

SLACK = 1e-3  # seconds: a frame at exactly `start` belongs to the clip, however its time was rounded
_OVERRUN = 1.0  # seconds by which `end` may pass the end of a recording, as subtitles' times do
_JITTER = 0.1  # of a frame: a frame stamped this much too late still serves its tick

USUAL_RATE = 25.0  # frames a second, where neither a file nor a model states any

CROP = re.compile(r"left|right|([1-9]\d*)x([1-9]\d*)\+(\d+)\+(\d+)")  # a half, or WIDTHxHEIGHT+X+Y in pixels

_LONGEST_GAP = 1.0  # seconds without a raw frame that are bridged by repeating the next one
_LONGEST_HOLD = 5.0  # seconds for which one raw frame is repeated
_LONGEST_WAIT = 2.0  # seconds by which a live frame may lag behind the newest, before it is dropped
_MOST_WAITING = 200  # frames, enough for those that piled up while the model was loaded
_Item = TypeVar("_Item")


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


class Picture(Protocol):
    """A picture whose pixels are converted only if they are needed."""

    def whole(self, enough: int | None = None) -> Image.Image:
        """Return it as a player shows it: upright, in RGB, and at its own size.

        A video's is halved for as long as its longer side stays `enough`. `info["size"]` then has its own size.
        """

    def square(self, side: int) -> Image.Image:
        """Return it upright and in RGB, squeezed into a square as the frames of training were."""


@dataclass(frozen=True)
class CroppedPicture:
    """A `Picture` that shows the part of an upright `picture` which `crop` names, in the form of CROP."""

    picture: Picture
    crop: str

    def whole(self, enough: int | None = None) -> Image.Image:
        image = self.picture.whole()
        width, height, x, y = max(image.width // 2, 1), image.height, image.width // 2 * (self.crop == "right"), 0
        width, height, x, y = map(int, re.findall(r"\d+", self.crop) or (width, height, x, y))
        if x + width > image.width or y + height > image.height:
            raise ValueError(f"the crop {self.crop} reaches outside its {image.width}x{image.height} pixels")
        image.info.pop("size", None)
        return image.crop((x, y, x + width, y + height))

    def square(self, side: int) -> Image.Image:
        return self.whole().resize((side, side), Image.Resampling.BILINEAR)


@dataclass(frozen=True, eq=False)
class RawFrame:
    """A picture, a pose or a vector of features, which is shown from `time` to `end`.

    A camera cannot tell how long a frame will last, and gives its time for both. A pose is (points, axes), with NaN
    where a point is not seen. Its points are those of `skeleton` or, without that, the model's own.
    """

    time: float
    end: float
    content: Picture | Image.Image | np.ndarray
    skeleton: Skeleton | None = None


@dataclass(frozen=True, eq=False)
class Frame:
    """A model's input from `time` to `end`: a resized picture, features, or the points of `skeleton` as they lie."""

    time: float
    end: float
    values: np.ndarray
    skeleton: Skeleton | None = None
    thumbnail: np.ndarray | None = None  # of the picture, in grey, where that is needed to see motion
    poses: "Frame | None" = None  # the second input of a model that reads poses beside pictures or features


class FrameClock:
    """Drops and repeats raw frames to give `rate` a second, as reading a whole clip does. Without one, it keeps all."""

    def __init__(self, rate: float | None) -> None:
        self._rate = rate
        self._latest = self._first = -math.inf
        self._ticks = 0

    def spans(self, raw: RawFrame) -> list[tuple[float, float]]:
        """Return the start and the end of each frame that `raw` stands for. Raise ValueError if time runs backwards."""
        if not (math.isfinite(raw.time) and math.isfinite(raw.end)):
            raise ValueError("a frame's time is not a number")
        if raw.time < self._latest - _LONGEST_GAP:  # the stamps of a damaged file step back by a frame or two
            raise ValueError(f"a frame at {raw.time:.3f} seconds follows one at {self._latest:.3f}")
        time = self._latest = max(self._latest, raw.time)
        end = max(time, raw.end)
        if not (rate := self._rate):
            return [(time, end)]
        if time > self._first + self._ticks / rate + _LONGEST_GAP:
            self._first, self._ticks = time, 0
        since = min(end, time + _LONGEST_HOLD) - self._first
        due = ticks_before(since, rate) if raw.end != raw.time else int((since + SLACK) * rate) + 1
        ticks, self._ticks = range(self._ticks, max(due, 1)), max(due, 1, self._ticks)
        return [(self._first + tick / rate, self._first + (tick + 1) / rate) for tick in ticks]


def ahead(items: Iterable[_Item], most: int = 8) -> Iterator[_Item]:
    """Yield the `items`, of which a thread makes up to so many in advance. Its error comes in its place among them."""
    thread, source = ThreadPoolExecutor(1), iter(items)
    try:
        coming = deque(thread.submit(next, source, None) for _ in range(most))
        while (item := coming.popleft().result()) is not None:
            coming.append(thread.submit(next, source, None))
            yield item
    finally:
        thread.shutdown(wait=False, cancel_futures=True)


def keeping_up(frames: Iterator[RawFrame]) -> Iterator[RawFrame]:
    """Yield live `frames`, but for those that have waited too long for the caller.

    Frames are live while they come no faster than they are shown. So a file that is piped in loses none.
    """
    newest, dropped = -math.inf, 0

    def watched() -> Iterator[RawFrame]:
        nonlocal newest
        pace, asked = 0.0, monotonic()  # a running mean of the wait for a frame, over the time that it is shown
        for raw in frames:
            pace += (min((monotonic() - asked) / max(raw.end - raw.time, SLACK), 4) - pace) / 20
            newest = raw.time if pace > 0.8 else newest
            yield raw
            asked = monotonic()

    for raw in ahead(watched(), _MOST_WAITING):
        if raw.time >= newest - _LONGEST_WAIT:
            yield raw
        elif (dropped := dropped + 1) == 1:
            logger.warning("warning: the machine is falling behind. Frames are dropped, so signs may be missed.")
    if dropped:
        logger.warning("%d frames were dropped. For a recording, use `divslt simul translate`.", dropped)
