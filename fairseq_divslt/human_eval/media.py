"""Converts recordings to what every browser plays: 16-bit WAV, or H.264 in MP4.

All are converted, whatever their form, so that neither a format nor a tag inside a file tells of its system.
"""

import heapq
import io
import tempfile
import wave
from collections.abc import Iterable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
from av.container import InputContainer
from PIL import Image, ImageOps

from fairseq_divslt.corpora.sign.corpus import Clip
from fairseq_divslt.errors import UserError
from fairseq_divslt.human_eval.items import Media
from fairseq_divslt.media.frame_folders import check_image, frame_files
from fairseq_divslt.media.video import Video, open_recording, upright_turns

MAX_SECONDS = 300

_MAX_SIDE = 1280  # pixels; larger video is scaled down
_MAX_RATE = 60  # frames a second; faster video is thinned
_FOLDER_RATE = 25  # where no corpus states one; as in PHOENIX-2014T
_TICK = Fraction(1, 1000)

_Timed = tuple[float, Any]  # seconds since the start, and a frame of sound or video


def convert(media: Media) -> tuple[str, bytes]:
    """The kind, `audio` or `video`, and the converted file."""
    if not media.path.exists():
        raise UserError(f"{media.origin}: {media.path} does not exist. Put it there, or list the sources in --source.")
    try:
        if media.path.is_dir():
            return "video", _encode_video(_folder_frames(media.path, media.rate or _FOLDER_RATE), sound=False)
        with open_recording(str(media.path)) as container:
            length = (container.duration or 0) / av.time_base
            _check_length(min(media.end or length, length) - (media.start or 0))
            video = [s for s in container.streams.video if not s.disposition & av.stream.Disposition.attached_pic]
            sound = bool(container.streams.audio)
            sounds = _sound_frames(container, media) if sound else iter(())
            if video:
                frames = heapq.merge(_video_frames(media), sounds, key=lambda timed: timed[0])
                return "video", _encode_video(frames, sound, video[0].sample_aspect_ratio or Fraction(1))
            return "audio", _encode_audio(frame for _, frame in sounds)
    except (OSError, ValueError, EOFError, av.FFmpegError) as error:
        undecodable = isinstance(error, av.InvalidDataError | EOFError)
        reason = "it is cut short, or damaged" if undecodable else getattr(error, "strerror", None) or error
        raise UserError(f"{media.origin}: {media.path} cannot be played ({reason}). Replace it.") from None


def _check_length(seconds: float) -> None:
    if seconds > MAX_SECONDS:
        raise ValueError(f"it is over {MAX_SECONDS} seconds long")


def _folder_frames(folder: Path, rate: float) -> Iterator[_Timed]:
    files = frame_files(folder)
    _check_length(len(files) / rate)
    for number, file in enumerate(files):
        check_image(file)
        with Image.open(file) as image:
            yield number / rate, av.VideoFrame.from_image(ImageOps.exif_transpose(image).convert("RGB"))


def _video_frames(media: Media) -> Iterator[_Timed]:
    """Cut, checked and turned upright as for a model."""
    with Video(str(media.path)) as video:
        rate, turns = min(video.rate, _MAX_RATE), None
        for number, frame in enumerate(video.frames(Clip("", [], start=media.start, end=media.end, rate=rate))):
            _check_length(number / rate)
            turns = upright_turns(frame) if turns is None else turns
            yield number / rate, _turned(frame, turns) if turns else frame


def _turned(frame: av.VideoFrame, turns: Iterable[Image.Transpose]) -> av.VideoFrame:
    image = frame.to_image()
    for turn in turns:
        image = image.transpose(turn)
    return av.VideoFrame.from_image(image)


def _sound_frames(container: InputContainer, media: Media) -> Iterator[_Timed]:
    start = (container.start_time or 0) / av.time_base + (media.start or 0)
    if media.start:
        container.seek(int(start * av.time_base))
    for frame in container.decode(audio=0):
        time = 0 if frame.time is None else frame.time - start
        if media.end is not None and time >= media.end - (media.start or 0):
            return
        if not media.start or time >= -_TICK:
            _check_length(time)
            yield time, frame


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


def _encode_video(frames: Iterable[_Timed], sound: bool, pixel_shape: Fraction = Fraction(1)) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "video.mp4"
        with av.open(str(path), "w", options={"movflags": "faststart"}) as container:
            video = container.add_stream("libx264", _FOLDER_RATE, {"crf": "20", "preset": "veryfast"})
            video.codec_context.time_base = _TICK
            video.codec_context.colorspace = video.codec_context.color_range = 1  # untagged, browsers guess by size
            audio = container.add_stream("aac", 48000) if sound else None
            sounds, last = [], -1
            for time, frame in frames:
                if isinstance(frame, av.AudioFrame):
                    sounds.append(frame)
                else:
                    if last < 0:
                        video.width, video.height = _display_size(frame, pixel_shape)
                    picture = frame.reformat(
                        video.width, video.height, "yuv420p", dst_colorspace="ITU709", dst_color_range="MPEG"
                    )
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


def _display_size(frame: av.VideoFrame, pixel_shape: Fraction) -> tuple[int, int]:
    """H.264 needs even sides."""
    sides = float(frame.width * pixel_shape), float(frame.height)
    scale = min(1, _MAX_SIDE / max(sides))
    width, height = (max(2, 2 * round(side * scale / 2)) for side in sides)
    return width, height
