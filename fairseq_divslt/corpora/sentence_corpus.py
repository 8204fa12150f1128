"""Reads the folder that `divslt simul prepare-sentences` makes, and cuts its rows into examples.

A row of text is a list of bare words, each with its tag. A row of signing is a *run* of sentences that follow each
other without a pause: a file's `path` and `rate`, and the `times` at which the run starts and each sentence ends.
"""

import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fairseq_divslt.corpora.sign.corpus import CorpusSpec
from fairseq_divslt.corpora.sign.file_frames import file_frames
from fairseq_divslt.errors import UserError
from fairseq_divslt.media.frames import Frame, FrameClock, RawFrame
from fairseq_divslt.media.poses.features import RunningFeatures
from fairseq_divslt.media.poses.skeleton import Skeleton
from fairseq_divslt.storage.files import iter_records
from fairseq_divslt.storage.manifests import read_manifest
from fairseq_divslt.text.label_tokens import BertInputs
from fairseq_divslt.text.punctuation import CONTEXT, NO_MARK, STOP, tag_of
from fairseq_divslt.text.vocabulary import PAD, SPECIALS, Vocabulary

FORMAT, VERSION = "sentence-ends", 1
RATE, BEHIND, AHEAD = 12.5, 15, 9  # a model's steps a second, and how many it sees before and after the one it judges
_WINDOW, _NEAR = 100, 0.28  # the steps that an example scores; the seconds within which a step counts as an end

TaggedWords = Sequence[tuple[str, int]]


def read_rows(folder: Path, split: str) -> tuple[list[Any], Skeleton | None]:
    """Return the rows of one split and, if they are of signing, its skeleton."""
    manifest = read_manifest(folder, FORMAT, VERSION, "divslt simul prepare-sentences")
    if f"{split}.jsonl" not in manifest["files"]:
        raise UserError(f"{folder} has no {split} split. Prepare it again with --{split}.")
    rows = list(iter_records(folder / f"{split}.jsonl", lambda row: row))
    return rows, manifest["skeleton"] and Skeleton.restore(manifest["skeleton"])


def text_windows(words: TaggedWords, inputs: BertInputs, rng: random.Random) -> Iterator[tuple[Tensor, Tensor]]:
    """Cut `words` into runs that start and stop anywhere, as a stream's do. A tag stands at its word's last piece."""
    start = 0
    while window := words[start : (start := start + rng.randint(CONTEXT // 2, CONTEXT + 4))]:
        pieces, ends = inputs.of_words([word for word, _ in window])
        target = torch.full((len(pieces),), PAD)
        target[ends] = torch.tensor([len(SPECIALS) + tag for _, tag in window])
        yield torch.tensor(pieces), target


class Arms:
    """Follows each side of one signer, in steps. A side is the head, its shoulder, both wrists and its hand's points.

    Any skeleton that names these will do. Its `form` says whether it has the usual 21 points of a hand, and depth.
    """

    def __init__(self, skeleton: Skeleton) -> None:
        self._clock, self._place, self._sides = FrameClock(RATE), RunningFeatures(skeleton), []
        hands = {side: skeleton.indices(f"{side}_hand") for side in ("right", "left")}
        self.form = [all(len(hand) == 21 for hand in hands.values()), skeleton.depth]
        head = "head" if skeleton.joint("nose") is None else "nose"
        for side, other in (("right", "left"), ("left", "right")):
            joints = [skeleton.joint(name) for name in (head, f"{side}_shoulder", f"{other}_wrist", f"{side}_wrist")]
            if None in joints:
                raise UserError(f"a sentence model needs the head, shoulders and wrists among {skeleton.describe()}.")
            self._sides.append(joints + (hands[side] if self.form[0] else joints[-1:] * 21))

    def steps(self, frame: Frame) -> list[tuple[float, np.ndarray]]:
        """Return the time and the points (sides, points, 2) of each step that the next `frame` gives."""
        spans = self._clock.spans(RawFrame(frame.time, frame.end, frame.values))
        return [(time, self._place(frame.values[None])[0, np.array(self._sides), :2]) for time, _ in spans]


def run_frames(rows: Iterable[Mapping[str, Any]], skeleton: Skeleton) -> Iterator[tuple[list[float], list[Frame]]]:
    """Yield the times and the frames of each run. A file is read once for its runs, which are in order."""
    spec = CorpusSpec("", "pose", False, Vocabulary({"kind": "words", "symbols": []}), skeleton=skeleton)
    for (path, rate), runs in groupby(rows, lambda row: (row["path"], row["rate"])):
        raws = file_frames(Path(path), spec, rate)
        frames = [Frame(raw.time, raw.end, np.array(raw.content)[:, : skeleton.axes], skeleton) for raw in raws]
        for times in (run["times"] for run in runs):
            if not times[0] <= frames[-1].time >= times[-1] - 1:
                raise UserError(f"{path} ends at {frames[-1].end:.1f} seconds, before its sentences. Check their rate.")
            yield times, [frame for frame in frames if times[0] < frame.end and frame.time < times[-1]]


def pose_windows(
    times: Sequence[float], steps: Sequence[tuple[float, np.ndarray]], rng: random.Random
) -> Iterator[tuple[Tensor, Tensor]]:
    """Cut a run into windows, at a random speed. A step near an end has the tag of a word with a stop."""
    chosen = [steps[int(place)] for place in np.arange(rng.random(), len(steps), rng.uniform(0.75, 1.3))]
    ends = (any(abs(time - end) <= _NEAR for end in times) for time, _ in chosen)
    target = torch.tensor([len(SPECIALS) + tag_of("a", STOP if is_end else NO_MARK) for is_end in ends])[:-AHEAD]
    points = torch.from_numpy(np.array([points for _, points in chosen[:1] * BEHIND + chosen]))
    for start in range(0, len(target), _WINDOW):
        yield points[start : start + BEHIND + _WINDOW + AHEAD], target[start : start + _WINDOW]
