"""Frames that arrive through a pipe: as a stream of video, or as a line of JSON each."""

import json
from collections.abc import Iterable, Iterator

import av
import numpy as np

from fairseq_divslt.errors import UserError
from fairseq_divslt.media.frames import RawFrame
from fairseq_divslt.media.video import Video
from fairseq_divslt.simul.sources.clips import RawUnit

_PROBE = "100000"  # microseconds of video that FFmpeg may look at before it gives the first frame


class _StandardInput(Video):
    def __init__(self) -> None:
        self._container = av.open("pipe:0", container_options={"protocol_whitelist": "pipe", "analyzeduration": _PROBE})


def piped_video() -> Iterator[RawUnit]:
    """Yield the frames of the video on standard input, as they arrive."""
    try:
        with _StandardInput() as video:
            units = map(RawUnit.of, video.raw_frames())
            if (first := next(units, None)) is None:
                raise ValueError("it has no frames")
            yield first
            yield from units
    except (OSError, ValueError, EOFError, av.FFmpegError) as error:
        raise UserError(
            f"standard input cannot be read as video ({getattr(error, 'strerror', None) or error}). Send a format that "
            "needs no seeking, as `ffmpeg -i INPUT -f nut -` does. For lines of numbers, add --arrays."
        ) from None


def piped_arrays(lines: Iterable[bytes], rate: float) -> Iterator[RawUnit | None]:
    """Yield a frame, `rate` a second, for each line of JSON. An empty line, which ends a source, gives None."""
    count = 0
    for number, line in enumerate(lines, 1):
        if not line.strip():
            count = 0
            yield None
            continue
        try:
            values = np.array(json.loads(line), np.float32)
        except (ValueError, TypeError, OverflowError, RecursionError):
            raise UserError(f"line {number} is no JSON array of numbers. Give one frame a line.") from None
        yield RawUnit.of(RawFrame(count / rate, (count + 1) / rate, values))
        count += 1
