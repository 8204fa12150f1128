"""What `divslt prepare --input pose` settles before it reads the clips: which points the corpus has."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import mode

import numpy as np

from fairseq_divslt.corpora.sign.clips import ask_some
from fairseq_divslt.corpora.sign.corpus import Clip
from fairseq_divslt.corpora.sign.corpus_spec import Extractor
from fairseq_divslt.corpora.sign.readers.split_files import PrepareOptions
from fairseq_divslt.errors import UserError, raise_problems
from fairseq_divslt.media.poses.conventions import are_fractions
from fairseq_divslt.media.poses.keypoint_files import arrange_keypoints
from fairseq_divslt.media.poses.layouts import MEDIAPIPE, find_skeleton, is_from_mediapipe
from fairseq_divslt.media.poses.pose_files import is_pose_file, open_pose_file
from fairseq_divslt.media.poses.reading import read_signer
from fairseq_divslt.media.poses.skeleton import FRACTIONS, Skeleton
from fairseq_divslt.storage.pickles import read_pickle

logger = logging.getLogger(__name__)


def choose_skeleton(training: Sequence[Clip], clips: Sequence[Clip], options: PrepareOptions) -> Skeleton | None:
    """Give all `clips` the skeleton that the user named, or else the commonest among the `training` clips' files."""
    found = [find_skeleton(options.skeleton)] if options.skeleton else ask_some(training, _recorded_skeleton)
    if not found:  # no file can be read, which is reported when they are measured
        return None
    skeleton = mode(found)
    if options.skeleton and options.depth is not None and options.depth != skeleton.depth:
        raise UserError(
            f"--skeleton {options.skeleton} settles whether a third value is depth. Omit --depth and --no-depth, "
            'or describe the points in a JSON file, with "depth".'
        )
    depth = skeleton.depth if options.depth is None else options.depth
    skeleton = replace(skeleton, depth=depth, picture_size=options.picture_size)
    if options.clip_root and options.clip_root.is_file():
        _take_from_one_pickle(clips, options.clip_root, skeleton)
    if is_from_mediapipe(skeleton) and not options.picture_size:
        votes = ask_some(training, partial(_holds_fractions, skeleton))  # clips in the other unit are refused later
        skeleton = replace(skeleton, picture_size=FRACTIONS if 2 * sum(votes) > len(votes) else None)
    for clip in clips:
        clip.skeleton = skeleton
    logger.info("the skeleton has %s, %s depth", skeleton.describe(), "with" if depth else "without")
    return skeleton


def _recorded_skeleton(clip: Clip) -> Skeleton | None:
    """Return the skeleton of a .pose file. Other files name no points."""
    if not is_pose_file(clip.path):
        return None
    with open_pose_file(Path(clip.path)) as file:
        return file.skeleton()


def _holds_fractions(skeleton: Skeleton, clip: Clip) -> bool | None:
    points = read_signer(clip, skeleton, clip.features).points
    return are_fractions(points) if np.isfinite(points).any() else None


def _take_from_one_pickle(clips: Sequence[Clip], path: Path, skeleton: Skeleton) -> None:
    """Give each clip its keypoints from a pickle that holds all clips' by name, as SLRT publishes them."""
    entries = read_pickle(path)
    if not isinstance(entries, dict) or not entries:
        raise UserError(f"--clips {path} is neither a folder nor a pickle of clips by name.")
    problems = []
    for clip in clips:
        cell = clip.path.removeprefix(f"{path.resolve()}/")  # as the table has it, which took the pickle for a folder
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
