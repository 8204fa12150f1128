"""Frames from a video file: cut by time, brought to the corpus's frame rate, and turned upright."""

import struct
from collections import deque
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property, reduce
from itertools import chain
from pathlib import Path
from typing import Any

import av
from av.container import InputContainer
from av.video.reformatter import VideoReformatter
from PIL import Image

from fairseq_divslt.media.cut_off import check_whole
from fairseq_divslt.media.frames import SLACK, USUAL_RATE, Cut, Excerpt, RawFrame, check_cut, ticks_before
from fairseq_divslt.media.poses.keypoint_files import KEYPOINT_SUFFIXES
from fairseq_divslt.storage.limits import check_frame_size, check_length

VIDEO_SUFFIXES = (".mp4", ".mov", ".m4v", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".wmv", ".mts", ".mxf", ".ogv")

_CLOCK_RATE = 1000  # FFmpeg gives this as the frame rate of a browser's recording, which states none


def open_recording(path: str) -> InputContainer:
    """Open a sound or video file. Only local files are read, whatever a playlist posing as a recording asks for."""
    old = int(av.__version__.split(".")[0]) < 19  # these fail on a tag that is not UTF-8, unless told otherwise
    lenient: dict[str, Any] = {"metadata_errors": "ignore"} if old else {}
    return av.open(f"file:{path}", "r", container_options={"protocol_whitelist": "file"}, **lenient)


def picture_stream(container: InputContainer) -> av.VideoStream | None:
    """Return the stream of a recording's moving picture, if it has one. FFmpeg lists cover art as video too."""
    still = av.stream.Disposition.attached_pic | av.stream.Disposition.timed_thumbnails
    return next((stream for stream in container.streams.video if not stream.disposition & still), None)


def clock_zero(container: InputContainer) -> float:
    """Return the time stamp, in seconds, at which a player's clock shows 0: that of the track that starts first."""
    return (container.start_time or 0) / av.time_base


class Video(AbstractContextManager["Video"]):
    """An open video file. Times are in seconds on a player's clock, as those of subtitles and of ELAN are."""

    _first_picture: "VideoPicture | None" = None
    _path: Path | None = None  # a pipe has none

    def __init__(self, path: str) -> None:
        try:
            self._container, self._path = open_recording(path), Path(path)
        except av.InvalidDataError:
            if Path(path).suffix.lower() in ("", *VIDEO_SUFFIXES):
                raise
            poses = ", ".join((".pose", *KEYPOINT_SUFFIXES))
            raise ValueError(f"it is no video; a model of features reads .npy, and one of poses {poses}") from None

    def __exit__(self, *_: object) -> None:
        self._container.close()

    @cached_property
    def _stream(self) -> av.VideoStream:
        if (stream := picture_stream(self._container)) is None:
            raise ValueError("it holds no video" + (", only cover art" if self._container.streams.video else ""))
        return stream

    @property
    def rate(self) -> float:
        """The frames a second. Frames go by their own times, so the usual rate serves where the file states none."""
        stated = (self._stream.average_rate, self._stream.guessed_rate)
        return next((float(rate) for rate in stated if rate and rate < _CLOCK_RATE), USUAL_RATE)

    @cached_property
    def _delay(self) -> float:
        """The time of the first frame, which is above 0 where the sound starts first.

        It counts in whole frames, so that the few milliseconds by which encoders pad the sound move no cut.
        """
        late = float((self._stream.start_time or 0) * (self._stream.time_base or 0)) - clock_zero(self._container)
        return max(int((late + SLACK) * self.rate), 0) / self.rate

    @property
    def _stamps_are_out_of_order(self) -> bool:
        """Whether this is AVI with B-frames, which stamps its frames in the order of storage, and not of showing."""
        return self._container.format.name == "avi" and self._stream.codec_context.has_b_frames

    def raw_frames(self) -> Iterator[RawFrame]:
        """Yield every frame of the file with its times, however many there are."""
        for frame, time, until in self._cut(Cut()):
            yield RawFrame(time, until, self._picture(frame))

    def pictures(self, clip: Excerpt) -> Iterator["VideoPicture"]:
        """Yield the clip's frames, dropped or repeated to give `clip.rate` a second.

        In a cut that starts before the picture does, the first frame stands still until its time, as in a player.
        """
        if end := self._stated_end():
            check_cut(clip, end)
            check_length((min(clip.end or end, end) - (clip.start or 0)) * (clip.rate or self.rate))
        count, first = 0, clip.start if clip.start is not None and clip.start < self._delay else None
        for frame, time, until in self._cut(clip):
            first = time if first is None else first
            total = max(ticks_before(until - first, clip.rate), count, 1) if clip.rate else count + 1
            check_length(total)
            yield from [self._picture(frame)] * (total - count)
            count = total

    def _picture(self, frame: av.VideoFrame) -> "VideoPicture":
        """Wrap a frame. All are turned as the first is, and share one scaler, which is slow to set up."""
        if self._first_picture is None:
            frame.reformat(16, 16, "rgb24")  # FFmpeg decodes some colour spaces that it cannot convert
            stretch = self._stream.sample_aspect_ratio or Fraction(1)
            self._first_picture = VideoPicture(frame, VideoReformatter(), _upright_turns(frame), stretch)
        return replace(self._first_picture, frame=frame)

    def _cut(self, clip: Excerpt) -> Iterator[tuple[av.VideoFrame, float, float]]:
        """Yield each frame from start to end, with the times when it appears and when it goes."""
        check_frame_size(self._stream.codec_context.width, self._stream.codec_context.height)
        held = None
        frame, time = None, 0.0
        for frame, time in self._decode_from(clip.start or 0):
            check_frame_size(frame.width, frame.height)
            if held:
                yield *held, time
            if clip.end is not None and time + SLACK >= clip.end:
                return
            if time + SLACK >= (clip.start or 0):
                held = frame, time
        reached = time + self._duration_of(frame) if frame else 0
        if (stated := self._stated_end()) and reached < stated - 0.1 - 2 / self.rate:
            raise ValueError(f"it is cut short: it stops after {reached:.2f} of its {stated:.2f} seconds")
        if self._container.format.name == "asf" and self._path and self._path.is_file():
            with open_recording(str(self._path)) as container:  # WMV states only the length of its longest track
                check_whole(container, self._path)
        check_cut(clip, reached)
        if held:
            yield *held, reached

    def _decode_from(self, start: float) -> Iterator[tuple[av.VideoFrame, float]]:
        """Begin at or before `start`. A seek can land late in a file without an index, and is then tried earlier."""
        stream = self._stream
        if start <= self._delay or not stream.time_base or self._stamps_are_out_of_order:
            return self._decode()
        if stream.start_time is None:
            raise ValueError("its frames carry no times to cut by")
        margin = 0.0
        while True:
            stamp = stream.start_time + int((start - self._delay - margin) / stream.time_base)
            self._container.seek(stamp, stream=stream)
            frames = self._decode()
            first = next(frames, None)
            if (first and first[1] <= start + SLACK) or margin > start:
                return chain([first] if first else [], frames)
            margin = 2 * margin + 1

    def _decode(self) -> Iterator[tuple[av.VideoFrame, float]]:
        stream = self._stream
        reordered = self._stamps_are_out_of_order
        stored_at: deque[int | None] = deque()
        time = self._delay - 1 / self.rate
        for packet in self._container.demux(stream):
            if packet.is_corrupt:
                raise ValueError("it is cut short, or damaged")
            if reordered:
                stored_at.append(packet.dts)
            for frame in packet.decode():
                assert isinstance(frame, av.VideoFrame)
                stamp = stored_at.popleft() if stored_at else frame.pts
                if stamp is not None and stream.time_base:
                    time = self._delay + float((stamp - (stream.start_time or 0)) * stream.time_base)
                else:
                    time += 1 / self.rate
                yield frame, time

    def _duration_of(self, frame: av.VideoFrame) -> float:
        stated = getattr(frame, "duration", None)  # absent from early releases of PyAV
        return float(stated * self._stream.time_base) if stated and self._stream.time_base else 1 / self.rate

    def _stated_end(self) -> float | None:
        """Return when the picture ends, if the header states it. Elsewhere FFmpeg guesses, or gives the sound's end."""
        stream, formats = self._stream, self._container.format.name.split(",")
        if not stream.time_base:
            return None
        if "avi" in formats and stream.frames:
            return self._delay + float(stream.frames * stream.time_base)
        if "mp4" in formats and stream.duration:
            return self._delay + float(stream.duration * stream.time_base)
        if "matroska" in formats and (tag := stream.metadata.get("DURATION")):  # the time of the end
            hours, minutes, seconds = map(float, tag.split(":"))
            first = float((stream.start_time or 0) * stream.time_base)
            return self._delay + 3600 * hours + 60 * minutes + seconds - first
        return None


@dataclass(frozen=True)
class VideoPicture:
    """A `frames.Picture`: a decoded frame, the `turns` that bring it upright, and the `stretch` to square pixels."""

    frame: av.VideoFrame
    scaler: VideoReformatter
    turns: list[Image.Transpose]
    stretch: Fraction

    def whole(self, enough: int | None = None) -> Image.Image:
        width, height = max(round(self.frame.width * self.stretch), 1), self.frame.height
        check_frame_size(width, height)
        halvings = max(max(width, height) // enough, 1).bit_length() - 1 if enough else 0
        image = self._scaled(max(width >> halvings, 1), max(height >> halvings, 1))
        image.info["size"] = (height, width) if Image.Transpose.TRANSPOSE in self.turns else (width, height)
        return image

    def square(self, side: int) -> Image.Image:
        return self._scaled(side, side)

    def _scaled(self, width: int, height: int) -> Image.Image:
        pixels = self.scaler.reformat(self.frame, width, height, "rgb24").to_ndarray()
        return reduce(Image.Image.transpose, self.turns, Image.fromarray(pixels))


def _upright_turns(frame: av.VideoFrame) -> list[Image.Transpose]:
    """Return the turns that bring a phone's picture upright. `frame.rotation` would misread a mirrored one."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return []
    a, b, _, c, d = struct.unpack_from("5i", bytes(matrix))  # (x, y) is shown at (ax + cy, bx + dy)
    sideways = abs(b) > abs(a)
    steps = {
        Image.Transpose.TRANSPOSE: sideways,
        Image.Transpose.FLIP_LEFT_RIGHT: (c if sideways else a) < 0,
        Image.Transpose.FLIP_TOP_BOTTOM: (b if sideways else d) < 0,
    }
    return [step for step, needed in steps.items() if needed]
