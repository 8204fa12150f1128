"""Scores for parts of a test set, by signer or by length, and the mean and spread of scores over training seeds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

import numpy as np

from fairseq_divslt.errors import UserError
from fairseq_divslt.metrics.diverse import Statistics
from fairseq_divslt.metrics.score_inputs import References

_LENGTH_STARTS = (0, 5, 10, 15, 20, 30)  # tokens of the original reference

Parts = dict[str, np.ndarray]  # each part's name, and a mask of its clips


@dataclass(frozen=True)
class PartScores:
    """One system's scores on one part of the test set."""

    part: str
    system: str
    clips: int
    scores: dict[str, float]


@dataclass(frozen=True)
class SeedScores:
    """The mean and the sample standard deviation of each score over the runs of one model."""

    system: str
    runs: list[str]
    mean: dict[str, float]
    std: dict[str, float]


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


def score_parts(systems: Mapping[str, Statistics], parts: Parts) -> list[PartScores]:
    """Score each system on each part, as if that part were the whole test set."""
    return [
        PartScores(part, name, int(members.sum()), statistics.metrics(members.astype(np.int64)))
        for part, members in parts.items()
        for name, statistics in systems.items()
    ]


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


def score_seeds(systems: Mapping[str, Statistics], models: Mapping[str, list[str]]) -> list[SeedScores]:
    """Summarise the runs of each of `models`, which `group_runs` gives."""
    summaries = []
    for model, runs in models.items():
        rows = [systems[run].metrics(np.ones(len(systems[run]), dtype=np.int64)) for run in runs]
        mean, std = ({key: summary([row[key] for row in rows]) for key in rows[0]} for summary in (fmean, stdev))
        summaries.append(SeedScores(model, runs, mean, std))
    return summaries
