"""Writes scores as JSON and LaTeX, and holds the names that tables and plots give the metrics."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from fairseq_divslt.metrics.comparison import ScoredSystem, SeedScores
from fairseq_divslt.storage.latex import latex_table, latex_text

TOP_1 = {
    "bleu_bm": "BLEU-BM",
    "bleu_mr": "BLEU-MR",
    "rouge_bm": "ROUGE-BM",
    "rouge_mr": "ROUGE-MR",
    "bleurt_bm": "BLEURT-BM",
    "bleurt_mr": "BLEURT-MR",
    "sim_bm": "SIM-BM",
    "sim_mr": "SIM-MR",
}
TOP_K = {
    "rfb_bm": "rfb-BM",
    "mrfb": "mrfb",
    "pwb": "pwb",
    "rfbrt_bm": "rfbRT-BM",
    "mrfbrt": "mrfbRT",
    "rfsim_bm": "rfSIM-BM",
    "mrfsim": "mrfSIM",
}
USUAL = {
    **{f"bleu_{order}": f"BLEU-{order}" for order in range(1, 5)},
    "rouge_l": "ROUGE-L",
    "chrf": "chrF",
    "exact_match": "exact",
    "wer": "WER",
}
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

    arrows = (
        label + (r" $\downarrow$" if key in _LOWER_IS_BETTER else r" $\uparrow$") for key, label in labels.items()
    )
    return latex_table(
        ["System", *arrows],
        ([latex_text(name), *(cell(name, key) for key in labels)] for name in rows),
        alignment="l" + "r" * len(labels),
        groups=[(title, len(group)) for title, group in groups.items()],
        comments=comments,
    )
