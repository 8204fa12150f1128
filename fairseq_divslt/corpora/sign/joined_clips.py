"""Opens a user's file for a model that reads two inputs: video or features, and the poses of the same frames."""

import logging
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from fairseq_divslt.corpora.sign.caches import FrameEncoder
from fairseq_divslt.corpora.sign.corpus import Clip, CorpusSpec
from fairseq_divslt.corpora.sign.extractors import Extractor
from fairseq_divslt.corpora.sign.new_clips import ClipOpener
from fairseq_divslt.errors import UserError
from fairseq_divslt.media.poses.keypoint_files import KEYPOINT_SUFFIXES

logger = logging.getLogger(__name__)


class JoinedClipOpener(ClipOpener):
    """Finds a video's poses as the model's corpus did. Where it cannot, they must lie in a file beside the clip."""

    def __init__(self, spec: CorpusSpec, load_encoder: Callable[[Extractor], FrameEncoder]) -> None:
        super().__init__(spec, load_encoder)
        assert spec.poses
        self._can_estimate = spec.poses.extractor is not None
        self._poses = ClipOpener(spec.poses, load_encoder)

    def check(self, path: Path) -> Clip:
        """Read all of both inputs, and return them as one clip. Pass it through `extract` before use."""
        clip = super().check(path)
        is_video = path.suffix.lower() != ".npy"
        source = path if is_video and self._can_estimate else _poses_beside(path)
        poses = self._poses.check(source)
        if poses.length != clip.length:
            raise UserError(f"{path} has {clip.length} frames, and {source} has {poses.length}. Give the same clip's.")
        return replace(clip, poses=poses)

    def extract(self, clip: Clip) -> Clip:
        """Return a checked clip with both inputs as the model reads them."""
        assert clip.poses
        return replace(super().extract(clip), poses=self._poses.extract(clip.poses))


def opener_for(spec: CorpusSpec, load_encoder: Callable[[Extractor], FrameEncoder]) -> ClipOpener:
    """Return what opens files for a model of the corpus `spec`, whether that has one input or two."""
    return (JoinedClipOpener if spec.poses else ClipOpener)(spec, load_encoder)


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
