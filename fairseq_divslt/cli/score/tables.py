"""Lays out the scores of `divslt score` for a terminal."""

from collections.abc import Mapping, Sequence

from fairseq_divslt.cli.common import format_table
from fairseq_divslt.metrics.comparison import ScoredSystem, SeedScores
from fairseq_divslt.metrics.recognition import RecognitionScores
from fairseq_divslt.metrics.reports import TOP_1, TOP_K, USUAL, measured

_GLOSS_RATES = {"wer": "WER", "substitutions": "sub", "deletions": "del", "insertions": "ins", "exact_match": "exact"}


def translation_tables(systems: Sequence[ScoredSystem], seeds: Sequence[SeedScores]) -> str:
    """Give the DivSLT paper's metrics, the usual ones, those over `seeds` and by parts, and the signature."""
    first, several = systems[0], len(systems) > 1
    top_1, top_k = measured(TOP_1, first), measured(TOP_K, first)
    labels = top_1 | top_k if len(first.ranks) > 1 else top_1
    if several or first.intervals:
        blocks = [*_comparison_tables(systems, labels), *_comparison_tables(systems, USUAL, "original reference")]
    else:
        blocks = [
            format_table(
                ["rank", *top_1.values()], [[n, *map(row.get, top_1)] for n, row in enumerate(first.ranks, 1)]
            ),
            format_table(["top", *top_k.values()], [[len(first.ranks), *map(first.scores.get, top_k)]]),
            format_table(["reference", *USUAL.values()], [["original", *map(first.scores.get, USUAL)]]),
        ]
    if first.intervals:
        blocks.append("[95% bootstrap interval]" + "; *: the paired interval leaves out 0" * several)
    if seeds:
        header = ["mean ± sd", *(f"{model.system} ({len(model.runs)} runs)" for model in seeds)]
        cells = {key: [f"{model.mean[key]:.2f} ± {model.std[key]:.2f}" for model in seeds] for key in first.scores}
        blocks.append(format_table(header, [[label, *cells[key]] for key, label in (labels | USUAL).items()]))
    columns = {"clips": "clips", "bleu_mr": TOP_1["bleu_mr"], **USUAL}
    for by, parts in first.parts.items():
        rows = [[part, *[s.name] * several, *map(s.parts[by][part].get, columns)] for part in parts for s in systems]
        blocks.append(format_table([by, *["system"] * several, *columns.values()], rows, left=1 + several))
    return "\n\n".join([*blocks, f"{first.clips} clips, {first.signature}"])


def _comparison_tables(systems: Sequence[ScoredSystem], labels: Mapping[str, str], title: str = "") -> list[str]:
    """Give each metric a row, as there are more metrics than a terminal has room for across."""
    rows = [
        [label, *(system.intervals[key].shown() if system.intervals else system.scores[key] for system in systems)]
        for key, label in labels.items()
    ]
    tables = [format_table([title, *(system.name for system in systems)], rows)]
    if others := [system for system in systems if system.differences]:
        rows = [[label, *(s.differences[key].shown(difference=True) for s in others)] for key, label in labels.items()]
        tables.append(format_table([f"less {systems[0].name}", *(system.name for system in others)], rows))
    return tables


def gloss_table(scores: Mapping[str, RecognitionScores]) -> str:
    """Give each system's word error rate and its parts, with any interval and difference from the first's."""
    (baseline, first), *_ = scores.items()
    header = ["system", *_GLOSS_RATES.values()]
    header += ["95% interval", *[f"less {baseline}"] * (len(scores) > 1)] if first.interval else []
    rows = []
    for name, one in scores.items():
        interval = one.interval and f"[{one.interval.low:.2f}, {one.interval.high:.2f}]"
        difference = one.difference and one.difference.shown(difference=True)
        rows.append([name, *(getattr(one, key) for key in _GLOSS_RATES), interval, difference][: len(header)])
    return f"{format_table(header, rows)}\n\n{first.clips} clips, {first.glosses} glosses"
