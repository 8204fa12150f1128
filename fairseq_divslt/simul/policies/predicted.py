"""The segmenters that consult a trained model: ICLP and Meaningful Unit."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, ClassVar

from fairseq_divslt.backends.base import Unit
from fairseq_divslt.backends.options import option
from fairseq_divslt.errors import UserError
from fairseq_divslt.simul.policies.parts import LabelPair, Predictor, Resources, Segmenter
from fairseq_divslt.text.punctuation import ENGLISH

_DEFAULT_LABELS = "S,VP"


@dataclass
class PredictingSegmenter(Segmenter):
    """Holds one sentence's state of a predictor, which many sentences share. Subclasses decide in `_cuts`."""

    needs_signs = True
    policy: ClassVar[str]  # the policy whose predictors it takes
    segmenter_checkpoint: Path | None = option(
        None, "iclp, meaningful-unit: the model that predicts cuts (iclp has one for English)", metavar="CKPT"
    )

    def set_up(self, resources: Resources) -> None:
        if resources.model and resources.model.unit_text == "beats":
            raise UserError(f"{self.policy} reads words. Give the recogniser as --asr-checkpoint, before a text model.")
        self.segmenter_checkpoint = self.segmenter_checkpoint or (ENGLISH if self.policy == "iclp" else None)
        if self.segmenter_checkpoint is None:
            raise UserError(f"--segmenter {self.policy} needs --segmenter-checkpoint.")
        self.predictor: Predictor[Any] = resources.load_predictor(self.segmenter_checkpoint)
        if self.predictor.policy != self.policy:
            found = self.predictor.policy
            raise UserError(f"{self.segmenter_checkpoint} is a model for --segmenter {found}, not {self.policy}.")
        self.check_language([], resources.model.source_lang if resources.model else None)

    def check_language(self, words: Sequence[str], lang: str | None) -> None:
        """Refuse a source with these `words`, which may be known to be in `lang`, if the model is for another."""
        if self.predictor.is_foreign(words, lang):
            raise UserError(
                f"{self.segmenter_checkpoint} is a label model for another language than the source's, so its cuts "
                "would mean nothing. Give a --segmenter-checkpoint for this language, or choose another --segmenter."
            )

    def reset(self) -> None:
        self._state = self.predictor.start()
        self._read = self._finished = 0
        self._ends = [0]  # how many units had been read at each word, or recognised sign

    def read(self, unit: Unit) -> int:
        self._read += 1
        for word in unit.text.split():  # a frame holds any number of signs, and mostly none
            self._ends.append(self._read)
            prediction, self._state = self.predictor.read(self._state, word)
            end = len(self._ends) - 1 - self.predictor.look_ahead
            if self._cuts(prediction, end):
                self._finished = self._ends[max(end, 0)]
        return self._finished

    def _cuts(self, prediction: Any, end: int) -> bool:
        """Tell whether a chunk ends after `end` words, given the `prediction` for that place."""
        raise NotImplementedError


@dataclass
class ByConstituent(PredictingSegmenter):
    """Incremental constituent label prediction (ICLP; Kano et al. 2021).

    It cuts before a word that has a boundary label, unless the one before has too or the chunk would be too short.
    """

    policy = "iclp"
    min_chunk: int = option(1, "iclp: the fewest words in a chunk", metavar="M", least=1, latency=True)
    boundary_labels: str = option(_DEFAULT_LABELS, "iclp: cut before these labels", metavar="LABELS")

    def __post_init__(self) -> None:
        self._labels = set(self.boundary_labels.upper().replace(",", " ").split())

    def set_up(self, resources: Resources) -> None:
        if resources.model and resources.model.unit_text in ("signs", None):
            raise UserError("iclp predicts the syntax of text. For a sign model, use --segmenter meaningful-unit.")
        super().set_up(resources)
        self.check_labels(self.predictor.labels)

    def check_labels(self, known: Collection[str]) -> None:
        """Refuse a boundary label that is not `known`, since it would never cut."""
        if not self._labels or (self.boundary_labels != _DEFAULT_LABELS and self._labels - set(known)):
            raise UserError(f"--boundary-labels {self.boundary_labels}: choose among {' '.join(sorted(known))}")

    def _cuts(self, prediction: LabelPair, end: int) -> bool:
        before, label = prediction
        self.note = (label or "") if self.predictor.look_ahead else f"next: {label}"
        return label in self._labels and before not in self._labels and end - self._finished >= self.min_chunk


class TreeLabels(Predictor[LabelPair]):
    """Stands in for a label model with the labels that a treebank gives one sentence."""

    policy, look_ahead = "iclp", 1

    def __init__(self, labels: Sequence[str]) -> None:
        self._pairs = list(pairwise([None, None, *labels[1:]]))

    def start(self) -> int:
        return 0

    def read(self, state: Any, word: str) -> tuple[LabelPair, int]:
        return self._pairs[state], state + 1


@dataclass
class ByProbability(PredictingSegmenter):
    """Meaningful Unit (Zhang et al. 2020): cuts where later words are unlikely to change the translation so far."""

    policy = "meaningful-unit"
    threshold: float = option(
        0.5, "meaningful-unit: cut above this probability", metavar="P", least=0, most=1, latency=True
    )

    def _cuts(self, prediction: float | None, end: int) -> bool:
        self.note = "" if prediction is None else f"{prediction:.3f} after word {end}"
        return prediction is not None and prediction > self.threshold
