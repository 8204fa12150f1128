"""Reads a clip: frames from a video file or a folder of images, or features from an array or a file of poses."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import TypeVar

import av
import numpy as np
from PIL import Image

from fairseq_divslt.corpora.sign.corpus import Clip
from fairseq_divslt.errors import UserError, logger, raise_problems
from fairseq_divslt.media.arrays import map_array
from fairseq_divslt.media.frame_folders import ImageFile, folder_pictures
from fairseq_divslt.media.frames import CroppedPicture, Picture
from fairseq_divslt.media.pauses import starts_at_rest
from fairseq_divslt.media.poses.estimator import ENOUGH_PIXELS
from fairseq_divslt.media.poses.features import NoSignerError, pose_features
from fairseq_divslt.media.poses.keypoint_files import check_unit, is_keypoint_file
from fairseq_divslt.media.poses.layouts import LAYOUT_CHOICES
from fairseq_divslt.media.poses.pose_files import is_pose_file, open_pose_file
from fairseq_divslt.media.poses.reading import Signer, read_signer
from fairseq_divslt.media.video import Video
from fairseq_divslt.storage.limits import check_length

_Answer = TypeVar("_Answer")


class ClipError(UserError):
    """One clip is missing or unreadable. Its only argument is the message, from which torch's loader rebuilds it."""

    @classmethod
    def about(cls, clip: Clip, fault: str, cure: str) -> "ClipError":
        """Build the error from what is wrong with `clip` and how to mend it."""
        return cls(f"{clip.origin}: {fault}. {cure}" if clip.origin else f"{fault}.")


def leave_out(faults: Sequence[str], skip_bad_clips: bool, enough_remain: bool) -> None:
    """Refuse a corpus for the `faults` of its clips or, with `skip_bad_clips`, name each as left out.

    A split without one good clip points to a wrong path or option. Unless `enough_remain`, it is refused in any case.
    """
    if not (skip_bad_clips and enough_remain):
        try:
            raise_problems(faults)
        except UserError as error:
            raise UserError(f"{error}" + "\nTo leave such clips out, add --skip-bad-clips." * enough_remain) from None
    for fault in faults:
        logger.warning("left out: %s", fault)


@contextmanager
def reading(clip: Clip) -> Iterator[Path]:
    """Yield the clip's path, and turn any failure to read it into a message that names its row."""
    path = Path(clip.path)
    try:
        if clip.features is None and not path.exists():
            raise ClipError.about(clip, f"{path} does not exist", "Correct the path, or give its folder as --clips.")
        if clip.features is None and not (path.is_file() or path.is_dir()):
            fault = f"{path} is a pipe or a device, and a clip is read more than once"
            raise ClipError.about(clip, fault, "Save it as a file.")
        yield path
    except (OSError, ValueError, EOFError, av.FFmpegError) as error:
        undecodable = isinstance(error, av.InvalidDataError | EOFError)
        reason = "it is cut short, damaged, or no video" if undecodable else getattr(error, "strerror", None) or error
        fault = f"{clip.path or 'the clip'} cannot be read ({reason})"
        raise ClipError.about(clip, fault, "Replace it, or remove the row.") from None


def measure_clip(clip: Clip, input_kind: str) -> int | None:
    """Read all of the clip and set its length. Return the number of features a frame, if the input has any."""
    _check_kind(clip, input_kind)
    if input_kind == "video":
        clip.length = count_frames(clip)
        return None
    clip.length, size = read_features(clip, needs_signer=True).shape
    return int(size)


def _check_kind(clip: Clip, input_kind: str) -> None:
    """Refuse a file whose name shows that it holds another kind of input."""
    if input_kind != "pose":
        kind = "pose" if is_pose_file(clip.path) else "features" if clip.path.lower().endswith(".npy") else input_kind
        if kind != input_kind:
            raise ClipError.about(clip, f"{clip.path} holds {kind}, not {input_kind}", f"Give --input {kind}.")
    elif not is_pose_file(clip.path) and clip.features is None:
        with reading(clip) as path:
            if not is_keypoint_file(path):
                cure = "For video, give --input video, and then run `divslt cache poses`."
                raise ClipError.about(clip, f"{path} is not a .pose file, nor one of keypoints", cure)
        if not clip.skeleton:
            cure = f"For keypoints, give --skeleton: {LAYOUT_CHOICES}, or a JSON file. For features, --input features."
            raise ClipError.about(clip, f"{path} is not a .pose file, and does not name its points", cure)


def recorded_rate(clip: Clip) -> float | None:
    """Return the frames a second of a video or .pose file. Folders of images and keypoints state none."""
    with reading(clip) as path:
        if path.is_dir() or is_keypoint_file(path):
            return None
        if is_pose_file(clip.path):
            with open_pose_file(path) as file:
                return float(file.rate)
        with Video(clip.path) as video:
            return video.rate


def _pictures(clip: Clip) -> Iterator[Picture]:
    """Yield the frames of a video or a folder of images, whose pixels are converted only when they are asked for."""
    if Path(clip.path).is_dir():
        _refuse_times(clip)
        pictures = folder_pictures(Path(clip.path))
        _check_unchanged(clip, len(pictures))
        yield from pictures
    else:
        with Video(clip.path) as video:
            yield from (CroppedPicture(one, clip.crop) if clip.crop else one for one in video.pictures(clip))


def count_frames(clip: Clip) -> int:
    """Count the frames of a video by reading them all, so that damage shows now and not hours into training."""
    with reading(clip):
        count = 0
        for count, picture in enumerate(_pictures(clip), 1):
            if isinstance(picture, ImageFile):
                picture.check()
            elif clip.crop and count == 1:
                picture.whole()
        if not count:
            raise ValueError("it has no frames" + (" between start and end" if clip.start or clip.end else ""))
        return count


def read_frames(clip: Clip, indices: Sequence[int], size: int) -> np.ndarray:
    """Return the frames at the ascending `indices` as 8-bit (frames, size, size, 3): upright, RGB and resized."""
    with reading(clip) as path:
        if is_cached(clip):
            if (cached := map_array(path)).dtype != np.uint8 or cached.shape[1:] != (size, size, 3):
                raise ClipError.about(clip, f"{path} was cached for another --frame-size", "Cache it for the model's.")
            _check_unchanged(clip, len(cached))
            return np.asarray(cached if len(indices) == len(cached) else cached[list(indices)])
        wanted, pictures = Counter(indices), enumerate(islice(_pictures(clip), indices[-1] + 1))
        frames = [np.asarray(picture.square(size)) for number, picture in pictures for _ in range(wanted[number])]
        if len(frames) != len(indices):
            raise ValueError(f"it is cut short: it had {clip.length} frames when it was prepared, and has fewer now")
        return np.stack(frames)


def read_pictures(clip: Clip) -> Iterator[Image.Image]:
    """Yield each frame of a video or a folder of images for the estimator, and check that none has come or gone."""
    with reading(clip):
        count = 0
        for picture in _pictures(clip):
            count += 1
            yield picture.whole(ENOUGH_PIXELS)
        _check_unchanged(clip, count)


def is_cached(clip: Clip) -> bool:
    """Tell whether a clip of video is an array from `divslt cache frames`."""
    return clip.path.endswith(".npy")


def read_features(clip: Clip, needs_signer: bool = False) -> np.ndarray:
    """Return (frames, features), in float32. Poses without a signer give zeros, or with `needs_signer` an error."""
    with reading(clip) as path:
        if clip.skeleton or is_pose_file(clip.path):
            signer = _signer(clip)
            if needs_signer:
                check_unit(signer.points, signer.skeleton)
            try:
                features = pose_features(signer)
            except NoSignerError:
                if needs_signer or not clip.length:
                    raise
                features = np.zeros((clip.length, len(signer.skeleton) * signer.skeleton.values_per_point), np.float32)
        else:
            _refuse_times(clip)
            features = _as_features(map_array(path) if clip.features is None else clip.features)
        if not (finite := np.isfinite(features).all(axis=1)).all():
            raise ValueError(f"frame {finite.argmin() + 1} holds NaN or infinity")
        _check_unchanged(clip, len(features))
        return features


def signer_points(clip: Clip) -> np.ndarray:
    """Return the signer's (frames, points, axes) at the corpus's frame rate: not normalised, and NaN where unseen."""
    with reading(clip):
        signer = _signer(clip)
        points = np.repeat(signer.points, signer.repeats, axis=0)
        _check_unchanged(clip, len(points))
        return points


def _check_unchanged(clip: Clip, length: int) -> None:
    """Refuse a clip whose `length` is not the one that it had when it was prepared, if it has been."""
    if clip.length and length != clip.length:
        change = "it is cut short: " if length < clip.length else ""
        raise ValueError(f"{change}it had {clip.length} frames when it was prepared, and has {length} now")


def _signer(clip: Clip) -> Signer:
    signer = read_signer(clip, clip.skeleton, clip.features)
    return signer.matched_to(clip.model_skeleton) if clip.model_skeleton else signer


def _refuse_times(clip: Clip) -> None:
    if clip.start is not None or clip.end is not None:
        fault = f"start and end cut video and pose files only, and {clip.path} is neither"
        raise ClipError.about(clip, fault, "Empty them.")


def _as_features(array: np.ndarray) -> np.ndarray:
    if array.ndim < 2 or not array.size or array.dtype.kind not in "fiub":
        raise ValueError(f"it holds {array.dtype} of shape {array.shape}, not numbers by frame and feature")
    if array.ndim > 2 and len(array) == 1:
        raise ValueError(f"its shape is {array.shape}: save it without the leading batch axis")
    check_length(len(array), math.prod(array.shape[1:]))
    return np.array(array, np.float32).reshape(len(array), -1)


def ask_some(clips: Sequence[Clip], question: Callable[[Clip], _Answer | None], most: int = 25) -> list[_Answer]:
    """Return the answers of at most `most` evenly spread `clips`. Unreadable ones are passed over, and named later."""
    answers = []
    for clip in clips[:: 1 + len(clips) // most]:
        with suppress(ClipError), reading(clip):
            if (answer := question(clip)) is not None:
                answers.append(answer)
    return answers


def clips_start_at_rest(clips: Sequence[Clip]) -> bool:
    """Tell whether most of the `clips` show lowered hands when their signer is first seen. Only poses can."""

    def vote(clip: Clip) -> bool | None:
        assert clip.skeleton
        return starts_at_rest(read_signer(clip, clip.skeleton, clip.features).points, clip.skeleton)

    votes = ask_some([poses for clip in clips if (poses := clip.poses or clip).skeleton], vote)
    return 2 * sum(votes) > len(votes)
