"""Turns a user's file, or raw frames one at a time, into a model's input.

Poses or features are made from video as they were for the model's own corpus.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
from PIL import Image

from fairseq_divslt.corpora.sign.augmentation import resized_side
from fairseq_divslt.corpora.sign.caches import FrameEncoder
from fairseq_divslt.corpora.sign.clips import count_frames, measure_clip, read_frames, read_pictures
from fairseq_divslt.corpora.sign.corpus import Clip, CorpusSpec
from fairseq_divslt.errors import UserError, logger
from fairseq_divslt.media.frames import Frame, FrameClock, Picture, RawFrame
from fairseq_divslt.media.pauses import thumbnail_of
from fairseq_divslt.media.poses.estimator import ENOUGH_PIXELS, HANDS, Estimate, PoseEstimator, PoseTracker
from fairseq_divslt.media.poses.keypoint_files import KEYPOINT_SUFFIXES, is_keypoint_file
from fairseq_divslt.media.poses.layouts import MEDIAPIPE
from fairseq_divslt.media.poses.pose_files import is_pose_file
from fairseq_divslt.media.poses.skeleton import FRACTIONS, Skeleton

_FRAMES_AT_ONCE = 1024  # are held in memory as pixels

_Content = tuple[np.ndarray, Skeleton | None, np.ndarray | None]  # a frame's values, skeleton and thumbnail


def open_clip(path: Path, spec: CorpusSpec) -> Clip:
    """Return a file from outside the corpus of `spec` as a clip, checked and measured as the corpus's own were."""
    clip = Clip(path.stem, [], str(path), rate=spec.frame_rate)
    if _needs_extractor(path, spec):
        clip.length = count_frames(clip)
        if not spec.extractor:
            raise UserError(f"{path} is a video, and {why_no_video(spec)}")
    else:
        clip.skeleton = spec.skeleton
        if (size := measure_clip(clip, spec.input)) != spec.feature_size:
            raise UserError(f"{path} gives {size} features a frame, and the model takes {spec.feature_size}.")
    return clip


def _needs_extractor(path: Path, spec: CorpusSpec) -> bool:
    if spec.input == "video" or is_pose_file(str(path)):
        return False
    return not is_keypoint_file(path) if spec.input == "pose" else path.suffix.lower() != ".npy"


class ClipOpener:
    """Opens files for a model of the corpus `spec`. `load_encoder` is called once, when a video first needs one.

    A model of two inputs gets a video's poses as its corpus did or, failing that, from a file beside the clip.
    Unless the model `reads_face`, no face mesh is estimated.
    """

    def __init__(self, spec: CorpusSpec, load_encoder: Callable[..., FrameEncoder], reads_face: bool = True) -> None:
        self._spec, self._load_encoder, self._reads_face = spec, load_encoder, reads_face

    def check(self, path: Path) -> Clip:
        """Read all of the file, and return it as a clip. Pass it through `extract` before use."""
        clip = open_clip(path, self._spec)
        if poses := self._spec.poses:
            source = path if path.suffix.lower() != ".npy" and poses.extractor else _poses_beside(path)
            clip.poses = open_clip(source, poses)
            if (length := clip.poses.length) != clip.length:
                raise UserError(f"{path} has {clip.length} frames, and {source} has {length}. Give the same clip's.")
        return clip

    def extract(self, clip: Clip, spec: CorpusSpec | None = None) -> Clip:
        """Return a checked clip as the model, or its input `spec`, reads it: itself, or its poses or features."""
        spec = spec or self._spec
        if spec.poses and clip.poses:
            clip = replace(clip, poses=self.extract(clip.poses, spec.poses))
        if not _needs_extractor(Path(clip.path), spec):
            return clip
        if spec.input == "features":
            assert spec.extractor and spec.extractor.frame_size
            side, frames = resized_side(spec.extractor.frame_size), range(clip.length)
            parts = (frames[first : first + _FRAMES_AT_ONCE] for first in frames[::_FRAMES_AT_ONCE])
            return replace(clip, features=np.concatenate([self.encoder(read_frames(clip, p, side)) for p in parts]))
        assert spec.skeleton
        found = self.estimator(read_pictures(clip))
        if found.confidence.any() and not found.confidence[:, HANDS].any():
            logger.warning("%s: no hand is found in it, so it is translated from the arms and face alone", clip.path)
        clip = replace(clip, features=points_for(spec.skeleton, found)[:, None], skeleton=spec.skeleton)
        measure_clip(clip, "pose")
        return clip

    @cached_property
    def estimator(self) -> PoseEstimator:
        """The pose estimator that made the corpus's poses."""
        extractor = (self._spec.poses or self._spec).extractor
        assert extractor
        estimator, trained_with = PoseEstimator(self._reads_face), extractor.version
        if estimator.version != trained_with:
            logger.warning(
                "poses are found by MediaPipe %s, and those of training by %s: they may differ",
                *(estimator.version, trained_with or "an unknown version, with unknown settings"),
            )
        return estimator

    @cached_property
    def encoder(self) -> FrameEncoder:
        """The frozen encoder that made the corpus's features."""
        assert self._spec.extractor
        encoder = self._load_encoder(self._spec.extractor)
        if not encoder.extractor.gives_the_same_features(self._spec.extractor):
            raise UserError(
                f"the model was trained on {self._spec.extractor.describe()}, and this is "
                f"{encoder.extractor.describe()}. Name the first with --encoder."
            )
        return encoder


def _poses_beside(path: Path) -> Path:
    """Find the one file of poses that has the clip's name, with or without `.poses` before its suffix."""
    suffixes = [f"{mark}{suffix}" for mark in ("", ".poses") for suffix in (".pose", *KEYPOINT_SUFFIXES)]
    stem = path.name if path.is_dir() else path.stem
    found = [file for suffix in suffixes if (file := path.with_name(stem + suffix)) != path and file.is_file()]
    if len(found) != 1:
        problem = f"both {found[0].name} and {found[1].name} could hold them" if found else "it cannot find them itself"
        raise UserError(
            f"{path}: this model also reads poses, and {problem}. Save them beside the clip in one file, such as "
            f"{stem}.pose or {stem}.poses.npy, from the estimator that made its training data."
        )
    logger.info("the poses of %s are read from %s", path, found[0])
    return found[0]


def points_for(skeleton: Skeleton, found: Estimate) -> np.ndarray:
    """Return the points (frames, points, 2) of `skeleton` among those `found`, in its unit, and NaN where unseen."""
    points = np.where(found.confidence[..., None] > 0, found.points[..., :2], np.nan)
    if skeleton.picture_size == FRACTIONS:
        points /= found.picture_size
    return points[:, skeleton.positions_in(MEDIAPIPE)]


def why_no_video(spec: CorpusSpec) -> str:
    """Say why a model of poses or features that records no extractor cannot read video, and what to give it."""
    if spec.input == "features":
        return (
            "this model reads features whose encoder it does not record: they were your own, or the first release "
            "cached them. Give a .npy file from the same encoder, such as `divslt cache features` writes under "
            "features/. A model that is trained on a new cache translates video."
        )
    if spec.skeleton:
        return (
            f"this model reads the points {spec.skeleton.describe()}, which MediaPipe does not give. "
            "Run the estimator that made its training data, and give the result."
        )
    return (
        "this model reads poses whose points it does not name, since the first release prepared them. "
        "Give a .pose file from the estimator that made its training data."
    )


class FrameReader:
    """Reads one recording for a model of the corpus `spec`, whose CNN, if it has one, sees crops of `frame_size`.

    `opener` holds the pose estimator or the frozen encoder, which all readers of a model share. Close the reader when
    the recording ends, so that the next can reuse its share of the estimator.
    """

    def __init__(self, spec: CorpusSpec, frame_size: int, opener: ClipOpener) -> None:
        if spec.glosses:
            raise UserError("this model reads glosses, and not frames.")
        self._spec, self._frame_size, self._opener = spec, frame_size, opener
        self._clock = FrameClock(spec.frame_rate)
        self._tracker: PoseTracker | None = None

    def close(self) -> None:
        """Give up the pose estimator's state."""
        if self._tracker:
            self._tracker.close()
            self._tracker = None

    def push(self, raw: RawFrame) -> list[Frame]:
        """Return the frames that `raw` gives at the model's frame rate: none if it is dropped, several if repeated."""
        try:
            if not (spans := self._clock.spans(raw)):
                return []
            content, spec = raw.content, self._spec
            if isinstance(content, np.ndarray):
                read, second = self._from_array(content, raw.skeleton), None
            else:
                read, second = self._see(content, spec), self._see(content, spec.poses) if spec.poses else None
        except ValueError as error:
            raise UserError(f"the frame at {raw.time:.2f} seconds cannot be read ({error}).") from None
        return [Frame(time, end, *read, second and Frame(time, end, *second)) for time, end in spans]

    def _from_array(self, values: np.ndarray, skeleton: Skeleton | None) -> _Content:
        spec = self._spec
        if spec.input == "video" or spec.poses:
            raise ValueError("it is an array, and the model reads pictures")
        if spec.input == "features":
            if values.size != spec.feature_size:
                raise ValueError(f"it has {values.size} features, and the model takes {spec.feature_size}")
            if not np.isfinite(features := np.array(values, np.float32).ravel()).all():
                raise ValueError("it holds NaN or infinity")
            return features, None, None
        if (given := skeleton or spec.skeleton) is None:
            raise ValueError("its points need a skeleton, since the model does not name its own")
        needed = spec.skeleton or given
        if values.ndim != 2 or len(values) != len(given) or values.shape[1] < needed.axes:
            raise ValueError(f"its shape is {values.shape}, and not {len(given)} points of {needed.axes} coordinates")
        if (size := len(needed) * needed.values_per_point) != spec.feature_size:
            raise ValueError(f"it gives {size} features, and the model takes {spec.feature_size}")
        chosen = values if given is needed else values[needed.positions_in(given)]
        return np.array(chosen[:, : needed.axes], np.float32), needed, None

    def _see(self, picture: Picture | Image.Image, spec: CorpusSpec) -> _Content:
        if spec.input == "video":
            square = _square(picture, resized_side(self._frame_size))
            return np.asarray(square), None, thumbnail_of(square)
        if not spec.extractor:
            raise UserError(f"the frames are pictures, and {why_no_video(spec)}")
        if spec.input == "features":
            assert spec.extractor.frame_size
            square = _square(picture, resized_side(spec.extractor.frame_size))
            return self._opener.encoder(np.array(square)[None])[0].astype(np.float32), None, thumbnail_of(square)
        assert spec.skeleton
        self._tracker = self._tracker or self._opener.estimator.track()
        image = picture.convert("RGB") if isinstance(picture, Image.Image) else picture.whole(ENOUGH_PIXELS)
        return points_for(spec.skeleton, self._tracker(image))[0], spec.skeleton, None


def _square(picture: Picture | Image.Image, side: int) -> Image.Image:
    if isinstance(picture, Image.Image):
        return picture.convert("RGB").resize((side, side), Image.Resampling.BILINEAR)
    return picture.square(side)
