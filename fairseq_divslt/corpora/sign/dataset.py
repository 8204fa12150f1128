"""Serves clips and their references to fairseq, as items that it can batch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from fairseq.dataclass.constants import StrEnum
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from fairseq_divslt.corpora.fairseq_data import CompleteDataset
from fairseq_divslt.corpora.sign import augmentation
from fairseq_divslt.corpora.sign.clips import read_features, read_frames
from fairseq_divslt.corpora.sign.corpus import Clip, CorpusSpec
from fairseq_divslt.corpora.sign.pose_augmentation import Mirror, PoseAugmenter, SignVariation, face_camera
from fairseq_divslt.errors import raise_problems
from fairseq_divslt.text.vocabulary import EOS, PAD

_LENGTH_JITTER = 0.05  # keeps the pairs of one clip, which are equally long, out of one batch
_KEPT_POSE_BYTES = 256 << 20  # a small model takes less time to train on a clip than its file takes to read


class Strategy(StrEnum):
    """Lists the choices of --reference-strategy, which say what one item of training is."""

    grouped = "grouped"  # an item is a clip with all its references
    pairs = "pairs"  # an item is a clip with one of its references, and every pair is an item
    sample_one = "sample_one"  # each epoch draws one reference a clip
    first = "first"  # the original reference only


@dataclass(frozen=True)
class InputLimits:
    """Holds the model's options that bound what it is given."""

    frame_size: int
    max_frames: int
    max_target_positions: int


@dataclass(frozen=True)
class Training:
    """Holds the options that make a training set differ from one that is only evaluated."""

    strategy: str
    augment: bool
    seed: int
    mirror: Mirror | None = None


@dataclass(frozen=True)
class SignItem:
    """Holds one clip as it goes into a batch."""

    index: int
    source: Tensor  # (frames, ...)
    targets: list[Tensor]
    texts: list[str]  # every reference that a reward or a metric may use
    gloss: str
    poses: Tensor | None = None  # a second input, with as many frames
    ended: bool = True  # false for the start of a clip, of which more is to come


class SignDataset(CompleteDataset):
    """Reads `clips` as items. Without `training`, an item is a clip with all its references, and nothing is random.

    In training, whatever is random follows from the seed, the epoch and the item, and so is the same with any number
    of workers and after a restart.

    With `float64`, batches hold features in that type. fairseq's trainer casts every float32 of a batch to the model's
    16 bits, which would lose what the model has yet to standardise.
    """

    def __init__(
        self,
        clips: Sequence[Clip],
        spec: CorpusSpec,
        limits: InputLimits,
        training: Training | None,
        split: str = "",
        float64: bool = False,
    ) -> None:
        self._float64 = float64
        self.clips, self.spec, self.limits, self.training, self.split = clips, spec, limits, training, split
        self._strategy = training.strategy if training else "grouped"
        # Only the lengths are kept: the tokens of a large corpus would take more memory than its text.
        self._lengths = [[len(spec.encode(text)) + 1 for text in clip.references] for clip in clips]
        self._skeleton = (spec.poses or spec).skeleton
        mirror = training.mirror if training else None
        self._augment_poses = PoseAugmenter(self._skeleton, mirror) if self._skeleton else None
        # Clips are taken for isolated signs if nine in ten have references of one token, besides the end of the text.
        isolated = spec.skeleton and clips and np.mean([max(lengths) <= 2 for lengths in self._lengths]) >= 0.9
        self._vary_sign = SignVariation(spec.skeleton) if spec.skeleton and isolated else None
        self._kept_poses: dict[tuple[str, int], np.ndarray] = {}  # by their form and their clip
        self._kept_bytes = 0
        self._check_lengths()
        self.set_epoch(1)

    def _check_lengths(self) -> None:
        limits = self.limits
        problems = []
        for clip, lengths in zip(self.clips, self._lengths, strict=True):
            if (longest := max(lengths)) > limits.max_target_positions:
                problems.append(f"{clip.origin}: a reference has {longest} tokens. Raise --max-target-positions.")
            if self.spec.glosses and clip.length >= limits.max_frames:
                problems.append(f"{clip.origin}: {clip.length} glosses are too many. Raise --max-frames above that.")
        raise_problems(problems)

    @property
    def can_reuse_epoch_itr_across_epochs(self) -> bool:
        """Tell fairseq to batch a training set anew in each epoch."""
        return self.training is None

    def set_epoch(self, epoch: int) -> None:
        """Choose this epoch's items, as the strategy says."""
        self._epoch = epoch
        counts = list(map(len, self._lengths))
        self._items: list[tuple[int, Sequence[int]]]  # a clip, and which of its references
        if self._strategy == "pairs":
            self._items = [(clip, [one]) for clip, count in enumerate(counts) for one in range(count)]
        elif self._strategy == "sample_one":
            self._items = [(clip, [one]) for clip, one in enumerate(self._random(0).integers(counts).tolist())]
        else:
            self._items = [(clip, range(1 if self._strategy == "first" else n)) for clip, n in enumerate(counts)]
        self.sizes = np.array([self._cost(*item) for item in self._items])

    def _random(self, *stream: int) -> np.random.Generator:
        assert self.training
        return np.random.default_rng([self.training.seed, self._epoch, *stream])

    def _cost(self, clip: int, references: Sequence[int]) -> int:
        """Return what --max-tokens counts: frames or, for glosses, which cost next to nothing, target tokens."""
        if self.spec.glosses:
            return len(references) * max(self._lengths[clip][one] for one in references)
        return min(self.clips[clip].length, self.limits.max_frames)

    def ordered_indices(self) -> np.ndarray:
        """Sort the items by size, so that batches need little padding. In training, sort them only roughly."""
        if self.training and self._vary_sign:  # clips of one length are of few signs, which skews batch statistics
            return self._random(1).permutation(len(self))
        jitter = self._random(1).uniform(-_LENGTH_JITTER, _LENGTH_JITTER, len(self)) if self.training else 0
        return np.argsort(self.sizes * (1 + jitter), kind="stable")

    def __getitem__(self, index: int) -> SignItem:
        number, references = self._items[index]
        clip = self.clips[number]
        random = self._random(2, int(index)) if self.training and self.training.augment and clip.path else None
        targets = [torch.tensor([*self.spec.encode(clip.references[one]), EOS]) for one in references]
        texts = clip.references[:1] if self._strategy == "first" else clip.references
        source, poses = self._both_inputs(number, random) if self.spec.poses else (self._source(number, random), None)
        return SignItem(int(index), source, targets, texts, clip.gloss, poses)

    def _source(self, number: int, random: np.random.Generator | None) -> Tensor:
        clip = self.clips[number]
        if self._skeleton:
            poses = self._varied(self._poses(number), random)
            return torch.from_numpy(poses[self._choose(len(poses), random)]).flatten(1)
        if self.spec.glosses:
            return torch.tensor([*self.spec.glosses.encode(clip.gloss), EOS])
        return self._frames(clip, self._choose(clip.length, random), random)

    def _choose(self, length: int, random: np.random.Generator | None) -> list[int]:
        return augmentation.choose_frames(length, self.limits.max_frames, random)

    def _varied(self, poses: np.ndarray, random: np.random.Generator | None) -> np.ndarray:
        if random is None or not self._augment_poses:
            return poses
        return self._augment_poses(self._vary_sign(poses, random) if self._vary_sign else poses, random)

    def _both_inputs(self, number: int, random: np.random.Generator | None) -> tuple[Tensor, Tensor]:
        """Return the same frames of a clip's first input and of its poses, whose speed therefore stays as it is."""
        assert self._augment_poses
        clip, poses = self.clips[number], self._poses(number)
        chosen = augmentation.choose_frames(clip.length, self.limits.max_frames, random)
        if random is not None:
            poses = self._augment_poses(poses, random, keep_speed=True)
        return self._frames(clip, chosen, random), torch.from_numpy(poses[chosen]).flatten(1)

    def _frames(self, clip: Clip, chosen: list[int], random: np.random.Generator | None) -> Tensor:
        """Return the `chosen` frames of a clip of features or video."""
        if self.spec.feature_size:
            return torch.from_numpy(read_features(clip)[chosen])
        frames = read_frames(clip, chosen, augmentation.resized_side(self.limits.frame_size))
        return torch.from_numpy(augmentation.crop_frames(frames, self.limits.frame_size, random))

    def _poses(self, number: int) -> np.ndarray:
        """Return a clip's (frames, points, values), normalised as a whole."""

        def read(clip: Clip) -> np.ndarray:
            assert self._skeleton
            features = read_features(clip.poses or clip)
            return face_camera(features.reshape(len(features), len(self._skeleton), -1), self._skeleton)

        return self._kept("normalised", number, read)

    def _kept(self, form: str, number: int, read: Callable[[Clip], np.ndarray]) -> np.ndarray:
        """Return the poses that `read` gives for a clip. In training, as many as fit in memory are read only once."""
        if (poses := self._kept_poses.get((form, number))) is None:
            poses = read(self.clips[number])
            if self.training and self._kept_bytes + poses.nbytes <= _KEPT_POSE_BYTES:
                self._kept_poses[form, number], self._kept_bytes = poses, self._kept_bytes + poses.nbytes
        return poses

    def collater(self, items: Sequence[SignItem]) -> dict[str, Any]:
        """Pad `items` into a batch. `references` has all its targets, and `target` each clip's first, for fairseq.

        If any item is only the start of a clip's frames, `ended` in the batch's `net_input` says which are whole.
        """
        if not items:
            return {}
        target = pad_sequence([item.targets[0] for item in items], True, PAD)
        references = pad_sequence([one for item in items for one in item.targets], True, PAD)
        inputs = {"src_tokens": pad_sequence([item.source for item in items], True)}
        if poses := [item.poses for item in items if item.poses is not None]:
            inputs["poses"] = pad_sequence(poses, True)
        if not self.spec.glosses and not all(ended := [item.ended for item in items]):
            inputs["ended"] = torch.tensor(ended)
        return {
            "id": torch.tensor([item.index for item in items]),
            "nsentences": len(items),
            "ntokens": int((references != PAD).sum()),
            "net_input": {
                **{name: x.double() if self._float64 and x.is_floating_point() else x for name, x in inputs.items()},
                "src_lengths": torch.tensor([len(item.source) for item in items]),
                "prev_output_tokens": pad_sequence([item.targets[0].roll(1) for item in items], True, PAD),
            },
            "target": target,
            "references": references,
            "reference_counts": torch.tensor([len(item.targets) for item in items]),
            "reference_texts": [item.texts for item in items],
            "glosses": [item.gloss for item in items],
            "clip_lengths": [self.clips[self._items[item.index][0]].length for item in items],  # before subsampling
            "split": self.split,
        }
