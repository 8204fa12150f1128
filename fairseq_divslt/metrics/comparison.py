"""Compares systems on the same clips, by the paired bootstrap (Koehn 2004)."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from fairseq_divslt.metrics.bootstrap import MIN_RESAMPLES, RESAMPLES, SEED, Interval, resample_weights
from fairseq_divslt.metrics.diverse import Scores, Statistics


@dataclass(frozen=True)
class System:
    """Holds one system's scores, with their 95% intervals and their differences from the baseline's."""

    name: str
    scores: Scores
    intervals: dict[str, Interval]  # by metric; empty without resamples
    differences: dict[str, Interval]  # this system less the first; empty for the first itself


def compare(systems: Mapping[str, Statistics], resamples: int = RESAMPLES, seed: int = SEED) -> list[System]:
    """Score `systems`, and compare each with the first, which is the baseline.

    Each resample draws the clips once, for all systems and metrics alike. With 0 `resamples` there are no intervals.
    """
    if not resamples:
        return [System(name, statistics.scores(), {}, {}) for name, statistics in systems.items()]
    if resamples < MIN_RESAMPLES:
        raise ValueError(f"a 95% interval needs at least {MIN_RESAMPLES} resamples")
    (clips,) = {len(statistics) for statistics in systems.values()}
    rows: dict[str, list[dict[str, float]]] = {name: [] for name in systems}
    for weights in resample_weights(clips, resamples, seed):
        for name, statistics in systems.items():
            rows[name].append(statistics.metrics(weights))
    drawn = {name: {key: np.array([row[key] for row in table]) for key in table[0]} for name, table in rows.items()}

    compared = []
    baseline = next(iter(drawn.values()))
    for name, metrics in drawn.items():
        scores = systems[name].scores()
        compared.append(
            System(
                name,
                replace(scores, signature=f"{scores.signature}|bs:{resamples}|seed:{seed}"),
                {key: Interval.of(values) for key, values in metrics.items()},
                {
                    key: Interval.of(values - baseline[key])
                    for key, values in metrics.items()
                    if metrics is not baseline
                },
            )
        )
    return compared
