"""Tests whether two systems differ by more than the choice of test sentences explains (Koehn 2004)."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fairseq_divslt.metrics.bootstrap import Interval
from fairseq_divslt.simul.sweep.report import Result


@dataclass(frozen=True)
class Difference:
    """A system's score less the baseline's, with its 95% interval and the p-value of there being no difference."""

    interval: Interval
    p_value: float


@dataclass(frozen=True)
class Comparison:
    """The differences of `system` from `baseline`, by score. One that is undefined for either system is None."""

    baseline: str
    system: str
    differences: dict[str, Difference | None]

    def record(self) -> dict[str, Any]:
        """Return the comparison as it is printed under `--json`."""
        found = {
            key: difference
            and {
                "difference": round(difference.interval.value, 4),
                "ci_low": round(difference.interval.low, 4),
                "ci_high": round(difference.interval.high, 4),
                "p_value": round(difference.p_value, 4),
            }
            for key, difference in self.differences.items()
        }
        return {"baseline": self.baseline, "system": self.system, **found}


def compare(baseline: Result, system: Result) -> Comparison:
    """Compare each score of two results that one `Scorer` scored on the same sentences."""
    before, after = baseline.scores.resampled, system.scores.resampled
    return Comparison(baseline.name, system.name, {key: _difference(after[key] - before[key]) for key in after})


def _difference(differences: np.ndarray) -> Difference | None:
    """Sum up paired differences. The p-value is that of sacreBLEU's `--paired-bs`, but equal systems get 1."""
    if np.isnan(differences[0]):
        return None
    differences = differences[~np.isnan(differences)]
    observed, resampled = abs(differences[0]), abs(differences[1:])
    as_large = np.count_nonzero(resampled - resampled.mean() >= observed) if observed else len(resampled)
    return Difference(Interval.of(differences), (as_large + 1) / (len(resampled) + 1))
