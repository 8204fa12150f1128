"""Describes a sign corpus as a model must know it, and checks that a model can read another corpus."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from fairseq_divslt.errors import UserError
from fairseq_divslt.media.poses.layouts import is_from_mediapipe
from fairseq_divslt.media.poses.skeleton import FRACTIONS, Skeleton
from fairseq_divslt.storage.manifests import check_version
from fairseq_divslt.text.normalise import normalise
from fairseq_divslt.text.vocabulary import Vocabulary

# Version 2 of the format added skeletons, second inputs and the times of glosses. A corpus with none of them is written
# as version 1, which the first release can read.
VERSION = 2
_OF_AN_INPUT = ("input", "feature_size", "frame_rate", "skeleton", "extractor")  # the fields that describe one input


@dataclass(frozen=True)
class Extractor:
    """Identifies what turned video into a corpus's poses or features: a pose estimator, or a frozen encoder."""

    kind: str  # "mediapipe" or "encoder"
    source: str = ""  # an encoder's Hugging Face name, or the absolute path of its folder or checkpoint
    version: str = ""  # MediaPipe's version, unknown for a user's own poses; or a digest of the encoder's weights
    frame_size: int | None = None  # the side of the crop that an encoder was given

    def describe(self) -> str:
        """Name the extractor, for a message or a model card."""
        if self.kind == "mediapipe":
            return f"MediaPipe Holistic {self.version}".strip()
        return f"the frozen encoder {self.source} (weights {self.version[:8]}) at {self.frame_size} pixels"

    def gives_the_same_features(self, other: "Extractor") -> bool:
        """Tell whether both are one encoder, wherever each was loaded from."""
        return replace(self, source="") == replace(other, source="")

    def portable(self) -> "Extractor":
        """Return the extractor with a local path cut to its last name, for a model that is to be published."""
        return replace(self, source=Path(self.source).name) if Path(self.source).is_absolute() else self


@dataclass(frozen=True)
class CorpusSpec:
    """All that a model must know of its corpus. Checkpoints carry it, so they translate without the folder."""

    lang: str
    input: str  # video, features, pose or gloss
    normalised: bool
    vocabulary: Vocabulary
    glosses: Vocabulary | None = None
    feature_size: int | None = None
    frame_rate: float | None = None
    skeleton: Skeleton | None = None  # of poses; those of format version 1 have none, and are read by position
    extractor: Extractor | None = None  # what made the poses or features from video, if that is known
    poses: "CorpusSpec | None" = None  # describes each clip's second input, as if the corpus held only that

    @property
    def inputs(self) -> dict[str, "CorpusSpec"]:
        """Each input that a clip has, by name, described as if the corpus held only that one."""
        return {self.input: replace(self, poses=None)} | ({"pose": self.poses} if self.poses else {})

    def encode(self, reference: str) -> list[int]:
        """Return the token ids of a reference, as the model is trained on it."""
        return self.vocabulary.encode(normalise(reference) if self.normalised else reference)

    def describe_input(self) -> str:
        """Say what a clip consists of, for a message."""
        first = f"{self.feature_size} features a frame" if self.feature_size else self.input
        return f"{first} and poses" if self.poses else first

    def portable(self) -> "CorpusSpec":
        """Return the spec without the paths of this machine."""
        extractor, poses = self.extractor and self.extractor.portable(), self.poses and self.poses.portable()
        return replace(self, extractor=extractor, poses=poses)

    def stored(self) -> dict[str, Any]:
        """Return the spec as plain data, for a manifest or a checkpoint."""
        stored = {**vars(self), "vocabulary": self.vocabulary.stored, "glosses": self.glosses and self.glosses.stored}
        if skeleton := stored.pop("skeleton"):
            stored["skeleton"] = skeleton.stored()
        if extractor := stored.pop("extractor"):
            stored["extractor"] = asdict(extractor)
        if poses := stored.pop("poses"):
            stored["inputs"] = {"pose": {key: value for key, value in poses.stored().items() if key in _OF_AN_INPUT}}
        pretrained = self.vocabulary.stored["kind"] == "pretrained"  # version 1 would take its pieces for words
        return {**stored, "version": VERSION if skeleton or poses or pretrained else 1}

    @classmethod
    def restore(cls, stored: Mapping[str, Any]) -> "CorpusSpec":
        """Rebuild the spec from what `stored` returned."""
        check_version(stored["version"], VERSION, "the checkpoint")
        shared = {key: value for key, value in stored.items() if key not in (*_OF_AN_INPUT, "inputs")}
        return cls(
            lang=stored["lang"],
            input=stored["input"],
            normalised=stored["normalised"],
            vocabulary=Vocabulary(stored["vocabulary"]),
            glosses=stored["glosses"] and Vocabulary(stored["glosses"]),
            feature_size=stored["feature_size"],
            frame_rate=stored.get("frame_rate"),
            skeleton=Skeleton.restore(stored["skeleton"]) if "skeleton" in stored else None,
            extractor=Extractor(**stored["extractor"]) if "extractor" in stored else None,
            poses=cls.restore(shared | stored["inputs"]["pose"]) if "inputs" in stored else None,
        )


def same_rate(one: float | None, other: float | None) -> bool:
    """Tell whether two frame rates agree, as 29.97 and 30 do. An unknown one agrees with any."""
    return not (one and other) or math.isclose(one, other, rel_tol=0.01)


def check_readable(model: CorpusSpec, data: CorpusSpec, checkpoint: str | Path, folder: str | Path) -> None:
    """Refuse the `data` in `folder` unless it has each input as the corpus `model` of a `checkpoint` had."""
    for name, needed in model.inputs.items():
        if not (held := data.inputs.get(name)) or not _same_size(needed, held):
            raise UserError(f"{checkpoint} reads {model.describe_input()}, but {folder} holds {data.describe_input()}.")
        if not same_rate(needed.frame_rate, held.frame_rate):
            raise UserError(
                f"{checkpoint} reads {needed.frame_rate:g} frames a second, and {folder} has {held.frame_rate:g}. "
                f"Prepare it with --frame-rate {needed.frame_rate:g}."
            )
        ours, theirs = needed.extractor, held.extractor
        if name == "features" and ours and theirs and not ours.gives_the_same_features(theirs):
            raise UserError(
                f"{checkpoint} reads features from {ours.describe()}, but those in {folder} are from "
                f"{theirs.describe()}. Cache them again with the checkpoint's."
            )
        if needed.skeleton and held.skeleton:
            try:
                _check_points(needed.skeleton, held.skeleton)
            except ValueError as error:
                raise UserError(f"{checkpoint} cannot read {folder}: {error}.") from None


def _same_size(needed: CorpusSpec, held: CorpusSpec) -> bool:
    """Named points are matched by name. A model of format version 1 reads all points, each as x, y and whether seen."""
    if held.skeleton:
        return bool(needed.skeleton) or 3 * len(held.skeleton) == needed.feature_size
    return held.feature_size == needed.feature_size


def _check_points(needed: Skeleton, held: Skeleton) -> None:
    needed.positions_in(held)
    if needed.depth and not held.depth:
        raise ValueError("the model reads depth, and it has none. Prepare it with --depth")
    if is_from_mediapipe(needed) and (needed.picture_size == FRACTIONS) != (held.picture_size == FRACTIONS):
        raise ValueError("the points of one are pixels, and of the other fractions. Prepare those with --picture-size")


def check_same_input(checkpoint: Path, trained: CorpusSpec, data: CorpusSpec) -> None:
    """Refuse to train on from a `checkpoint` if a feature of `data` means something else than in its corpus, `trained`.

    fairseq compares only the shapes of the weights, which stay the same when, say, two points change places.
    """
    if trained.inputs.keys() != data.inputs.keys():
        raise UserError(f"{checkpoint} reads {trained.describe_input()}, but the data holds {data.describe_input()}.")
    check_readable(trained, data, checkpoint, "the data")
    ours, theirs = (trained.poses or trained).skeleton, (data.poses or data).skeleton
    if ours and theirs and (ours.positions_in(theirs) != list(range(len(theirs))) or ours.depth != theirs.depth):
        raise UserError(
            f"{checkpoint} was trained on {ours.describe()}, and the data has other points, another "
            "order of them, or other axes. Prepare it with the same skeleton, or start afresh in a new --save-dir."
        )
