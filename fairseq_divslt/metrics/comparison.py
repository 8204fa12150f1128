"""Scores systems side by side: by the paired bootstrap (Koehn 2004), on parts of the test set, and over seeds.

It writes the scores as JSON and LaTeX, and holds the names that tables and plots give the metrics.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import product
from statistics import fmean, stdev
from typing import Any

import numpy as np

from fairseq_divslt.errors import UserError
from fairseq_divslt.metrics.bootstrap import RESAMPLES, SEED, Interval, resample_weights
from fairseq_divslt.metrics.diverse import ClipCounts
from fairseq_divslt.metrics.score_inputs import References
from fairseq_divslt.storage.latex import latex_table, latex_text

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
        ranks = [dict(zip(by_rank, row, strict=True)) for row in zip(*by_rank.values(), strict=True)]
        signature = counts.signature + (f"|bs:{resamples}|seed:{seed}" if resamples else "")
        intervals = {key: Interval.of(values) for key, values in drawn.items()}
        differences = {key: Interval.of(drawn[key] - values) for key, values in baseline.items()}
        compared.append(ScoredSystem(name, rows[0], ranks, clips, signature, intervals, differences, scored_parts))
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


_AT_ONE_RANK = product(("bleu", "rouge", "bleurt", "sim"), ("bm", "mr"))
TOP_1 = {f"{metric}_{references}": f"{metric}-{references}".upper() for metric, references in _AT_ONE_RANK}
TOP_K = {"rfb_bm": "rfb-BM", "mrfb": "mrfb", "pwb": "pwb"}
TOP_K |= {"rfbrt_bm": "rfbRT-BM", "mrfbrt": "mrfbRT", "rfsim_bm": "rfSIM-BM", "mrfsim": "mrfSIM"}
USUAL = {f"bleu_{order}": f"BLEU-{order}" for order in range(1, 5)}
USUAL |= {"rouge_l": "ROUGE-L", "chrf": "chrF", "exact_match": "exact", "wer": "WER"}
_LOWER_IS_BETTER = ("pwb", "wer")


def measured(labels: Mapping[str, str], system: ScoredSystem) -> dict[str, str]:
    """Keep those of `labels` that the system has a score for."""
    return {key: label for key, label in labels.items() if key in system.scores}


def as_json(systems: Sequence[ScoredSystem], seeds: Sequence[SeedScores]) -> dict[str, Any]:
    """Give one system's scores, or a list of several with any summary of `seeds`. With one rank, `pwb` is None."""

    def entry(system: ScoredSystem) -> dict[str, Any]:
        found: dict[str, Any] = {**system.scores, "pwb": system.scores.get("pwb"), "clips": system.clips}
        found["ranks"] = [{"rank": rank, **row} for rank, row in enumerate(system.ranks, 1)]
        found["signature"] = system.signature
        for name, intervals in (("intervals", system.intervals), ("differences", system.differences)):
            if intervals:
                found[name] = {k: {"value": i.value, "ci_low": i.low, "ci_high": i.high} for k, i in intervals.items()}
        for by, parts in system.parts.items():
            found[f"by_{by}"] = [{by: part, **scores} for part, scores in parts.items()]
        return found

    if len(systems) == 1:
        return entry(systems[0])
    return {
        "baseline": systems[0].name,
        "systems": [{"system": system.name, **entry(system)} for system in systems],
        **({"seeds": [asdict(model) for model in seeds]} if seeds else {}),
        "signature": systems[0].signature,
    }


def as_latex(systems: Sequence[ScoredSystem], seeds: Sequence[SeedScores] = (), usual: bool = False) -> str:
    """Lay out a booktabs table with a row for each system or, given `seeds`, for each model.

    It has the top k before the top 1, as in the DivSLT paper, or else the `usual` metrics.
    """
    first = systems[0]
    top_k = measured(TOP_K, first) if len(first.ranks) > 1 else {}
    groups = {} if usual else {f"Top {len(first.ranks)}": top_k, "Top 1": measured(TOP_1, first)}
    labels = {key: label for group in groups.values() for key, label in group.items()} or USUAL
    comments = [rf"Needs \usepackage{{booktabs}}. {first.clips} clips, {first.signature}"]
    if seeds:
        comments.append("The mean over seeds. Subscript: their standard deviation.")
    elif first.intervals:
        comments.append("Subscript: half the width of the 95% bootstrap interval.")
        comments += ["*: differs from the first row (paired bootstrap, 95%)."] * (len(systems) > 1)
    rows = {model.system: model.mean for model in seeds} or {system.name: system.scores for system in systems}
    spreads = {(model.system, key): model.std[key] for model in seeds for key in labels}
    starred = set[tuple[str, str]]()
    for system in () if seeds else systems:
        spreads |= {(system.name, key): (one.high - one.low) / 2 for key, one in system.intervals.items()}
        starred |= {(system.name, key) for key, one in system.differences.items() if one.excludes_zero()}

    def cell(name: str, key: str) -> str:
        text = f"{rows[name][key]:.2f}"
        best = (min if key in _LOWER_IS_BETTER else max)(row[key] for row in rows.values())
        if len(rows) > 1 and text == f"{best:.2f}":
            text = rf"\mathbf{{{text}}}"
        if (name, key) in spreads:
            text += rf"_{{\pm {spreads[name, key]:.2f}}}"
        return f"${text}{'^{*}' * ((name, key) in starred)}$"

    arrows = {key: r"$\downarrow$" if key in _LOWER_IS_BETTER else r"$\uparrow$" for key in labels}
    return latex_table(
        ["System", *(f"{label} {arrows[key]}" for key, label in labels.items())],
        ([latex_text(name), *(cell(name, key) for key in labels)] for name in rows),
        alignment="l" + "r" * len(labels),
        groups=[(title, len(group)) for title, group in groups.items()],
        comments=comments,
    )
