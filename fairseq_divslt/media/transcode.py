"""Converts any recording to what every browser plays: 16-bit WAV, or H.264 in MP4.

A recording that cannot be converted raises OSError, EOFError, one of FFmpeg's errors, or a ValueError that says why.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import reduce
from pathlib import Path

import av
from av.container import InputContainer
from PIL import Image

from fairseq_divslt.media.audio import Sound, collect_sound, decode_sound
from fairseq_divslt.media.cut_off import check_whole
from fairseq_divslt.media.frame_folders import frame_files, read_image
from fairseq_divslt.media.frames import USUAL_RATE
from fairseq_divslt.media.h264 import TimedPicture, encode_mp4
from fairseq_divslt.media.timing import Cut
from fairseq_divslt.media.video import Video, clock_zero, open_recording, picture_stream, upright_turns

MAX_SECONDS = 300

_MAX_RATE = 60  # frames a second; faster video is thinned


class NoSoundError(ValueError):
    """A sound file is whole, but holds no samples."""


@dataclass(frozen=True)
class Playable:
    """A converted recording."""

    kind: str  # audio or video
    content: bytes
    turned_down: bool = False  # whether the sound was above full scale
    has_sound: bool = True


def is_recording(path: Path) -> bool:
    """Tell whether the file opens as sound or moving pictures, whatever its name."""
    try:
        with open_recording(str(path)) as container:
            return _holds_recording(container)
    except (OSError, ValueError, EOFError, av.FFmpegError):
        return False


def _holds_recording(container: InputContainer) -> bool:
    """Rule out still images and plain text, which FFmpeg also opens as video."""
    name = container.format.name
    is_still = name in ("tty", "image2") or name.endswith("_pipe")
    return not is_still and bool(container.streams.audio or picture_stream(container))


def transcode(path: Path, start: float | None = None, end: float | None = None, rate: float | None = None) -> Playable:
    """Convert a file, or a folder of frames that plays at `rate` frames a second.

    `start` and `end` cut a file, in seconds as a player counts them.
    """
    if path.is_dir():
        return Playable("video", encode_mp4(_folder_pictures(path, rate or USUAL_RATE)), has_sound=False)
    cut = Cut(str(path), start or 0, end)
    with open_recording(cut.path) as container:
        if not _holds_recording(container):
            raise ValueError("it holds neither sound nor moving pictures")
        length = (container.duration or 0) / av.time_base
        _check_length(min(end or length, length) - (start or 0))
        has_picture = picture_stream(container) is not None
        if not (has_picture and (start or end)):  # a cut needs only its own part of a long video
            check_whole(container, path)
    sound = _read_sound(cut)
    turned_down = sound is not None and sound.peak > 1
    sound = sound and sound.within_full_scale()
    if has_picture:
        return Playable("video", encode_mp4(_video_pictures(cut), sound), turned_down, sound is not None)
    if sound is None:
        raise NoSoundError("it is empty")
    return Playable("audio", sound.to_wav(), turned_down)


def _check_length(seconds: float) -> None:
    if seconds > MAX_SECONDS:
        raise ValueError(f"it is over {MAX_SECONDS} seconds long")


def _read_sound(cut: Cut) -> Sound | None:
    """Return the cut's sound from its start on, or None if it has none."""
    length = None if cut.end is None else cut.end - (cut.start or 0)

    def wanted(frames: Iterable[av.AudioFrame]) -> Iterator[av.AudioFrame]:
        seconds = 0.0
        for frame in frames:
            time = seconds if frame.time is None else frame.time - start
            if length is not None and time >= length:
                return
            if not cut.start or time + frame.samples / frame.sample_rate > 0:
                _check_length(max(abs(time), seconds))
                seconds += frame.samples / frame.sample_rate
                yield frame

    with open_recording(cut.path) as container:
        start = clock_zero(container) + (cut.start or 0)  # as the file's time stamps count
        if cut.start:
            container.seek(max(0, int((start - 1) * av.time_base)))  # early, as a seek can land late
        if not (sound := collect_sound(wanted(decode_sound(container)))):
            return None
        if cut.start or picture_stream(container):
            sound = sound.from_time(start)
    sound = sound if length is None else replace(sound, samples=sound.samples[: round(length * sound.rate)])
    return sound if len(sound.samples) else None


def _folder_pictures(folder: Path, rate: float) -> Iterator[TimedPicture]:
    files = frame_files(folder)
    _check_length(len(files) / rate)
    for number, file in enumerate(files):
        yield TimedPicture(number / rate, av.VideoFrame.from_image(read_image(file)))


def _video_pictures(cut: Cut) -> Iterator[TimedPicture]:
    """Yield the frames, cut, checked and turned upright as they are for a model."""
    with Video(cut.path) as video:
        rate, turns, shape = min(video.rate, _MAX_RATE), None, video.pixel_shape
        for number, frame in enumerate(video.frames(replace(cut, rate=rate))):
            _check_length(number / rate)
            turns = upright_turns(frame) if turns is None else turns
            if turns:
                frame = av.VideoFrame.from_image(reduce(Image.Image.transpose, turns, frame.to_image()))
            yield TimedPicture(number / rate, frame, 1 / shape if Image.Transpose.TRANSPOSE in turns else shape)
