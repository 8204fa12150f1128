"""Lays out the scores of `divslt score` for a terminal."""

from collections.abc import Mapping, Sequence

from fairseq_divslt.cli.common import format_table
from fairseq_divslt.metrics.breakdowns import PartScores, SeedScores
from fairseq_divslt.metrics.comparison import System
from fairseq_divslt.metrics.reports import TOP_1, TOP_K, USUAL, measured


def as_text(systems: Sequence[System], seeds: Sequence[SeedScores], parts: Mapping[str, Sequence[PartScores]]) -> str:
    """Give the DivSLT paper's metrics, the usual ones, those over `seeds` and by `parts`, and the signature."""
    first = systems[0]
    labels = measured(TOP_1 | TOP_K if len(first.scores.ranks) > 1 else TOP_1, first)
    if len(systems) == 1 and not first.intervals:
        usual = [["original", *(getattr(first.scores, key) for key in USUAL)]]
        blocks = [*_rank_tables(first), format_table(["reference", *USUAL.values()], usual)]
    else:
        blocks = [*_comparison_tables(systems, labels), *_comparison_tables(systems, USUAL, "original reference")]
    if first.intervals:
        blocks.append("[95% bootstrap interval]" + ("; *: the paired interval leaves out 0" * (len(systems) > 1)))
    if seeds:
        rows = [
            [label, *(f"{model.mean[key]:.2f} ± {model.std[key]:.2f}" for model in seeds)]
            for key, label in (labels | USUAL).items()
        ]
        blocks.append(
            format_table(["mean ± sd", *(f"{model.system} ({len(model.runs)} runs)" for model in seeds)], rows)
        )
    blocks += [_parts_table(by, scores, named=len(systems) > 1) for by, scores in parts.items()]
    return "\n\n".join([*blocks, f"{first.scores.clips} clips, {first.scores.signature}"])


def _rank_tables(system: System) -> list[str]:
    scores, top_1, top_k = system.scores, measured(TOP_1, system), measured(TOP_K, system)
    ranks = [[row.rank, *(getattr(row, key) for key in top_1)] for row in scores.ranks]
    summary = [[len(ranks), *(getattr(scores, key) for key in top_k)]]
    return [format_table(["rank", *top_1.values()], ranks), format_table(["top", *top_k.values()], summary)]


def _comparison_tables(systems: Sequence[System], labels: Mapping[str, str], title: str = "") -> list[str]:
    """Each metric gets a row, as there are more metrics than a terminal has room for across."""

    def score(system: System, key: str) -> str:
        interval = system.intervals.get(key)
        bounds = f" [{interval.low:.2f}, {interval.high:.2f}]" if interval else ""
        return f"{getattr(system.scores, key):.2f}{bounds}"

    def difference(system: System, key: str) -> str:
        interval = system.differences[key]
        return f"{'*' * interval.excludes_zero()}{interval.value:+.2f} [{interval.low:+.2f}, {interval.high:+.2f}]"

    rows = [[label, *(score(system, key) for system in systems)] for key, label in labels.items()]
    tables = [format_table([title, *(system.name for system in systems)], rows)]
    if others := [system for system in systems if system.differences]:
        rows = [[label, *(difference(system, key) for system in others)] for key, label in labels.items()]
        tables.append(format_table([f"less {systems[0].name}", *(system.name for system in others)], rows))
    return tables


def _parts_table(by: str, parts: Sequence[PartScores], named: bool) -> str:
    """`named` adds a column for the system's name."""
    labels = {"bleu_mr": TOP_1["bleu_mr"], **USUAL}
    rows = [[row.part, *[row.system] * named, row.clips, *(row.scores[key] for key in labels)] for row in parts]
    return format_table([by, *["system"] * named, "clips", *labels.values()], rows, left=1 + named)
