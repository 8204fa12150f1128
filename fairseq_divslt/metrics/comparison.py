"""Scores systems side by side: by the paired bootstrap (Koehn 2004), on parts of the test set, and over seeds.

It writes the scores as JSON and LaTeX, and holds the names that tables and plots give the metrics.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, astuple, dataclass
from itertools import product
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
    are_signs: bool = False  # whether the references are single words, for which BLEU says nothing


@dataclass(frozen=True)
class SeedScores:
    """The mean and the sample standard deviation of each score over the runs of one model."""

    system: str
    runs: list[str]
    mean: dict[str, float]
    std: dict[str, float]
    differences: dict[str, Interval]  # of this model's mean from the first's, given the luck of both clips and seeds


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
        drawn = _resample(counts, resamples, seed)
        scores = {key: float(values[0]) for key, values in drawn.items()}
        by_rank = counts.by_rank(np.ones(clips, dtype=np.int64))
        parts = {
            by: {part: {"clips": int(mask.sum()), **counts.metrics(mask.astype(int))} for part, mask in masks.items()}
            for by, masks in (divisions or {}).items()
        }
        ranks = [dict(zip(by_rank, row, strict=True)) for row in zip(*by_rank.values(), strict=True)]
        signature = counts.signature + (f"|bs:{resamples}|seed:{seed}" if resamples else "")
        intervals = {key: Interval.of(values) for key, values in drawn.items() if resamples}
        differences = {key: Interval.of(drawn[key] - values) for key, values in baseline.items() if resamples}
        are_signs, baseline = counts.order == 1, baseline or drawn
        compared.append(ScoredSystem(name, scores, ranks, clips, signature, intervals, differences, parts, are_signs))
    return compared


def _resample(counts: ClipCounts, resamples: int, seed: int) -> dict[str, np.ndarray]:
    """Return each score on the clips themselves, and then on each resample of them."""
    rows = [counts.metrics(weights) for weights in resample_weights(len(counts.lengths), resamples, seed)]
    return {key: np.array([row[key] for row in rows]) for key in rows[0]}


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


def score_seeds(
    systems: Mapping[str, ClipCounts], models: Mapping[str, list[str]], resamples: int = RESAMPLES, seed: int = SEED
) -> list[SeedScores]:
    """Summarise the runs of each of `models`, which `group_runs` gives, and compare each model with the first.

    To each resample of the clips, a mean over seeds adds an error that is drawn as the t-test assumes. Two models with
    the same seeds are compared seed by seed, as when both went on from the same checkpoints.
    """
    random, resamples = np.random.default_rng(seed), resamples * (len(models) > 1)
    drawn = {name: _resample(systems[name], resamples, seed) for runs in models.values() for name in runs}

    def mean(rows: np.ndarray) -> np.ndarray:
        errors = random.standard_t(len(rows) - 1, resamples) * rows[:, 0].std(ddof=1) / len(rows) ** 0.5
        return rows.mean(0) + np.append(0, errors)

    summaries, first, first_seeds = list[SeedScores](), dict[str, np.ndarray](), None
    for model, runs in models.items():
        rows = {key: np.array([drawn[name][key] for name in sorted(runs)]) for key in drawn[runs[0]]}
        seeds = {name.rpartition(":")[2].strip() for name in runs}
        differences = {
            key: Interval.of(mean(rows[key] - theirs) if seeds == first_seeds else mean(rows[key]) - mean(theirs))
            for key, theirs in (first if resamples else {}).items()
        }
        means = {key: float(values[:, 0].mean()) for key, values in rows.items()}
        spreads = {key: float(values[:, 0].std(ddof=1)) for key, values in rows.items()}
        summaries.append(SeedScores(model, runs, means, spreads, differences))
        first, first_seeds = first or rows, first_seeds or seeds
    return summaries


_AT_ONE_RANK = product(("bleu", "rouge", "bleurt", "sim"), ("bm", "mr"))
TOP_1 = {f"{metric}_{references}": f"{metric}-{references}".upper() for metric, references in _AT_ONE_RANK}
TOP_K = {"rfb_bm": "rfb-BM", "mrfb": "mrfb", "pwb": "pwb"}
TOP_K |= {"rfbrt_bm": "rfbRT-BM", "mrfbrt": "mrfbRT", "rfsim_bm": "rfSIM-BM", "mrfsim": "mrfSIM"}
USUAL = {f"bleu_{order}": f"BLEU-{order}" for order in range(1, 5)}
USUAL |= {"rouge_l": "ROUGE-L", "chrf": "chrF", "exact_match": "exact", "wer": "WER"}
SIGNS = {f"top_{k}": f"top-{k}" for k in (1, 3, 5)}
_LOWER_IS_BETTER = ("pwb", "wer")


def measured(labels: Mapping[str, str], system: ScoredSystem) -> dict[str, str]:
    """Keep those of `labels` that the system has a score for."""
    return {key: label for key, label in labels.items() if key in system.scores}


def as_json(systems: Sequence[ScoredSystem], seeds: Sequence[SeedScores]) -> dict[str, Any]:
    """Give one system's scores, or a list of several with any summary of `seeds`. With one rank, `pwb` is None."""

    def spelled(**groups: dict[str, Interval]) -> dict[str, Any]:
        keys, given = ("value", "ci_low", "ci_high"), ((name, group) for name, group in groups.items() if group)
        return {name: {k: dict(zip(keys, astuple(i), strict=True)) for k, i in group.items()} for name, group in given}

    def entry(system: ScoredSystem) -> dict[str, Any]:
        found: dict[str, Any] = {**system.scores, "pwb": system.scores.get("pwb"), "clips": system.clips}
        found["ranks"] = [{"rank": rank, **row} for rank, row in enumerate(system.ranks, 1)]
        found["signature"] = system.signature
        found |= spelled(intervals=system.intervals, differences=system.differences)
        for by, parts in system.parts.items():
            found[f"by_{by}"] = [{by: part, **scores} for part, scores in parts.items()]
        return found

    if len(systems) == 1:
        return entry(systems[0])
    return {
        "baseline": systems[0].name,
        "systems": [{"system": system.name, **entry(system)} for system in systems],
        **({"seeds": [asdict(model) | spelled(differences=model.differences) for model in seeds]} if seeds else {}),
        "signature": systems[0].signature,
    }


def as_latex(systems: Sequence[ScoredSystem], seeds: Sequence[SeedScores] = (), usual: bool = False) -> str:
    """Lay out a booktabs table with a row for each system or, given `seeds`, for each model.

    It has the top k before the top 1, as in the DivSLT paper, or else the `usual` metrics.
    """
    first = systems[0]
    top_k = measured(TOP_K, first) if len(first.ranks) > 1 else {}
    groups = {} if usual or first.are_signs else {f"Top {len(first.ranks)}": top_k, "Top 1": measured(TOP_1, first)}
    labels = {key: label for group in groups.values() for key, label in group.items()}
    labels = labels or measured(USUAL if usual else SIGNS, first)
    comments = [rf"Needs \usepackage{{booktabs}}. {first.clips} clips, {first.signature}"]
    if seeds:
        comments.append("The mean over seeds. Subscript: their standard deviation.")
    elif first.intervals:
        comments.append("Subscript: half the width of the 95% bootstrap interval.")
    rows = {model.system: model.mean for model in seeds} or {system.name: system.scores for system in systems}
    spreads = {(model.system, key): model.std[key] for model in seeds for key in labels}
    differences = {model.system: model.differences for model in seeds} or {s.name: s.differences for s in systems}
    comments += ["*: differs from the first row (paired bootstrap, 95%)."] * any(differences.values())
    for system in () if seeds else systems:
        spreads |= {(system.name, key): (one.high - one.low) / 2 for key, one in system.intervals.items()}

    def cell(name: str, key: str) -> str:
        text = f"{rows[name][key]:.2f}"
        best = (min if key in _LOWER_IS_BETTER else max)(row[key] for row in rows.values())
        if len(rows) > 1 and text == f"{best:.2f}":
            text = rf"\mathbf{{{text}}}"
        if (name, key) in spreads:
            text += rf"_{{\pm {spreads[name, key]:.2f}}}"
        return f"${text}{'^{*}' * (key in differences[name] and differences[name][key].excludes_zero())}$"

    arrows = {key: r"$\downarrow$" if key in _LOWER_IS_BETTER else r"$\uparrow$" for key in labels}
    return latex_table(
        ["System", *(f"{label} {arrows[key]}" for key, label in labels.items())],
        ([latex_text(name), *(cell(name, key) for key in labels)] for name in rows),
        alignment="l" + "r" * len(labels),
        groups=[(title, len(group)) for title, group in groups.items()],
        comments=comments,
    )
