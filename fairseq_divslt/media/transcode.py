"""Converts any recording to what every browser plays: 16-bit WAV, or H.264 in MP4.

A recording that cannot be converted raises OSError, EOFError, one of FFmpeg's errors, or a ValueError that says why.
"""

import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import reduce
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.container import InputContainer
from PIL import Image

from fairseq_divslt.media.audio import Sound, collect_sound, decode_sound
from fairseq_divslt.media.cut_off import check_whole
from fairseq_divslt.media.frame_folders import folder_pictures
from fairseq_divslt.media.frames import USUAL_RATE, CroppedPicture, Cut
from fairseq_divslt.media.video import Video, VideoPicture, clock_zero, open_recording, picture_stream
from fairseq_divslt.storage.limits import check_frame_size

MAX_SECONDS = 300

_MAX_RATE = 60  # frames a second; faster video is thinned
_MAX_SIDE = 1280  # pixels; larger video is scaled down
_NOMINAL_RATE = 25  # frames a second, for the encoder's planning only: each picture has its own time
_TICK = Fraction(1, 1000)  # of the output's clock, in seconds
# A browser can start playing early if the index comes first, and sound lies beside the pictures of the same time.
_MUXING = {"movflags": "faststart", "max_interleave_delta": "0"}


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


def transcode(
    path: Path, start: float | None = None, end: float | None = None, rate: float | None = None, crop: str = ""
) -> Playable:
    """Convert a file, or a folder of frames that plays at `rate` frames a second.

    `start` and `end` cut a file, in seconds as a player counts them, and `crop` names a part of its picture.
    """
    if path.is_dir():
        pictures, rate = folder_pictures(path), rate or USUAL_RATE
        _check_length(len(pictures) / rate)
        frames = (av.VideoFrame.from_image(picture.whole()) for picture in pictures)
        return Playable("video", encode_mp4(frames, rate), has_sound=False)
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
        with Video(cut.path) as video:  # its frames are cut and checked as they are for a model
            cut.rate = min(video.rate, _MAX_RATE)
            content = encode_mp4((_upright_frame(picture, crop) for picture in video.pictures(cut)), cut.rate, sound)
        return Playable("video", content, turned_down, sound is not None)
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


def _upright_frame(picture: VideoPicture, crop: str) -> av.VideoFrame:
    """Turn a picture upright, and then give it square pixels. Most need neither, and are spared the way through RGB."""
    if crop:
        return av.VideoFrame.from_image(CroppedPicture(picture, crop).whole())
    if not picture.turns and picture.stretch == 1:
        return picture.frame
    image = reduce(Image.Image.transpose, picture.turns, picture.frame.to_image())
    stretch = 1 / picture.stretch if Image.Transpose.TRANSPOSE in picture.turns else picture.stretch
    check_frame_size(width := max(round(image.width * stretch), 1), image.height)
    return av.VideoFrame.from_image(image.resize((width, image.height)))


def encode_mp4(frames: Iterable[av.VideoFrame], rate: float, sound: Sound | None = None) -> bytes:
    """Encode upright `frames` of square pixels, `rate` a second, as H.264 without tags. `sound` starts with them."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "video.mp4"
        with av.open(str(path), "w", options=_MUXING) as container:
            video = container.add_stream("libx264", _NOMINAL_RATE, {"crf": "20", "preset": "veryfast"})
            video.codec_context.time_base = _TICK
            video.codec_context.colorspace = video.codec_context.color_range = 1  # untagged, browsers guess by size
            audio = container.add_stream("aac", 48000) if sound else None
            number = -1
            for number, given in enumerate(frames):
                _check_length(number / rate)
                if not number:  # H.264 needs both sides to be even
                    sides, scale = (given.width, given.height), min(1, _MAX_SIDE / max(given.width, given.height))
                    video.width, video.height = (max(2, 2 * round(side * scale / 2)) for side in sides)
                colours: dict[str, Any] = {"dst_colorspace": "ITU709", "dst_color_range": "MPEG"}
                frame = given.reformat(video.width, video.height, "yuv420p", **colours)
                frame.pts, frame.time_base = round(number / rate / _TICK), _TICK
                frame.pict_type = av.video.frame.PictureType.NONE
                container.mux(video.encode(frame))
            if number < 0:
                raise ValueError("it has no frames")
            container.mux(video.encode())
            if sound and audio:
                whole = av.AudioFrame.from_ndarray(np.ravel(sound.samples)[None], "flt", sound.layout)
                whole.sample_rate, whole.time_base, whole.pts = sound.rate, Fraction(1, sound.rate), 0
                container.mux([*audio.encode(whole), *audio.encode()])
        return path.read_bytes()
