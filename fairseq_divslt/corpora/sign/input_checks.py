"""Checks that a sign model which goes on training gets the input that it was trained on.

fairseq compares only the shapes of the weights, which stay the same when, say, two points change places.
"""

import logging
import math
from pathlib import Path

from fairseq_divslt.corpora.sign.corpus import CorpusSpec
from fairseq_divslt.errors import UserError

logger = logging.getLogger(__name__)


def check_same_input(checkpoint: Path, trained: CorpusSpec, data: CorpusSpec) -> None:
    """Raise UserError if a feature of `data` means something else than in the corpus that `checkpoint` `trained` on."""
    if trained.inputs.keys() != data.inputs.keys():
        raise UserError(f"{checkpoint} reads {trained.describe_input()}, but the data holds {data.describe_input()}.")
    if trained.poses and data.poses:
        check_same_input(checkpoint, trained.poses, data.poses)
    if trained.skeleton and data.skeleton:
        try:
            in_order = trained.skeleton.positions_in(data.skeleton) == list(range(len(data.skeleton)))
        except ValueError:
            in_order = False
        if not in_order or trained.skeleton.depth != data.skeleton.depth:
            raise UserError(
                f"{checkpoint} was trained on {trained.skeleton.describe()}, and the data has other points, another "
                "order of them, or other axes. Prepare it with the same skeleton, or start afresh in a new --save-dir."
            )
    before, now = (spec.extractor if spec.input == "features" else None for spec in (trained, data))
    if before and now and not before.gives_the_same_features(now):
        raise UserError(
            f"{checkpoint} reads features from {before.describe()}, but the data's are from {now.describe()}. "
            "Cache them again with the former, or start afresh in a new --save-dir."
        )
    if trained.frame_rate and data.frame_rate and not math.isclose(trained.frame_rate, data.frame_rate, rel_tol=0.01):
        raise UserError(
            f"{checkpoint} reads {trained.frame_rate:g} frames a second, and the data has {data.frame_rate:g}. "
            f"Prepare it with --frame-rate {trained.frame_rate:g}, or start afresh in a new --save-dir."
        )
