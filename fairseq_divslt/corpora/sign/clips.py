"""Reads a clip: frames from a video file or a folder of images, or features from a .npy or .pose file."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError

import av
import numpy as np

from fairseq_divslt.corpora.sign.corpus import Clip, CorpusSpec
from fairseq_divslt.errors import UserError
from fairseq_divslt.media.frame_folders import check_image, frame_files, read_image
from fairseq_divslt.media.poses.features import pose_rate, read_pose
from fairseq_divslt.media.video import Video
from fairseq_divslt.storage.limits import check_length

_INPUT_BY_SUFFIX = {".pose": "pose", ".npy": "features"}


class ClipError(UserError):
    """One clip is missing or unreadable. It takes a message alone, since torch's data loader raises it again so."""

    summary = ""  # the message without its cure

    @classmethod
    def about(cls, clip: Clip, fault: str, cure: str) -> "ClipError":
        error = cls(f"{clip.origin}: {fault}. {cure}" if clip.origin else f"{fault}.")
        error.summary = f"{clip.origin}: {fault}"
        return error


@contextmanager
def _reading(clip: Clip) -> Iterator[Path]:
    """Yield the clip's path, and turn any failure to read it into a message that names its row."""
    path = Path(clip.path)
    try:
        if not path.exists():
            raise ClipError.about(clip, f"{path} does not exist", "Correct the path, or give its folder as --clips.")
        yield path
    except (OSError, ValueError, EOFError, av.FFmpegError) as error:
        undecodable = isinstance(error, av.InvalidDataError | EOFError)
        reason = "it is cut short, damaged, or no video" if undecodable else getattr(error, "strerror", None) or error
        fault = f"{clip.path or 'the clip'} cannot be read ({reason})"
        raise ClipError.about(clip, fault, "Replace it, or remove the row.") from None


def open_clip(path: Path, spec: CorpusSpec) -> Clip:
    """A clip from outside the corpus, checked and measured as the corpus's own were."""
    clip = Clip(path.stem, [], str(path), rate=spec.frame_rate)
    size = measure_clip(clip, spec.input)
    if size != spec.feature_size:
        raise UserError(f"{path} gives {size} features a frame, and the model takes {spec.feature_size}.")
    return clip


def measure_clip(clip: Clip, input_kind: str) -> int | None:
    """Read all of the clip and set its length. Return the number of features a frame, if the input has any."""
    if (kind := _INPUT_BY_SUFFIX.get(Path(clip.path).suffix.lower(), input_kind)) != input_kind:
        raise ClipError.about(clip, f"{clip.path} holds {kind}, not {input_kind}", f"Give --input {kind}.")
    if input_kind == "video":
        clip.length = count_frames(clip)
        return None
    if input_kind == "pose" and not _is_pose(clip):
        raise ClipError.about(clip, f"{clip.path} is not a .pose file", "Name one, or choose another --input.")
    clip.length, size = read_features(clip).shape
    return int(size)


def recorded_rate(clip: Clip) -> float | None:
    """The frames a second of a video or pose file. A folder of images states none."""
    with _reading(clip) as path:
        if path.is_dir():
            return None
        if _is_pose(clip):
            return pose_rate(path)
        with Video(clip.path) as video:
            return video.rate


def count_frames(clip: Clip) -> int:
    """Read all of the clip, so that damage shows now and not hours into training."""
    with _reading(clip) as path:
        if path.is_dir():
            _refuse_times(clip)
            files = frame_files(path)
            for file in files:
                check_image(file)
            count = len(files)
        else:
            with Video(clip.path) as video:
                count = 0
                for count, frame in enumerate(video.frames(clip), 1):
                    if count == 1:
                        frame.reformat(16, 16, "rgb24")  # FFmpeg decodes some colour spaces that it cannot convert
        if not count:
            raise ValueError("it has no frames" + (" between start and end" if clip.start or clip.end else ""))
        return count


def read_frames(clip: Clip, indices: Sequence[int], size: int) -> np.ndarray:
    """(frames, size, size, 3), 8-bit: those at the ascending `indices`, upright, in RGB, and resized."""
    with _reading(clip) as path:
        if is_cached(clip):
            return _cached_frames(clip, indices, size)
        if path.is_dir():
            files = frame_files(path)
            if clip.length and len(files) != clip.length:
                raise _changed(clip, len(files))
            frames = [read_image(files[index], size) for index in indices if index < len(files)]
        else:
            with Video(clip.path) as video:
                frames = video.images(clip, indices, size)
        if len(frames) != len(indices):
            raise ValueError(f"it is cut short: it had {clip.length} frames when it was prepared, and has fewer now")
        return np.stack([np.asarray(frame) for frame in frames])


def is_cached(clip: Clip) -> bool:
    """Whether a clip of video is an array from `divslt cache frames`."""
    return clip.path.endswith(".npy")


def _cached_frames(clip: Clip, indices: Sequence[int], size: int) -> np.ndarray:
    frames = _map_array(Path(clip.path))
    if frames.dtype != np.uint8 or frames.shape[1:] != (size, size, 3):
        raise ClipError.about(clip, f"{clip.path} was cached for another --frame-size", "Cache it for the model's.")
    if len(frames) != clip.length:
        raise _changed(clip, len(frames))
    return np.asarray(frames if len(indices) == len(frames) else frames[list(indices)])


def read_features(clip: Clip) -> np.ndarray:
    """(frames, features), in float32."""
    with _reading(clip) as path:
        if _is_pose(clip):
            features = read_pose(clip)
        else:
            _refuse_times(clip)
            features = _as_features(_map_array(path) if clip.features is None else clip.features)
        if not (finite := np.isfinite(features).all(axis=1)).all():
            raise ValueError(f"frame {finite.argmin() + 1} holds NaN or infinity")
        if clip.length and len(features) != clip.length:
            raise _changed(clip, len(features))
        return features


def _is_pose(clip: Clip) -> bool:
    return clip.path.lower().endswith(".pose")


def _changed(clip: Clip, length: int) -> ValueError:
    change = "it is cut short: " if length < clip.length else ""
    return ValueError(f"{change}it had {clip.length} frames when it was prepared, and has {length} now")


def _refuse_times(clip: Clip) -> None:
    if clip.start is not None or clip.end is not None:
        raise ClipError.about(
            clip, f"start and end cut video and pose files only, and {clip.path} is neither", "Empty them."
        )


def _map_array(path: Path) -> np.ndarray:
    """Mapped, so that its shape can be checked before it is read. Pickled objects cannot be mapped."""
    try:
        return np.lib.format.open_memmap(path, "r")
    except (ValueError, SyntaxError, TokenError):
        raise ValueError("it is cut short, or not a .npy file of numbers") from None


def _as_features(array: np.ndarray) -> np.ndarray:
    if array.ndim < 2 or not array.size or array.dtype.kind not in "fiub":
        raise ValueError(f"it holds {array.dtype} of shape {array.shape}, not numbers by frame and feature")
    if array.ndim > 2 and len(array) == 1:
        raise ValueError(f"its shape is {array.shape}: save it without the leading batch axis")
    check_length(len(array), math.prod(array.shape[1:]))
    return np.array(array, np.float32).reshape(len(array), -1)
