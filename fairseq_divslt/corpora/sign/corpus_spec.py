"""Describes a sign corpus as a model must know it, and checks that a model can read another corpus."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from fairseq_divslt.corpora.sign.extractors import Extractor
from fairseq_divslt.errors import UserError
from fairseq_divslt.media.poses.skeleton import Skeleton
from fairseq_divslt.storage.manifests import check_version
from fairseq_divslt.text.normalise import normalise
from fairseq_divslt.text.vocabulary import Vocabulary

VERSION = 2  # it added skeletons, second inputs and the times of glosses; what has none is written as version 1
_OF_AN_INPUT = ("input", "feature_size", "frame_rate", "skeleton", "extractor")  # among the fields of a spec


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


def other_input_error(model: CorpusSpec, data: CorpusSpec, folder: Path) -> UserError:
    """Say that `folder` holds the input `data`, and not the one that a `model` was trained on."""
    return UserError(f"the checkpoint reads {model.describe_input()}, but {folder} holds {data.describe_input()}.")


def check_readable(model: CorpusSpec, data: CorpusSpec, folder: Path) -> None:
    """Refuse the input `data` of `folder` if it is not what a model that was trained on the input `model` expects."""
    # A model of format version 1 knows no names and no depth.
    size = 3 * len(data.skeleton) if data.skeleton and not model.skeleton else data.feature_size
    if size != model.feature_size and not (data.skeleton and model.skeleton):
        raise other_input_error(model, data, folder)
    if model.frame_rate and data.frame_rate and not math.isclose(model.frame_rate, data.frame_rate, rel_tol=0.01):
        raise UserError(
            f"the checkpoint reads {model.frame_rate:g} frames a second, and {folder} has {data.frame_rate:g}. "
            f"Prepare it with --frame-rate {model.frame_rate:g}."
        )
    needed, used = (spec.extractor if spec.input == "features" else None for spec in (model, data))
    if needed and used and not needed.gives_the_same_features(used):
        raise UserError(
            f"the checkpoint reads features from {needed.describe()}, but those in {folder} are from "
            f"{used.describe()}. Cache them again with the checkpoint's."
        )
    if data.skeleton and model.skeleton:
        try:
            model.skeleton.positions_in(data.skeleton)
        except ValueError as error:
            raise UserError(f"the checkpoint cannot read {folder}: {error}.") from None
        if model.skeleton.depth and not data.skeleton.depth:
            raise UserError(f"the checkpoint reads depth, and {folder} has none. Prepare it with --depth.")
