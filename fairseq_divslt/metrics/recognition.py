"""Scores recognisers: glosses, exactly as they are written, by their word error rate, and labels by their F1."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fairseq_divslt.metrics.bootstrap import Interval, resample_weights
from fairseq_divslt.metrics.edits import count_edits


def score_recognition(
    systems: Mapping[str, Sequence[str]], references: Sequence[str], resamples: int, seed: int
) -> dict[str, dict[str, Any]]:
    """Score each system's lines of glosses against `references`, none of which is empty.

    The word error rate and the three kinds of edit that add up to it are percentages of the true glosses, and
    `exact_match` is the percentage of clips without an error. Given any `resamples`, the rate has an `interval` and,
    after the first system, a `difference` from that one's.
    """
    true = [line.split() for line in references]
    lengths = np.array([len(glosses) for glosses in true])
    scores, baseline = dict[str, dict[str, Any]](), None
    for name, lines in systems.items():
        edits = np.array([count_edits(line.split(), glosses) for line, glosses in zip(lines, true, strict=True)])
        errors = edits.sum(1)
        weightings = resample_weights(len(true), resamples, seed)
        rates = np.array([100 * (weights @ errors) / (weights @ lengths) for weights in weightings])
        kinds = zip(("substitutions", "deletions", "insertions"), 100 * edits.sum(0) / lengths.sum(), strict=True)
        scores[name] = {"wer": float(rates[0]), **dict(kinds), "exact_match": float(100 * (errors == 0).mean())}
        scores[name] |= {"clips": len(true), "glosses": int(lengths.sum())}
        if resamples:
            scores[name]["interval"] = Interval.of(rates)
        if resamples and baseline is not None:
            scores[name]["difference"] = Interval.of(rates - baseline)
        baseline = rates if baseline is None else baseline
    return scores


@dataclass(frozen=True)
class LabelCounts:
    """Counts how often a label was predicted correctly, how often it was predicted, and how often it was the truth."""

    correct: int
    predicted: int
    actual: int

    @property
    def precision(self) -> float:
        """Return the share of the predictions that are correct, or 0 if there are none."""
        return self.correct / max(1, self.predicted)

    @property
    def recall(self) -> float:
        """Return the share of the true labels that were predicted, or 0 if there are none."""
        return self.correct / max(1, self.actual)

    @property
    def f1(self) -> float:
        """Return the harmonic mean of precision and recall, from 0 to 1."""
        return 2 * self.correct / max(1, self.predicted + self.actual)
