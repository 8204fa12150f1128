"""The flags and the printed tables that `divslt simul sweep` and `divslt simul score` share."""

import argparse
import json
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fairseq_divslt.backends.declarations import flag_of
from fairseq_divslt.cli.common import format_table
from fairseq_divslt.simul.sweep.measures import LATENCIES, WITH_COMPUTATION, Measures

if TYPE_CHECKING:
    from fairseq_divslt.metrics.bootstrap import Interval
    from fairseq_divslt.simul.sweep.comparison import Comparison
    from fairseq_divslt.simul.sweep.report import Result
    from fairseq_divslt.simul.sweep.scores import Scorer

logger = logging.getLogger(__name__)


def add_scoring_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the flags that name the test set, and say how it is scored."""
    add = parser.add_argument
    add("--source", type=Path, required=True, metavar="FILE", help="a sentence or talk a line, timed words, or clips")
    add("--target", type=Path, required=True, metavar="FILE", help="their references")
    add("--documents", type=Path, metavar="IDS", help="a document id for each line of --source; a document is a talk")
    add("--segments", type=Path, metavar="YAML", help="for timed talks: when each line of --target was spoken")
    add("--sacrebleu-tokenizer", default="13a", metavar="NAME", help="as in SimulEval (%(default)s)")
    add("--eval-latency-unit", choices=["word", "char"], default="word", help="as in SimulEval (%(default)s)")
    add("--no-use-ref-len", action="store_true", help="as in SimulEval: AL uses the output's length")
    add("--computation-aware", action="store_true", help="for a timed source: give the lag with compute time too")
    for key, name in LATENCIES.items():
        add(flag_of(f"max_{key}"), type=float, metavar="LAG", help=f"name the best BLEU with {name} up to LAG")
    add("--json", action="store_true", help="print the scores as JSON")


def given_limits(args: argparse.Namespace, measures: Measures) -> dict[str, float]:
    """Return the values of `--max-al` and its siblings, by the key of the score that each bounds."""
    return {measures.bounded(key): most for key in LATENCIES if (most := getattr(args, f"max_{key}")) is not None}


def print_results(
    args: argparse.Namespace, scorer: "Scorer", results: Sequence["Result"], comparisons: Sequence["Comparison"]
) -> None:
    """Print every result, the comparisons, and the best result within the limits that `args` give."""
    from fairseq_divslt.simul.sweep.report import MAIN_SCORES, best_within

    measures, limits = scorer.measures, given_limits(args, scorer.measures)
    best = best_within(results, limits) if limits else None
    if degenerate := [result.name for result in results if result.scores.degenerate]:
        logger.warning(
            "OmniSTEval's degeneracy test finds that YAAL misstates the lag of these, so judge them by DAL: %s",
            "; ".join(degenerate),
        )
    if args.json:
        report: dict[str, Any] = {"results": [result.record() for result in results], "best": best and best.record()}
        report |= {"signature": scorer.signature, "latency_in": measures.unit, "talks": measures.talks}
        print(json.dumps(report | {"comparisons": [comparison.record() for comparison in comparisons]}, indent=2))
        return

    names = measures.names
    aware = [key for key in names if key.startswith(WITH_COMPUTATION)]
    for keys in filter(None, (MAIN_SCORES, [key for key in names if key not in (*MAIN_SCORES, *aware)], aware)):
        rows = [[r.curve, r.setting, *(_bracketed(r.scores.interval(key)) for key in keys)] for r in results]
        print(format_table(["policy", "setting", *(names[key] for key in keys)], rows, left=2), end="\n\n")
    for comparison in comparisons:
        print(f"{comparison.system}, less {comparison.baseline}:\n{_comparison_table(comparison, names)}\n")
    print(f"Lag is in {measures.unit}{'; CA adds the compute time' if aware else ''}.")
    print(f"95% bootstrap intervals; {scorer.signature}")
    if "out" in args:
        print(f"The table and the plots are in {args.out}.")
    if limits:
        bound = " and ".join(f"{names[key]} up to {most:g}" for key, most in limits.items())
        found = f"{best.name}, with BLEU {best.scores.value('bleu'):.2f}" if best else "none"
        print(f"Best with {bound}: {found}")


def _comparison_table(comparison: "Comparison", names: Mapping[str, str]) -> str:
    rows = [
        [names[key], _bracketed(difference.interval), f"{difference.p_value:.3f}"]
        for key, difference in comparison.differences.items()
        if difference
    ]
    return format_table(["score", "difference", "p"], rows)


def _bracketed(interval: "Interval | None") -> str | None:
    return f"{interval.value:.2f} [{interval.low:.2f}, {interval.high:.2f}]" if interval else None
