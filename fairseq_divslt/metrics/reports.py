"""Scores as JSON and LaTeX, and the names that tables and plots give the metrics."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from fairseq_divslt.metrics.comparison import System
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
_JSON_KEYS = {"low": "ci_low", "high": "ci_high"}


def measured(labels: Mapping[str, str], system: System) -> dict[str, str]:
    """Those of `labels` that the system has a score for."""
    return {key: label for key, label in labels.items() if getattr(system.scores, key) is not None}


def as_json(systems: Sequence[System]) -> dict[str, Any]:
    """One system's scores, or a list of them. `pwb` is always there; a semantic metric, where it was asked for."""

    def present(items: list[tuple[str, Any]]) -> dict[str, Any]:
        return {_JSON_KEYS.get(key, key): value for key, value in items if value is not None or key == "pwb"}

    def entry(system: System) -> dict[str, Any]:
        fields = asdict(system, dict_factory=present)
        return {**fields["scores"], **{key: fields[key] for key in ("intervals", "differences") if fields[key]}}

    if len(systems) == 1:
        return entry(systems[0])
    return {
        "baseline": systems[0].name,
        "systems": [{"system": system.name, **entry(system)} for system in systems],
        "signature": systems[0].scores.signature,
    }


def as_latex(systems: Sequence[System]) -> str:
    """A booktabs `tabular`, a system a row, with the top k before the top 1 as in the DivSLT paper."""
    first = systems[0]
    top_k = measured(TOP_K, first) if len(first.scores.ranks) > 1 else {}
    groups = {f"Top {len(first.scores.ranks)}": top_k, "Top 1": measured(TOP_1, first)}
    labels = {key: label for group in groups.values() for key, label in group.items()}

    def cell(system: System, key: str) -> str:
        text = f"{getattr(system.scores, key):.2f}"
        best = (min if key == "pwb" else max)(getattr(other.scores, key) for other in systems)
        if len(systems) > 1 and text == f"{best:.2f}":
            text = rf"\mathbf{{{text}}}"
        if interval := system.intervals.get(key):
            text += rf"_{{\pm {(interval.high - interval.low) / 2:.2f}}}"
        if key in system.differences and system.differences[key].excludes_zero():
            text += "^{*}"
        return f"${text}$"

    arrows = (label + (r" $\downarrow$" if key == "pwb" else r" $\uparrow$") for key, label in labels.items())
    return latex_table(
        ["System", *arrows],
        ([latex_text(system.name), *(cell(system, key) for key in labels)] for system in systems),
        alignment="l" + "r" * len(labels),
        groups=[(title, len(group)) for title, group in groups.items()],
        comments=[
            rf"Needs \usepackage{{booktabs}}. {first.scores.clips} clips, {first.scores.signature}",
            *(["Subscript: half the width of the 95% bootstrap interval."] if first.intervals else []),
            *(["*: differs from the first row (paired bootstrap, 95%)."] if systems[-1].differences else []),
        ],
    )
