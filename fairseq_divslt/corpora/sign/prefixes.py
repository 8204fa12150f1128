"""Serves clips to a model that translates while they arrive: in a causal form, or cut short, or both.

A *prefix* is the start of a clip, without the signal that the source has ended.
"""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fairseq_divslt.corpora.sign.clips import signer_points
from fairseq_divslt.corpora.sign.corpus import Clip
from fairseq_divslt.corpora.sign.dataset import SignDataset, SignItem
from fairseq_divslt.corpora.sign.pose_augmentation import face_camera
from fairseq_divslt.media.frames import USUAL_RATE
from fairseq_divslt.media.poses.features import NoSignerError, RunningFeatures, hold_missing, pose_features
from fairseq_divslt.media.poses.reading import Signer
from fairseq_divslt.text.normalise import is_unspaced
from fairseq_divslt.text.vocabulary import EOS


def is_kept(frame: int, most: int) -> bool:
    """Tell whether a causal model reads the frame of this number, which cannot depend on the length of its clip.

    All of the first `most` are read. Then every second is, up to twice `most`, then every fourth, and so on.
    """
    return frame % (1 << (frame // most).bit_length()) == 0


def kept_frames(length: int, most: int) -> list[int]:
    """Return the numbers of the frames that a causal model reads in a clip of `length`."""
    return [frame for frame in range(length) if is_kept(frame, most)]


def whole_clip_poses(signer: Signer) -> np.ndarray:
    """Return (frames, points, values), normalised as a whole clip is. Raise NoSignerError if nobody is seen."""
    features = pose_features(signer)
    return face_camera(features.reshape(len(features), len(signer.skeleton), -1), signer.skeleton)


@dataclass(frozen=True)
class SourceArrival:
    """Says how a model takes a source that is still arriving."""

    causal: bool  # whether no frame's input may depend on a later frame
    block: int  # the frames, or glosses, that its encoder takes at a time
    prefix_share: float  # of the training items
    whole_targets: bool  # whether a prefix is trained towards all of a reference


class ArrivingClips(SignDataset):
    """Is a `SignDataset` whose clips are read as `arrival` says. Only in training are any of them prefixes."""

    def __init__(self, arrival: SourceArrival, clips: Sequence[Clip], *args: Any, **kwargs: Any) -> None:
        self._arrival = arrival
        super().__init__(clips, *args, **kwargs)
        self._unspaced = is_unspaced(self.spec.lang, [clip.references[0] for clip in clips])

    def _cost(self, clip: int, references: Sequence[int]) -> int:
        length, most = self.clips[clip].length, self.limits.max_frames
        if self._arrival.causal and not self.spec.glosses and length > most:
            return len(kept_frames(length, most))
        return super()._cost(clip, references)

    def __getitem__(self, index: int) -> SignItem:
        number, references = self._items[index]
        clip, arrival = self.clips[number], self._arrival
        if not self.training or (random := self._random(3, int(index))).random() >= arrival.prefix_share:
            return super().__getitem__(index)
        cut = int(random.integers(1, clip.length + 1))
        source = self._start_of(number, cut, random if self.training.augment and clip.path else None)
        if not (usable := len(source) - len(source) % arrival.block):
            return super().__getitem__(index)
        share = 1 if arrival.whole_targets else self._share_signed(clip, cut * usable / len(source))
        texts = [self._first_words(text, share) for text in clip.references]
        targets = [torch.tensor([*self.spec.encode(texts[one]), EOS]) for one in references]
        texts = texts[:1] if self._strategy == "first" else texts
        return SignItem(int(index), source[:usable], targets, texts, gloss="", ended=False)  # no glosses, no CTC loss

    def _share_signed(self, clip: Clip, frames: float) -> float:
        """Return the share of the clip's signs that are complete after `frames` or, without their times, of frames."""
        if self.spec.glosses or not clip.gloss_times:
            return frames / clip.length
        ends = sorted(min(end * (clip.rate or USUAL_RATE), clip.length) for _, end in clip.gloss_times)
        return bisect_right(ends, frames + 0.5) / len(ends)

    def _first_words(self, text: str, share: float) -> str:
        words, space = (list(text), "") if self._unspaced else (text.split(), " ")
        return space.join(words[: int(share * len(words) + 1e-9)])

    def _source(self, number: int, random: np.random.Generator | None) -> Tensor:
        if self.spec.glosses or not self._arrival.causal:
            return super()._source(number, random)
        return self._start_of(number, self.clips[number].length, random)

    def _start_of(self, number: int, length: int, random: np.random.Generator | None) -> Tensor:
        """Return what the model would be given if only the clip's first `length` frames, or glosses, had arrived."""
        clip = self.clips[number]
        if self.spec.glosses:
            return torch.tensor(self.spec.glosses.encode(clip.gloss)[:length])
        if not self._skeleton:
            return self._frames(clip, self._choose(length, random), random)
        poses = self._varied(self._first_poses(number, length), random)
        if random is not None and self._arrival.causal:
            poses = hold_missing(poses)
        return torch.from_numpy(poses[self._choose(len(poses), random)]).flatten(1)

    def _choose(self, length: int, random: np.random.Generator | None) -> list[int]:
        return kept_frames(length, self.limits.max_frames) if self._arrival.causal else super()._choose(length, random)

    def _first_poses(self, number: int, length: int) -> np.ndarray:
        skeleton = self.clips[number].model_skeleton or self.clips[number].skeleton
        assert skeleton
        points = self._kept("as recorded", number, signer_points)[:length]
        if self._arrival.causal:
            return RunningFeatures(skeleton)(points)
        try:
            return whole_clip_poses(Signer(skeleton, points))
        except NoSignerError:
            return np.zeros((length, len(skeleton), skeleton.values_per_point), np.float32)
