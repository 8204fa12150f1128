"""Judges how a corpus's clips are cut, so that a recording's sentences can be cut in the same way."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from fairseq_divslt.corpora.sign.clips import ClipError, reading
from fairseq_divslt.corpora.sign.corpus import Clip
from fairseq_divslt.media.motion import shows_raised_hand
from fairseq_divslt.media.poses.reading import read_signer

_CLIPS_ASKED = 25


def clips_start_at_rest(clips: Sequence[Clip]) -> bool:
    """Tell whether most of the `clips` show lowered hands when their signer is first seen. Only poses can."""
    votes = []
    for clip in clips[:: 1 + len(clips) // _CLIPS_ASKED]:
        if (clip := clip.poses or clip).skeleton:
            with suppress(ClipError), reading(clip):  # training will name a clip that cannot be read
                points = read_signer(clip, clip.skeleton, clip.features).points
                first = points[np.isfinite(points).any(axis=(1, 2)).argmax()]
                votes.append(not shows_raised_hand(first, clip.skeleton))
    return 2 * sum(votes) > len(votes)
