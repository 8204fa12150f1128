"""Turns raw frames into a model's frames one at a time, making poses or features from pictures where it needs them."""

import numpy as np
from PIL import Image

from fairseq_divslt.corpora.sign.augmentation import resized_side
from fairseq_divslt.corpora.sign.corpus import CorpusSpec
from fairseq_divslt.corpora.sign.new_clips import ClipOpener, points_for, why_no_video
from fairseq_divslt.errors import UserError
from fairseq_divslt.media.frames import Frame, FrameClock, Picture, RawFrame
from fairseq_divslt.media.pauses import thumbnail_of
from fairseq_divslt.media.poses.estimator import ENOUGH_PIXELS, PoseTracker
from fairseq_divslt.media.poses.skeleton import Skeleton

_Content = tuple[np.ndarray, Skeleton | None, np.ndarray | None]  # a frame's values, skeleton and thumbnail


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
