"""Scores recognised glosses by their word error rate. Glosses are compared exactly as they are written."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from fairseq_divslt.metrics.bootstrap import Interval, resample_weights


@dataclass(frozen=True)
class RecognitionScores:
    """Holds one system's scores. The four rates are percentages of the true glosses, and the last three add up."""

    wer: float
    substitutions: float
    deletions: float
    insertions: float
    exact_match: float  # the percentage of clips without an error
    clips: int
    glosses: int
    interval: Interval | None = None  # of the word error rate
    difference: Interval | None = None  # that rate less the first system's, on the same resamples


def count_edits(found: Sequence[str], true: Sequence[str]) -> tuple[int, int, int]:
    """Return the substitutions, deletions and insertions that turn `true` into `found`.

    Of the alignments with the fewest edits, it is the one with the fewest substitutions, and so the most matches.
    """
    unit = len(found) + len(true) + 1  # an edit costs this much, and a substitution 1 more
    costs = [unit * column for column in range(len(found) + 1)]
    for gloss in true:
        above, costs = costs, [costs[0] + unit]
        for column, other in enumerate(found):
            paired = above[column] + (unit + 1) * (gloss != other)
            costs.append(min(paired, above[column + 1] + unit, costs[column] + unit))
    edits, substitutions = divmod(costs[-1], unit)
    deletions = (edits - substitutions + len(true) - len(found)) // 2
    return substitutions, deletions, edits - substitutions - deletions


def score_recognition(
    systems: Mapping[str, Sequence[str]], references: Sequence[str], resamples: int, seed: int
) -> dict[str, RecognitionScores]:
    """Score each system's lines of glosses against `references`, none of which is empty. 0 `resamples` draws none."""
    true = [line.split() for line in references]
    lengths = np.array([len(glosses) for glosses in true])
    scores, baseline = {}, None
    for name, lines in systems.items():
        edits = np.array([count_edits(line.split(), glosses) for line, glosses in zip(lines, true, strict=True)])
        errors = edits.sum(1)
        weightings = resample_weights(len(true), resamples, seed)
        rates = np.array([100 * (weights @ errors) / (weights @ lengths) for weights in weightings])
        substitutions, deletions, insertions = (100 * edits.sum(0) / lengths.sum()).tolist()
        scores[name] = RecognitionScores(
            *(float(rates[0]), substitutions, deletions, insertions),
            exact_match=float(100 * (errors == 0).mean()),
            clips=len(true),
            glosses=int(lengths.sum()),
            interval=Interval.of(rates) if resamples else None,
            difference=Interval.of(rates - baseline) if resamples and baseline is not None else None,
        )
        baseline = rates if baseline is None else baseline
    return scores
