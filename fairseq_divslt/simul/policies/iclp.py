"""Incremental constituent label prediction (ICLP; Kano et al. 2021): cut where a clause or a verb phrase starts."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from fairseq_divslt.backends.declarations import option
from fairseq_divslt.errors import UserError
from fairseq_divslt.simul.parts import Resources
from fairseq_divslt.simul.policies.predicted import PredictingSegmenter
from fairseq_divslt.simul.predictors import LabelPair, Predictor
from fairseq_divslt.simul.registry import declare_policy

_DEFAULT_LABELS = "S,VP"


@dataclass
class ByConstituent(PredictingSegmenter):
    """Cuts before a word that has a boundary label, unless the one before has too or the chunk would be too short."""

    policy = "iclp"
    min_chunk: int = option(1, "iclp: the fewest words in a chunk", metavar="M", least=1, latency=True)
    boundary_labels: str = option(_DEFAULT_LABELS, "iclp: cut before these labels", metavar="LABELS")

    def _prepare(self, resources: Resources) -> None:
        super()._prepare(resources)
        if resources.backend and resources.backend.input != "text":
            raise UserError("iclp predicts the syntax of text. For a sign model, use --segmenter meaningful-unit.")
        self.check_labels(self.predictor.labels)

    def __post_init__(self) -> None:
        self._labels = set(self.boundary_labels.upper().replace(",", " ").split())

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


declare_policy(
    "iclp", ByConstituent, summary="Translates where a clause or a verb phrase starts.", suggested={"min_chunk": 1}
)
