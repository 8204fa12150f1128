"""The base of the segmenters that consult a trained model."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from fairseq_divslt.backends.declarations import option
from fairseq_divslt.errors import UserError
from fairseq_divslt.simul.parts import Resources, Segmenter
from fairseq_divslt.simul.sources.units import Unit

if TYPE_CHECKING:
    from fairseq_divslt.simul.predictors import Predictor


@dataclass
class PredictingSegmenter(Segmenter):
    """Holds one sentence's state of a predictor, which many sentences share. Subclasses decide in `_cuts`."""

    needs_signs = True
    policy: ClassVar[str]  # the policy whose predictors it takes
    segmenter_checkpoint: Path | None = option(
        None, "iclp, meaningful-unit: the model that predicts cuts", metavar="CKPT"
    )

    def _prepare(self, resources: Resources) -> None:
        if self.segmenter_checkpoint is None:
            raise UserError(f"--segmenter {self.policy} needs --segmenter-checkpoint.")
        self.predictor: Predictor[Any] = resources.load_predictor(self.segmenter_checkpoint)
        if self.predictor.policy != self.policy:
            found = self.predictor.policy
            raise UserError(f"{self.segmenter_checkpoint} is a model for --segmenter {found}, not {self.policy}.")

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
