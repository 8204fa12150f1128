"""Serves clips to a model that translates while they arrive: in a causal form, or cut short, or both.

A *prefix* is the start of a clip, without the signal that the source has ended.
"""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fairseq_divslt.corpora.sign import augmentation
from fairseq_divslt.corpora.sign.clips import read_features, read_frames, reading
from fairseq_divslt.corpora.sign.corpus import Clip
from fairseq_divslt.corpora.sign.dataset import Item, SignDataset
from fairseq_divslt.corpora.sign.pose_augmentation import face_camera
from fairseq_divslt.media.frames import USUAL_RATE
from fairseq_divslt.media.poses.features import NoSignerError, RunningFeatures, hold_missing, pose_features
from fairseq_divslt.media.poses.reading import Signer, read_signer
from fairseq_divslt.text.normalise import is_unspaced
from fairseq_divslt.text.vocabulary import EOS

_KEPT_BYTES = 256 << 20  # of poses, which take longer to read than a small model takes to train on them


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
class Arrival:
    """Says how a model takes a source that is still arriving."""

    causal: bool  # whether no frame's input may depend on a later frame
    block: int  # the frames, or glosses, that its encoder takes at a time
    prefix_share: float  # of the training items
    whole_targets: bool  # whether a prefix is trained towards all of a reference


class PrefixDataset(SignDataset):
    """Is a `SignDataset` whose clips are read as `arrival` says. Only in training are any of them prefixes."""

    def __init__(self, arrival: Arrival, clips: Sequence[Clip], *args: Any, **kwargs: Any) -> None:
        self._arrival = arrival
        self._signers: dict[int, Signer] = {}
        self._signer_bytes = 0
        super().__init__(clips, *args, **kwargs)
        self._unspaced = is_unspaced(self.spec.lang, [clip.references[0] for clip in clips])

    def _cost(self, clip: int, references: Sequence[int]) -> int:
        length, most = self.clips[clip].length, self.limits.max_frames
        if self._arrival.causal and not self.spec.glosses and length > most:
            return len(kept_frames(length, most))
        return super()._cost(clip, references)

    def __getitem__(self, index: int) -> Any:
        """Return an item, and whether its source has ended."""
        number, references = self._items[index]
        clip, arrival = self.clips[number], self._arrival
        if not self.training or (random := self._random(3, int(index))).random() >= arrival.prefix_share:
            return super().__getitem__(index), True
        cut = int(random.integers(1, clip.length + 1))
        source = self._start_of(number, cut, random if self.training.augment and clip.path else None)
        if not (usable := len(source) - len(source) % arrival.block):
            return super().__getitem__(index), True
        share = 1 if arrival.whole_targets else self._share_signed(clip, cut * usable / len(source))
        texts = [self._first_words(text, share) for text in clip.references]
        targets = [torch.tensor([*self.spec.encode(texts[one]), EOS]) for one in references]
        texts = texts[:1] if self._strategy == "first" else texts
        return Item(int(index), source[:usable], targets, texts, gloss=""), False  # without glosses, no CTC loss

    def collater(self, items: Sequence[Any]) -> dict[str, Any]:
        """Pad the items into a batch. If any is a prefix of frames, `ended` in its `net_input` says which are not."""
        batch = super().collater([item for item, _ in items])
        if not self.spec.glosses and not all(ended := [ended for _, ended in items]):
            batch["net_input"]["ended"] = torch.tensor(ended)
        return batch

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
        clip, spec, size = self.clips[number], self.spec, self.limits.frame_size
        if spec.glosses:
            return torch.tensor(spec.glosses.encode(clip.gloss)[:length])
        if self._augment_poses:
            poses = self._first_poses(number, length)
            if random is not None:
                poses = self._augment_poses(self._vary_sign(poses, random) if self._vary_sign else poses, random)
                poses = hold_missing(poses) if self._arrival.causal else poses
            return torch.from_numpy(poses[self._choose(len(poses), random)]).flatten(1)
        chosen = self._choose(length, random)
        if spec.feature_size:
            return torch.from_numpy(read_features(clip)[chosen])
        frames = read_frames(clip, chosen, augmentation.resized_side(size))
        return torch.from_numpy(augmentation.crop_frames(frames, size, random))

    def _choose(self, length: int, random: np.random.Generator | None) -> list[int]:
        most = self.limits.max_frames
        return kept_frames(length, most) if self._arrival.causal else augmentation.choose_frames(length, most, random)

    def _first_poses(self, number: int, length: int) -> np.ndarray:
        signer = self._signer(number)
        if self._arrival.causal:
            return RunningFeatures(signer.skeleton)(signer.points[:length])
        try:
            return whole_clip_poses(replace(signer, points=signer.points[:length]))
        except NoSignerError:
            return np.zeros((length, len(signer.skeleton), signer.skeleton.values_per_point), np.float32)

    def _signer(self, number: int) -> Signer:
        """Return the clip's points as they lie, at the corpus's frame rate."""
        if (signer := self._signers.get(number)) is None:
            clip = self.clips[number]
            with reading(clip):
                signer = read_signer(clip, clip.skeleton, clip.features)
                signer = signer.matched_to(clip.model_skeleton) if clip.model_skeleton else signer
                signer = Signer(signer.skeleton, np.repeat(signer.points, signer.repeats, axis=0))
                if len(signer.points) != clip.length:
                    raise ValueError(f"it had {clip.length} frames when it was prepared, and has {len(signer.points)}")
            if self.training and self._signer_bytes + signer.points.nbytes <= _KEPT_BYTES:
                self._signers[number], self._signer_bytes = signer, self._signer_bytes + signer.points.nbytes
        return signer
