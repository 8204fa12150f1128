"""Reads a clip's frames from a video file or a folder of images, or its features from a .npy file."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import av
import numpy as np
from av.video.reformatter import VideoReformatter
from PIL import Image, ImageOps

from fairseq_divslt.data.corpus import Clip
from fairseq_divslt.errors import UserError

_IMAGE_SUFFIXES = {".png", ".jpg", ".jpeg", ".bmp", ".webp"}
_TIME_SLACK = 1e-4  # seconds: a frame at exactly `start` belongs to the clip, however its time was rounded


@contextmanager
def _reading(clip: Clip) -> Iterator[Path]:
    """Yield the clip's path, and turn any failure to read it into a message that names its row."""
    path = Path(clip.path)
    if not path.exists():
        raise UserError(f"{clip.origin}: {path} does not exist. Correct the path, or give its folder as --clips.")
    try:
        yield path
    except (OSError, ValueError, EOFError, SyntaxError, av.FFmpegError, Image.DecompressionBombError) as error:
        reason = getattr(error, "strerror", None) or error
        raise UserError(f"{clip.origin}: {path} cannot be read ({reason}). Replace it, or remove the row.") from None


def count_frames(clip: Clip) -> int:
    """Read all of the clip, so that damage shows now and not hours into training."""
    with _reading(clip) as path:
        if path.is_dir():
            _refuse_times(clip)
            files = _frame_files(path)
            for file in files:
                with Image.open(file) as image:
                    image.draft("L", (32, 32))
                    image.verify() if image.format == "PNG" else image.load()
            count = len(files)
        else:
            count = sum(1 for _ in _decode(clip))
        if not count:
            raise ValueError("it has no frames" + (" between start and end" if clip.start or clip.end else ""))
        return count


def read_frames(clip: Clip, indices: Sequence[int], size: int) -> list[Image.Image]:
    """The frames at the ascending `indices`, upright, in RGB, and resized to a square of `size` pixels."""
    with _reading(clip) as path:
        wanted = set(indices)
        if path.is_dir():
            frames = [_read_image(file, size) for index, file in enumerate(_frame_files(path)) if index in wanted]
        else:
            scaler = VideoReformatter()  # setting one up costs more than scaling a small frame
            frames = [
                Image.fromarray(scaler.reformat(frame, size, size, "rgb24").to_ndarray()).rotate(frame.rotation)
                for index, frame in enumerate(_decode(clip))
                if index in wanted
            ]
        if len(frames) != len(indices):
            raise ValueError(f"it has fewer than the {clip.length} frames that it had when it was prepared")
        return frames


def read_features(clip: Clip) -> np.ndarray:
    """(frames, features), in float32."""
    with _reading(clip) as path:
        _refuse_times(clip)
        with path.open("rb") as stream:
            features = np.lib.format.read_array(stream, allow_pickle=False)
        if features.ndim < 2 or not features.size or features.dtype.kind not in "fiub":
            raise ValueError(f"it holds {features.dtype} of shape {features.shape}, not numbers by frame and feature")
        if features.ndim > 2 and len(features) == 1:
            raise ValueError(f"its shape is {features.shape}: save it without the leading batch axis")
        features = features.reshape(len(features), -1).astype(np.float32)
        if not (finite := np.isfinite(features).all(axis=1)).all():
            raise ValueError(f"frame {finite.argmin() + 1} holds NaN or infinity")
        if clip.length and len(features) != clip.length:
            raise ValueError(f"it had {clip.length} frames when it was prepared, and has {len(features)} now")
        return features


def _refuse_times(clip: Clip) -> None:
    if clip.start is not None or clip.end is not None:
        raise UserError(f"{clip.origin}: start and end cut video files only, and {clip.path} is none. Empty them.")


def _frame_files(folder: Path) -> list[Path]:
    """In the order of their numbers, padded or not. Hidden files, such as macOS leaves, are no frames."""
    files = [f for f in folder.iterdir() if f.suffix.lower() in _IMAGE_SUFFIXES and not f.name.startswith(".")]
    return sorted(files, key=lambda f: [int(p) if p.isdecimal() else p for p in re.split(r"(\d+)", f.name)])


def _read_image(file: Path, size: int) -> Image.Image:
    with Image.open(file) as image:
        return ImageOps.exif_transpose(image).convert("RGB").resize((size, size), Image.Resampling.BILINEAR)


def _decode(clip: Clip) -> Iterator[av.VideoFrame]:
    # Only local files may be opened, whatever a playlist posing as a video asks for.
    with av.open(clip.path, container_options={"protocol_whitelist": "file"}, metadata_errors="ignore") as container:
        if not container.streams.video:
            raise ValueError("it holds no video")
        stream = container.streams.video[0]
        if clip.start is None and clip.end is None:
            yield from container.decode(stream)
            return
        assert stream.time_base is not None
        first = stream.start_time or 0
        if clip.start:
            container.seek(first + int(clip.start / stream.time_base), stream=stream)
        for frame in container.decode(stream):
            if frame.pts is None:
                raise ValueError("its frames carry no times to cut by")
            time = float((frame.pts - first) * stream.time_base) + _TIME_SLACK
            if clip.end is not None and time >= clip.end:
                return
            if time >= (clip.start or 0):
                yield frame
