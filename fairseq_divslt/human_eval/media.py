"""Converts recordings to what every browser plays: 16-bit WAV, or H.264 in MP4.

All are converted, whatever their form, so that neither a format nor a tag inside a file tells of its system.
"""

import io
import tempfile
import wave
from collections.abc import Iterable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
from PIL import Image, ImageOps

from fairseq_divslt.data.frame_folders import frame_files
from fairseq_divslt.errors import UserError
from fairseq_divslt.human_eval.items import Media

MAX_SECONDS = 300

_MAX_SIDE = 1280  # pixels; larger video is scaled down
_FOLDER_RATE = 25  # frames a second, as in PHOENIX-2014T
_TICK = Fraction(1, 1000)


def convert(media: Media) -> tuple[str, bytes]:
    """The kind, `audio` or `video`, and the converted file."""
    if not media.path.exists():
        raise UserError(f"{media.origin}: {media.path} does not exist. Put it there, or list the sources in --source.")
    try:
        if media.path.is_dir():
            return "video", _encode_video(_folder_frames(media.path), sound=False)
        # Only local files may be opened, whatever a playlist posing as a recording asks for.
        options = {"protocol_whitelist": "file"}
        with av.open(str(media.path.absolute()), container_options=options, metadata_errors="ignore") as container:
            video = [s for s in container.streams.video if not s.disposition & av.stream.Disposition.attached_pic][:1]
            audio = list(container.streams.audio[:1])
            if not video and not audio:
                raise ValueError("it holds neither sound nor video")
            frames = _file_frames(container, [*video, *audio], media)
            if video:
                shape = video[0].sample_aspect_ratio or Fraction(1)
                return "video", _encode_video(frames, sound=bool(audio), pixel_shape=shape)
            return "audio", _encode_audio(frame for _, frame in frames)
    except (OSError, ValueError, EOFError, SyntaxError, av.FFmpegError, Image.DecompressionBombError) as error:
        reason = getattr(error, "strerror", None) or error
        raise UserError(f"{media.origin}: {media.path} cannot be played ({reason}). Replace it.") from None


def _check_length(seconds: float) -> None:
    if seconds > MAX_SECONDS:
        raise ValueError(f"it is over {MAX_SECONDS} seconds long")


def _folder_frames(folder: Path) -> Iterator[tuple[float, Any]]:
    files = frame_files(folder)
    _check_length(len(files) / _FOLDER_RATE)
    for number, file in enumerate(files):
        with Image.open(file) as image:
            yield number / _FOLDER_RATE, av.VideoFrame.from_image(ImageOps.exif_transpose(image).convert("RGB"))


def _file_frames(container: Any, streams: list[Any], media: Media) -> Iterator[tuple[float, Any]]:
    """Frames of sound and video from `media.start` to `media.end`, with their seconds since the start."""
    length = (container.duration or 0) / av.time_base
    _check_length(min(media.end or length, length) - (media.start or 0))
    first = (container.start_time or 0) / av.time_base
    start = first + (media.start or 0)
    if media.start:
        container.seek(int(start * av.time_base))
    for number, frame in enumerate(container.decode(*streams)):
        time = number / _FOLDER_RATE if frame.time is None else frame.time
        if media.end is not None and time >= first + media.end - _TICK:
            if isinstance(frame, av.VideoFrame):
                return
        elif not media.start or time >= start - _TICK:
            _check_length(time - start)
            yield max(time - start, 0), frame


def _encode_audio(frames: Iterator[av.AudioFrame]) -> bytes:
    """The sample rate stays, and so does stereo."""
    if (first := next(frames, None)) is None:
        raise ValueError("it is empty")
    channels = min(len(first.layout.channels), 2)
    resampler = av.AudioResampler("s16", "mono" if channels == 1 else "stereo", first.sample_rate)
    content = io.BytesIO()
    with wave.open(content, "wb") as file:
        file.setparams((channels, 2, first.sample_rate, 0, "NONE", ""))
        for frame in (first, *frames, None):
            for converted in resampler.resample(frame):
                file.writeframes(converted.to_ndarray().tobytes())
    return content.getvalue()


def _encode_video(frames: Iterable[tuple[float, Any]], sound: bool, pixel_shape: Fraction = Fraction(1)) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "video.mp4"
        with av.open(str(path), "w", options={"movflags": "faststart"}) as container:
            video = container.add_stream("libx264", _FOLDER_RATE, {"crf": "20", "preset": "veryfast"})
            video.codec_context.time_base = _TICK
            audio = container.add_stream("aac", 48000) if sound else None
            sounds, last = [], -1
            for time, frame in frames:
                if isinstance(frame, av.AudioFrame):
                    sounds.append(frame)
                else:
                    if last < 0:
                        video.width, video.height = _display_size(frame, pixel_shape)
                    picture = _upright(frame).reformat(video.width, video.height, "yuv420p")
                    picture.pts = last = max(round(time / _TICK), last + 1)
                    picture.time_base, picture.pict_type = _TICK, av.video.frame.PictureType.NONE
                    container.mux(video.encode(picture))
                while audio and sounds and last >= 0:  # the first packet fixes the picture's size
                    sounds[0].pts = None
                    container.mux(audio.encode(sounds.pop(0)))
            if last < 0:
                raise ValueError("it has no frames")
            container.mux([*video.encode(), *(audio.encode() if audio else [])])
        return path.read_bytes()


def _upright(frame: av.VideoFrame) -> av.VideoFrame:
    return av.VideoFrame.from_image(frame.to_image().rotate(frame.rotation, expand=True)) if frame.rotation else frame


def _display_size(frame: av.VideoFrame, pixel_shape: Fraction) -> tuple[int, int]:
    """H.264 needs even sides."""
    sides = float(frame.width * pixel_shape), float(frame.height)
    scale = min(1, _MAX_SIDE / max(sides))
    width, height = (max(2, 2 * round(side * scale / 2)) for side in sides)
    return (height, width) if frame.rotation % 180 else (width, height)
