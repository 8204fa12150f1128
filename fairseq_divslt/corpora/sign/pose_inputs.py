"""What `divslt prepare --input pose` settles before it reads the clips: which points the corpus has."""

import logging
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from fairseq_divslt.corpora.sign.clips import ClipError, reading, recorded_skeleton
from fairseq_divslt.corpora.sign.corpus import Clip
from fairseq_divslt.corpora.sign.extractors import Extractor
from fairseq_divslt.errors import UserError, raise_problems
from fairseq_divslt.media.poses.conventions import are_fractions
from fairseq_divslt.media.poses.keypoint_files import arrange_keypoints
from fairseq_divslt.media.poses.layouts import MEDIAPIPE, find_skeleton, is_from_mediapipe
from fairseq_divslt.media.poses.reading import read_signer
from fairseq_divslt.media.poses.skeleton import FRACTIONS, Skeleton
from fairseq_divslt.storage.pickles import read_pickle

logger = logging.getLogger(__name__)

_FILES_ASKED = 25  # for their skeleton


@dataclass(frozen=True)
class PoseOptions:
    """The flags --skeleton, --depth and --picture-size."""

    skeleton: str | None = None
    depth: bool | None = None
    picture_size: tuple[int, int] | None = None

    def check(self, input_kind: str) -> None:
        """Refuse flags that would have no effect."""
        if input_kind != "pose" and self != PoseOptions():
            raise UserError("--skeleton, --depth and --picture-size describe poses. Give --input pose, or omit them.")
        if self.picture_size and not self.skeleton:
            raise UserError("--picture-size scales keypoints, and needs --skeleton. A .pose file is in pixels.")


def choose_skeleton(
    training: Sequence[Clip], clips: Sequence[Clip], options: PoseOptions, clip_root: Path | None
) -> Skeleton | None:
    """Give all `clips` the skeleton that the user named, or else the commonest among the `training` clips' files."""
    skeleton = find_skeleton(options.skeleton) if options.skeleton else _commonest_skeleton(training)
    if skeleton is None:  # no file can be read, which is reported when they are measured
        return None
    if options.skeleton and options.depth is not None and options.depth != skeleton.depth:
        raise UserError(
            f"--skeleton {options.skeleton} settles whether a third value is depth. Omit --depth and --no-depth, "
            'or describe the points in a JSON file, with "depth".'
        )
    depth = skeleton.depth if options.depth is None else options.depth
    skeleton = replace(skeleton, depth=depth, picture_size=options.picture_size)
    if clip_root and clip_root.is_file():
        _take_from_one_pickle(clips, clip_root, skeleton)
    if is_from_mediapipe(skeleton) and not options.picture_size and _hold_fractions(training, skeleton):
        skeleton = replace(skeleton, picture_size=FRACTIONS)
    for clip in clips:
        clip.skeleton = skeleton
    logger.info("the skeleton has %s, %s depth", skeleton.describe(), "with" if depth else "without")
    return skeleton


def _commonest_skeleton(clips: Sequence[Clip]) -> Skeleton | None:
    found = []
    for clip in clips[:: 1 + len(clips) // _FILES_ASKED]:
        with suppress(ClipError):
            if skeleton := recorded_skeleton(clip):
                found.append(skeleton)
    return Counter(found).most_common(1)[0][0] if found else None


def _hold_fractions(clips: Sequence[Clip], skeleton: Skeleton) -> bool:
    """Tell whether most clips' points are fractions of the picture. The others are refused when they are measured."""
    votes = []
    for clip in clips[:: 1 + len(clips) // _FILES_ASKED]:
        with suppress(ClipError), reading(clip):
            if np.isfinite(points := read_signer(clip, skeleton, clip.features).points).any():
                votes.append(are_fractions(points))
    return 2 * sum(votes) > len(votes)


def _take_from_one_pickle(clips: Sequence[Clip], path: Path, skeleton: Skeleton) -> None:
    """Give each clip its keypoints from a pickle that holds all clips' by name, as SLRT publishes them."""
    entries = read_pickle(path)
    if not isinstance(entries, dict) or not entries:
        raise UserError(f"--clips {path} is neither a folder nor a pickle of clips by name.")
    problems = []
    for clip in clips:
        cell = (
            Path(clip.path).relative_to(path.resolve()).as_posix() if path.resolve() in Path(clip.path).parents else ""
        )
        name = next((name for name in (cell, cell.removesuffix(".pose"), clip.id) if name in entries), None)
        try:
            if name is None:
                raise ValueError(f"it is not there; the names there are like {next(iter(entries))!r}")
            clip.features = arrange_keypoints(entries[name], skeleton)
        except ValueError as error:
            problems.append(f"{clip.origin}: {clip.id} cannot be read from {path} ({error}).")
    raise_problems(problems)


def known_estimator(skeleton: Skeleton | None) -> Extractor | None:
    """Return MediaPipe as the estimator of a user's own poses, if all their points are MediaPipe's."""
    if skeleton and is_from_mediapipe(skeleton) and not skeleton.depth:
        with suppress(ValueError):
            skeleton.positions_in(MEDIAPIPE)
            return Extractor("mediapipe")
    return None


def signer_points(clip: Clip) -> np.ndarray:
    """Return what a corpus keeps of published keypoints: the signer's (frames, points, axes), NaN where unseen."""
    with reading(clip):
        signer = read_signer(clip, clip.skeleton, clip.features)
    return np.repeat(signer.points, signer.repeats, axis=0)
