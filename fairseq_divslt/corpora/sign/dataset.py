"""Serves clips and their references to fairseq, as items that it can batch.

A model that translates while a clip arrives gets it in a causal form, or as a prefix, or both. A *prefix* is the start
of a clip, without the signal that the source has ended.
"""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from fairseq.dataclass.constants import StrEnum
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from fairseq_divslt.corpora.fairseq_data import CompleteDataset
from fairseq_divslt.corpora.sign.augmentation import choose_frames, crop_frames, resized_side
from fairseq_divslt.corpora.sign.clips import read_features, read_frames, signer_points
from fairseq_divslt.corpora.sign.corpus import Clip, CorpusSpec
from fairseq_divslt.corpora.sign.pose_augmentation import Mirror, PoseAugmenter, SignVariation, face_camera
from fairseq_divslt.errors import raise_problems
from fairseq_divslt.media.frames import USUAL_RATE
from fairseq_divslt.media.poses.features import NoSignerError, RunningFeatures, hold_missing, pose_features
from fairseq_divslt.media.poses.reading import Signer
from fairseq_divslt.text.normalise import is_unspaced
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
class SourceArrival:
    """Says how a model takes a source that is still arriving. The defaults are for one that takes only whole clips."""

    causal: bool = False  # whether no frame's input may depend on a later frame
    block: int = 1  # the frames, or glosses, that its encoder takes at a time
    prefix_share: float = 0.0  # of the training items
    whole_targets: bool = False  # whether a prefix is trained towards all of a reference


@dataclass(frozen=True)
class InputLimits:
    """Holds the model's options that bound what it is given."""

    frame_size: int
    max_frames: int
    max_target_positions: int
    arrival: SourceArrival = field(default=SourceArrival(), compare=False)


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
    of workers and after a restart. Only in training are any of the items prefixes.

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
        self._float64, self._arrival = float64, limits.arrival
        self.clips, self.spec, self.limits, self.training, self.split = clips, spec, limits, training, split
        self._strategy = training.strategy if training else "grouped"
        # Only the lengths are kept: the tokens of a large corpus would take more memory than its text.
        self._lengths = [[len(spec.encode(text)) + 1 for text in clip.references] for clip in clips]
        self._skeleton = (spec.poses or spec).skeleton
        self._unspaced = is_unspaced(spec.lang, (clip.references[0] for clip in clips))
        mirror = training.mirror if training else None
        self._augment_poses = PoseAugmenter(self._skeleton, mirror) if self._skeleton else None
        # Clips are taken for isolated signs if nine in ten have references of one token, besides the end of the text.
        short = [max(lengths) <= 2 for lengths in self._lengths]
        if "marks" in spec.vocabulary.stored:  # punctuation does not count
            short = [all(len(text.split()) == 1 for text in clip.references) for clip in clips]
        isolated = spec.skeleton and clips and np.mean(short) >= 0.9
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
        length = self.clips[clip].length
        return length if length <= self.limits.max_frames else len(self._choose(length, None))

    def ordered_indices(self) -> np.ndarray:
        """Sort the items by size, so that batches need little padding. In training, sort them only roughly."""
        if self.training and self._vary_sign:  # clips of one length are of few signs, which skews batch statistics
            return self._random(1).permutation(len(self))
        jitter = self._random(1).uniform(-_LENGTH_JITTER, _LENGTH_JITTER, len(self)) if self.training else 0
        return np.argsort(self.sizes * (1 + jitter), kind="stable")

    def __getitem__(self, index: int) -> SignItem:
        number, references = self._items[index := int(index)]
        clip = self.clips[number]
        if prefix := self._draw_prefix(index):
            source, poses, share = prefix[0], None, prefix[1]
            texts = [self._first_words(text, share) for text in clip.references]
        else:
            random = self._random(2, index) if self.training and self.training.augment and clip.path else None
            (source, poses), texts = self._whole(number, random), clip.references
        targets = [torch.tensor([*self.spec.encode(texts[one]), EOS]) for one in references]
        texts = texts[:1] if self._strategy == "first" else texts
        gloss = "" if prefix else clip.gloss  # without glosses, a prefix adds no CTC loss
        return SignItem(index, source, targets, texts, gloss, poses, ended=not prefix)

    def _whole(self, number: int, random: np.random.Generator | None) -> tuple[Tensor, Tensor | None]:
        """Return a clip's first input, and the same frames of any second one, whose speed therefore stays as it is."""
        clip = self.clips[number]
        if self.spec.glosses:
            return torch.tensor([*self.spec.glosses.encode(clip.gloss), EOS]), None
        if self.spec.poses:
            poses, chosen = self._poses(number), self._choose(clip.length, random)
            if random is not None and self._augment_poses:
                poses = self._augment_poses(poses, random, keep_speed=True)
            return self._frames(clip, chosen, random), torch.from_numpy(poses[chosen]).flatten(1)
        if self._arrival.causal or not self._skeleton:
            return self._start_of(number, clip.length, random), None
        poses = self._varied(self._poses(number), random)
        return torch.from_numpy(poses[self._choose(len(poses), random)]).flatten(1), None

    def _draw_prefix(self, index: int) -> tuple[Tensor, float] | None:
        """Return the source of the item `index` and the share of its text to give, if this epoch cuts it short."""
        number, arrival = self._items[index][0], self._arrival
        if not self.training or (random := self._random(3, index)).random() >= arrival.prefix_share:
            return None
        clip = self.clips[number]
        cut = int(random.integers(1, clip.length + 1))
        source = self._start_of(number, cut, random if self.training.augment and clip.path else None)
        if not (usable := len(source) - len(source) % arrival.block):
            return None
        return source[:usable], 1 if arrival.whole_targets else self._share_signed(clip, cut * usable / len(source))

    def _share_signed(self, clip: Clip, frames: float) -> float:
        """Return the share of the clip's signs that are complete after `frames` or, without their times, of frames."""
        if self.spec.glosses or not clip.gloss_times:
            return frames / clip.length
        ends = sorted(min(end * (clip.rate or USUAL_RATE), clip.length) for _, end in clip.gloss_times)
        return bisect_right(ends, frames + 0.5) / len(ends)

    def _first_words(self, text: str, share: float) -> str:
        words, space = (list(text), "") if self._unspaced else (text.split(), " ")
        return space.join(words[: int(share * len(words) + 1e-9)])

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

    def _first_poses(self, number: int, length: int) -> np.ndarray:
        skeleton = self.clips[number].model_skeleton or self.clips[number].skeleton
        assert skeleton
        points = self._kept("as recorded", number, signer_points)[:length]
        if self._arrival.causal:
            return RunningFeatures(skeleton)(points)
        try:
            return face_camera(pose_features(Signer(skeleton, points)), skeleton)
        except NoSignerError:
            return np.zeros((length, len(skeleton), skeleton.values_per_point), np.float32)

    def _choose(self, length: int, random: np.random.Generator | None) -> list[int]:
        return choose_frames(length, self.limits.max_frames, random, self._arrival.causal)

    def _varied(self, poses: np.ndarray, random: np.random.Generator | None) -> np.ndarray:
        if random is None or not self._augment_poses:
            return poses
        return self._augment_poses(self._vary_sign(poses, random) if self._vary_sign else poses, random)

    def _frames(self, clip: Clip, chosen: list[int], random: np.random.Generator | None) -> Tensor:
        """Return the `chosen` frames of a clip of features or video."""
        if self.spec.feature_size:
            return torch.from_numpy(read_features(clip)[chosen])
        frames = read_frames(clip, chosen, resized_side(self.limits.frame_size))
        return torch.from_numpy(crop_frames(frames, self.limits.frame_size, random))

    def _poses(self, number: int) -> np.ndarray:
        """Return a clip's (frames, points, values), normalised as a whole."""
        skeleton = self._skeleton
        assert skeleton
        return self._kept("normalised", number, lambda clip: face_camera(read_features(clip.poses or clip), skeleton))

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
