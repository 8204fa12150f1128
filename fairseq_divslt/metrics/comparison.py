"""Scores systems side by side: by the paired bootstrap (Koehn 2004), on parts of the test set, and over seeds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

import numpy as np

from fairseq_divslt.errors import UserError
from fairseq_divslt.metrics.bootstrap import RESAMPLES, SEED, Interval, resample_weights
from fairseq_divslt.metrics.diverse import ClipCounts
from fairseq_divslt.metrics.score_inputs import References

_LENGTH_STARTS = (0, 5, 10, 15, 20, 30)  # tokens of the original reference

Parts = dict[str, np.ndarray]  # each part's name, and a mask of its clips


@dataclass(frozen=True)
class ScoredSystem:
    """One system's scores by their JSON keys, with their 95% intervals and their differences from the baseline's."""

    name: str
    scores: dict[str, float]
    ranks: list[dict[str, float]]  # the accuracy of each rank's hypotheses alone
    clips: int
    signature: str
    intervals: dict[str, Interval]  # empty without resamples
    differences: dict[str, Interval]  # this system less the first; empty for the first itself
    parts: dict[str, dict[str, dict[str, float]]]  # by what divides the clips and by part: `clips`, and the scores


@dataclass(frozen=True)
class SeedScores:
    """The mean and the sample standard deviation of each score over the runs of one model."""

    system: str
    runs: list[str]
    mean: dict[str, float]
    std: dict[str, float]


def compare(
    systems: Mapping[str, ClipCounts],
    resamples: int = RESAMPLES,
    seed: int = SEED,
    divisions: Mapping[str, Parts] | None = None,
) -> list[ScoredSystem]:
    """Score `systems`, also on each part of the `divisions` alone, and compare each with the first.

    A resample draws the same clips for all systems and metrics. With 0 `resamples` there are no intervals.
    """
    compared: list[ScoredSystem] = []
    baseline: dict[str, np.ndarray] = {}
    for name, counts in systems.items():
        clips = len(counts.lengths)
        rows = [counts.metrics(weights) for weights in resample_weights(clips, resamples, seed)]
        drawn = {key: np.array([row[key] for row in rows]) for key in rows[0] if resamples}
        by_rank = counts.by_rank(np.ones(clips, dtype=np.int64))
        scored_parts = {
            by: {part: {"clips": int(mask.sum()), **counts.metrics(mask.astype(int))} for part, mask in parts.items()}
            for by, parts in (divisions or {}).items()
        }
        compared.append(
            ScoredSystem(
                name,
                scores=rows[0],
                ranks=[dict(zip(by_rank, row, strict=True)) for row in zip(*by_rank.values(), strict=True)],
                clips=clips,
                signature=counts.signature + (f"|bs:{resamples}|seed:{seed}" if resamples else ""),
                intervals={key: Interval.of(values) for key, values in drawn.items()},
                differences={key: Interval.of(drawn[key] - values) for key, values in baseline.items()},
                parts=scored_parts,
            )
        )
        baseline = baseline or drawn
    return compared


def parts_by_signer(references: References) -> Parts:
    """Group the clips by their signer."""
    if not any(clip.signer for clip in references.clips):
        raise UserError(
            f"{references.source} names no signers. Give --data, prepared from a table with a signer column."
        )
    signers = np.array([clip.signer or "(unknown)" for clip in references.clips])
    return {name: signers == name for name in sorted(set(signers.tolist()))}


def parts_by_length(lengths: np.ndarray) -> Parts:
    """Group the clips by the `lengths` of their references. A range that holds no clip is left out."""
    parts = {}
    for start, end in zip(_LENGTH_STARTS, [*_LENGTH_STARTS[1:], np.inf], strict=True):
        if (members := (start <= lengths) & (lengths < end)).any():
            parts[f"{start}+" if end == np.inf else f"{max(start, 1)}-{end - 1}"] = members
    return parts


def group_runs(names: Sequence[str]) -> dict[str, list[str]]:
    """Group runs that are named `model:seed` by their model. Without such names, all are runs of one model."""
    models: dict[str, list[str]] = {}
    for name in names:
        models.setdefault(name.rpartition(":")[0].strip() or "all", []).append(name)
    if lone := [runs[0] for runs in models.values() if len(runs) < 2]:
        raise UserError(
            f"--seeds needs two or more runs of each model, and {lone[0]} has no other. "
            "Give each run's output, and tell models apart with --name MODEL:SEED."
        )
    return models


def score_seeds(systems: Sequence[ScoredSystem], models: Mapping[str, list[str]]) -> list[SeedScores]:
    """Summarise the runs of each of `models`, which `group_runs` gives."""
    summaries = []
    for model, runs in models.items():
        rows = [system.scores for system in systems if system.name in runs]
        mean, std = ({key: summary([row[key] for row in rows]) for key in rows[0]} for summary in (fmean, stdev))
        summaries.append(SeedScores(model, runs, mean, std))
    return summaries
