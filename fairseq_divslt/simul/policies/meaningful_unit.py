"""Meaningful Unit (Zhang et al. 2020): cut where a model expects that later words will not change the translation."""

from dataclasses import dataclass

from fairseq_divslt.backends.declarations import option
from fairseq_divslt.simul.policies.predicted import PredictingSegmenter
from fairseq_divslt.simul.registry import declare_policy


@dataclass
class ByProbability(PredictingSegmenter):
    """Cuts where the predicted probability of a boundary passes `threshold`."""

    policy = "meaningful-unit"
    threshold: float = option(
        0.5, "meaningful-unit: cut above this probability", metavar="P", least=0, most=1, latency=True
    )

    def _cuts(self, prediction: float | None, end: int) -> bool:
        self.note = "" if prediction is None else f"{prediction:.3f} after word {end}"
        return prediction is not None and prediction > self.threshold


declare_policy(
    "meaningful-unit",
    ByProbability,
    summary="Translates where a trained model expects that the rest will change nothing.",
    suggested={"threshold": 0.5},
)
