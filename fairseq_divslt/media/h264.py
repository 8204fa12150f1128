"""Encodes pictures and sound as H.264 and AAC in MP4, which every browser plays."""

import tempfile
from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np

from fairseq_divslt.media.audio import Sound

_MAX_SIDE = 1280  # pixels; larger video is scaled down
_NOMINAL_RATE = 25  # frames a second, for the encoder's planning only: each picture has its own time
_TICK = Fraction(1, 1000)  # of the output's clock, in seconds
# A browser can start playing early if the index comes first, and sound lies beside the pictures of the same time.
_MUXING = {"movflags": "faststart", "max_interleave_delta": "0"}


class TimedPicture(NamedTuple):
    """An upright frame of video."""

    time: float  # seconds from the start
    frame: av.VideoFrame
    pixel_shape: Fraction = Fraction(1)  # a pixel's width over its height


def encode_mp4(pictures: Iterable[TimedPicture], sound: Sound | None = None) -> bytes:
    """Give a file with square pixels and no tags. The first sample of `sound` plays at time 0."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "video.mp4"
        with av.open(str(path), "w", options=_MUXING) as container:
            video = container.add_stream("libx264", _NOMINAL_RATE, {"crf": "20", "preset": "veryfast"})
            video.codec_context.time_base = _TICK
            video.codec_context.colorspace = video.codec_context.color_range = 1  # untagged, browsers guess by size
            audio = container.add_stream("aac", 48000) if sound else None
            tick = -1
            for picture in pictures:
                if tick < 0:
                    video.width, video.height = _display_size(picture)
                frame = picture.frame.reformat(
                    video.width, video.height, "yuv420p", dst_colorspace="ITU709", dst_color_range="MPEG"
                )
                frame.pts = tick = max(round(picture.time / _TICK), tick + 1)
                frame.time_base, frame.pict_type = _TICK, av.video.frame.PictureType.NONE
                container.mux(video.encode(frame))
            if tick < 0:
                raise ValueError("it has no frames")
            container.mux(video.encode())
            if sound and audio:
                whole = av.AudioFrame.from_ndarray(np.ravel(sound.samples)[None], "flt", sound.layout)
                whole.sample_rate, whole.time_base, whole.pts = sound.rate, Fraction(1, sound.rate), 0
                container.mux([*audio.encode(whole), *audio.encode()])
        return path.read_bytes()


def _display_size(picture: TimedPicture) -> tuple[int, int]:
    """Give the width and height in square pixels. H.264 needs both to be even."""
    sides = float(picture.frame.width * picture.pixel_shape), float(picture.frame.height)
    scale = min(1, _MAX_SIDE / max(sides))
    width, height = (max(2, 2 * round(side * scale / 2)) for side in sides)
    return width, height
