"""Converts any recording to what every browser plays: 16-bit WAV, or H.264 in MP4.

A recording that cannot be converted raises OSError, EOFError, one of FFmpeg's errors, or a ValueError that says why.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import reduce
from pathlib import Path

import av
from av.container import InputContainer
from PIL import Image, ImageOps

from fairseq_divslt.media.audio import Sound, collect_sound
from fairseq_divslt.media.cut_off import check_ending, whole_sound
from fairseq_divslt.media.frame_folders import check_image, frame_files
from fairseq_divslt.media.h264 import Picture, encode_mp4
from fairseq_divslt.media.video import Video, open_recording, picture_stream, upright_turns

MAX_SECONDS = 300

_MAX_RATE = 60  # frames a second; faster video is thinned
_FOLDER_RATE = 25  # where no corpus states one; as in PHOENIX-2014T
_ENCODER_DELAY = 0.1  # seconds; sound that starts no longer before the picture is only its encoder's padding


class NoSoundError(ValueError):
    """A sound file is whole, but holds no samples."""


@dataclass(frozen=True)
class Playable:
    """A converted recording."""

    kind: str  # audio or video
    content: bytes
    turned_down: bool = False  # whether the sound was above full scale


@dataclass
class _Excerpt:
    """The stretch to convert, as `timing.Excerpt` describes it."""

    path: str
    start: float | None
    end: float | None
    rate: float | None


def is_recording(path: Path) -> bool:
    """Whether the file opens as sound or moving pictures, whatever its name."""
    try:
        with open_recording(str(path)) as container:
            return _holds_recording(container)
    except (OSError, ValueError, EOFError, av.FFmpegError):
        return False


def _holds_recording(container: InputContainer) -> bool:
    """FFmpeg also opens still images and plain text as video."""
    name = container.format.name
    is_still = name in ("tty", "image2") or name.endswith("_pipe")
    return not is_still and bool(container.streams.audio or picture_stream(container))


def transcode(path: Path, start: float | None = None, end: float | None = None, rate: float | None = None) -> Playable:
    """Convert a file, or a folder of frames that plays at `rate` frames a second.

    `start` and `end` cut a file, in seconds from its first picture or, if it has none, from its first sound.
    """
    if path.is_dir():
        return Playable("video", encode_mp4(_folder_pictures(path, rate or _FOLDER_RATE)))
    check_ending(path)
    with open_recording(str(path)) as container:
        if not _holds_recording(container):
            raise ValueError("it holds neither sound nor moving pictures")
        length = (container.duration or 0) / av.time_base
        _check_length(min(end or length, length) - (start or 0))
        excerpt, stream = _Excerpt(str(path), start, end, None), picture_stream(container)
        leading = stream or container.streams.audio[0]
        zero = float((leading.start_time or 0) * (leading.time_base or 0)) + (start or 0)  # on the file's clock
        sound = _read_sound(container, excerpt, zero, alone=stream is None) if container.streams.audio else None
        pixel_shape = (stream and stream.sample_aspect_ratio) or Fraction(1)
    turned_down = sound is not None and sound.peak > 1
    sound = sound and sound.within_full_scale()
    if stream is None:
        if sound is None:
            raise NoSoundError("it is empty")
        return Playable("audio", (sound.from_time(zero) if start else sound).to_wav(), turned_down)
    lead = zero - sound.start if sound and not start and zero - sound.start > _ENCODER_DELAY else 0
    pictures = _held_back(_video_pictures(excerpt, pixel_shape), lead)
    return Playable("video", encode_mp4(pictures, sound and sound.from_time(zero - lead)), turned_down)


def _check_length(seconds: float) -> None:
    if seconds > MAX_SECONDS:
        raise ValueError(f"it is over {MAX_SECONDS} seconds long")


def _read_sound(container: InputContainer, excerpt: _Excerpt, zero: float, alone: bool) -> Sound | None:
    """Read the excerpt's sound, which starts at `zero` on the file's clock. `alone` says that there is no picture."""
    length = None if excerpt.end is None else excerpt.end - (excerpt.start or 0)

    def wanted(frames: Iterable[av.AudioFrame]) -> Iterator[av.AudioFrame]:
        seconds = 0.0
        for frame in frames:
            time = seconds if frame.time is None else frame.time - zero
            if length is not None and time >= length:
                return
            if not excerpt.start or time + frame.samples / frame.sample_rate > 0:
                _check_length(max(abs(time), seconds))
                seconds += frame.samples / frame.sample_rate
                yield frame

    if excerpt.start:
        container.seek(max(0, int((zero - 1) * av.time_base)))  # early, as a seek can land late
    whole = alone and not excerpt.start
    sound = collect_sound(wanted(whole_sound(container, Path(excerpt.path)) if whole else container.decode(audio=0)))
    if sound and length is not None:
        return replace(sound, samples=sound.samples[: round((zero + length - sound.start) * sound.rate)])
    return sound


def _folder_pictures(folder: Path, rate: float) -> Iterator[Picture]:
    files = frame_files(folder)
    _check_length(len(files) / rate)
    for number, file in enumerate(files):
        check_image(file)
        with Image.open(file) as image:
            yield Picture(number / rate, av.VideoFrame.from_image(ImageOps.exif_transpose(image).convert("RGB")))


def _video_pictures(excerpt: _Excerpt, pixel_shape: Fraction) -> Iterator[Picture]:
    """Yield the frames, cut, checked and turned upright as they are for a model."""
    with Video(excerpt.path) as video:
        rate, turns = min(video.rate, _MAX_RATE), None
        for number, frame in enumerate(video.frames(replace(excerpt, rate=rate))):
            _check_length(number / rate)
            turns = upright_turns(frame) if turns is None else turns
            if turns:
                frame = av.VideoFrame.from_image(reduce(Image.Image.transpose, turns, frame.to_image()))
            yield Picture(number / rate, frame, 1 / pixel_shape if Image.Transpose.TRANSPOSE in turns else pixel_shape)


def _held_back(pictures: Iterable[Picture], seconds: float) -> Iterator[Picture]:
    """Delay the pictures by `seconds`, during which the first one stands still."""
    for number, picture in enumerate(pictures):
        if seconds and not number:
            yield picture
        yield picture._replace(time=picture.time + seconds)
