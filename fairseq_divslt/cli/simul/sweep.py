"""`divslt simul sweep`, which compares policies, and `divslt simul score`, which scores `simuleval`'s logs alike."""

import argparse
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fairseq_divslt.backends.options import TranslatorOptions, flag_of
from fairseq_divslt.cli.common import REPEATED, Commands, add_command, format_table
from fairseq_divslt.errors import UserError, logger
from fairseq_divslt.simul.flags import add_stream_flags
from fairseq_divslt.simul.sweep.store import expand, number_ranges

if TYPE_CHECKING:
    from fairseq_divslt.metrics.bootstrap import Interval
    from fairseq_divslt.simul.sweep.scores import Measures, ScoredRun

_LIMITED = {"al": "AL", "laal": "LAAL", "yaal": "YAAL", "dal": "DAL", "first_word": "a wait for the first word"}


def add_parsers(actions: Commands) -> None:
    """Add the two commands to those of `divslt simul`."""
    parser = add_command(actions, "sweep", "compare policies over ranges of their settings, on one test set", _sweep)
    parser.usage = "%(prog)s --source FILE --references FILE --out DIR --mt-checkpoint CKPT --policy NAME FLAGS ..."
    _add_test_set(parser)
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="finished points in it are kept")
    curve = "a curve, such as ICLP '--segmenter-checkpoint iclp.pt --min-chunk 1-15'. FLAGS override those of the "
    curve += "next three groups, and take ranges: 1,2,4 or 1-15 or 2-30:2"
    parser.add_argument("--policy", nargs=2, metavar=("NAME", "FLAGS"), help=curve, **REPEATED)
    parser.add_argument("--tts-voice", metavar="VOICE", help="speak each point's output, and give its ASR-BLEU")
    parser.add_argument("--device", default="cpu", help="cpu (the default), cuda, or several, as in cuda:0,cuda:1")
    parser.add_argument("--submitit", nargs="+", metavar=("JOBS", "KEY=VALUE"), help="use so many of Slurm's jobs")
    add_stream_flags(parser, number_ranges)
    test = "a paired test between two points, named by their folders, such as iclp/min-chunk-5"
    _add_scoring(parser).add_argument("--compare", nargs=2, metavar=("BASELINE", "POINT"), help=test, **REPEATED)

    parser = add_command(actions, "score", "score simuleval's runs, and compare each with the first", _score)
    parser.usage = "%(prog)s RUN [RUN ...] --source FILE --references FILE ..."
    add = parser.add_argument
    add("runs", type=Path, nargs="+", metavar="RUN", help="simuleval's output, a sweep's point, or simulstream's log")
    _add_test_set(parser)
    add("--leave-out", type=Path, metavar="FILE", help="score only the sentences whose source is no line of FILE")
    add = parser.add_argument_group("flags that the agent was given").add_argument
    add("--mt-checkpoint", metavar="CKPT", help="needed for clips: the sign model says how they are read")
    add("--read-unit", choices=["word", "char"])
    add("--long-form", action="store_true", help="changes nothing here: talks are known by their length")
    _add_scoring(parser)


def _add_test_set(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--source", type=Path, required=True, metavar="FILE", help="a sentence or talk a line, timed words, or clips")
    add("--references", "--target", type=Path, required=True, metavar="FILE", help="a line for each, or subtitles")
    add("--json", action="store_true", help="print the scores as JSON")


def _add_scoring(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    """Add the groups of flags for talks, for scoring, and for choosing among the results. Return the last."""
    add = parser.add_argument_group("talks whose references have a sentence a line").add_argument
    add("--documents", type=Path, metavar="IDS", help="for text: the id of each line's talk")
    add("--cuts", "--segments", type=Path, metavar="FILE", help="their times: YAML, subtitles, ELAN or a table")
    add = parser.add_argument_group("scoring, as in SimulEval").add_argument
    add("--sacrebleu-tokenizer", default="13a", metavar="NAME", help="for BLEU (%(default)s)")
    add("--eval-latency-unit", choices=["word", "char"], default="word", help="of the output (%(default)s)")
    add("--no-use-ref-len", action="store_true", help="AL uses the output's length")
    add("--computation-aware", action="store_true", help="for a timed source: give the lag with compute time too")
    group = parser.add_argument_group("choosing and comparing")
    group.add_argument("--wer", metavar="LANG", help="the output is a transcript in LANG: give its word error rate")
    own = "your own, which is to print a score for each line of {output}, given {references}"
    group.add_argument("--metric", nargs=2, metavar=("NAME", "COMMAND"), help=own, **REPEATED)
    for key, name in _LIMITED.items():
        group.add_argument(flag_of(f"max_{key}"), type=float, metavar="LAG", help=f"the best with {name} up to LAG")
    return group


def _sweep(args: argparse.Namespace) -> None:
    expand(args, args.policy)  # which refuses bad flags before torch is imported
    elsewhere, files = args.submitit or "," in args.device, (args.source, args.references, args.documents, args.cuts)
    if args.submitit and not re.fullmatch(r"[1-9]\d*(\n\w+=.*)*", "\n".join(args.submitit)):
        raise UserError("--submitit takes a number of jobs and then settings, as in 4 slurm_partition=gpu mem_gb=16.")
    if bool(args.submitit) + ("," in args.device) + args.computation_aware > 1:
        raise UserError("give only one of --submitit, several devices and --computation-aware.")
    if elsewhere and (pipes := [path for path in files if path and path.is_fifo()]):
        raise UserError(f"{pipes[0]} is a pipe, which several workers cannot read. Save it as a file.")

    from fairseq_divslt.simul.evaluation_checks import written_form
    from fairseq_divslt.simul.outputs.voice import Speaker
    from fairseq_divslt.simul.sweep.logged_runs import (
        advise_holding_stops,
        heard_back,
        point_run,
        score_runs,
        write_sentences,
    )
    from fairseq_divslt.simul.sweep.points import find_point, open_sweep
    from fairseq_divslt.simul.sweep.report import write_report
    from fairseq_divslt.simul.sweep.run import translate_points
    from fairseq_divslt.storage.outputs import sole_writer

    points, evaluation_set, earlier = open_sweep(args, device := None if elsewhere else args.device)
    stores = [*(point.store for point in points), *earlier]
    pairs = [[find_point(stores, name, args.out) for name in pair] for pair in args.compare]
    speaker = args.tts_voice and Speaker(args.tts_voice, points[0].backend)
    with sole_writer(args.out):
        translate_points(points, evaluation_set, args)
        runs = [point_run(point.store, evaluation_set, written_form(point.backend)) for point in points]
        runs, heard = runs + [point_run(store, evaluation_set) for store in earlier], {}
        for run in runs:
            write_sentences(run.folder, run.sentences(), evaluation_set)
            if speaker:
                heard[run.folder] = heard_back(run.folder, run.sentences(), evaluation_set, speaker, device or "cpu")
        scored, signature = score_runs(runs, evaluation_set, heard)
        write_report(scored, evaluation_set.measures, _limits(args), args.out)
    unheld = [run for run, point in zip(runs, points, strict=False) if not point.policy.options.mt_hold_stop]
    advise_holding_stops(unheld, args.eval_latency_unit)
    compared = [(scored[baseline], scored[other]) for baseline, other in pairs]
    _print_results(args, evaluation_set.measures, signature, scored[: len(points)], compared)
    logger.info("the table and the plots of %d points are in %s", len(scored), args.out)


def _score(args: argparse.Namespace) -> None:
    from fairseq_divslt.simul.evaluation_checks import written_form
    from fairseq_divslt.simul.sweep.evaluation_set import read_evaluation_set
    from fairseq_divslt.simul.sweep.logged_runs import score_runs, simuleval_run, unseen_lines

    backend = None
    if args.mt_checkpoint:
        from fairseq_divslt.backends.loading import load_backend

        backend = load_backend(TranslatorOptions(args.mt_checkpoint))
    evaluation_set = read_evaluation_set(args, backend)
    kept = unseen_lines(evaluation_set, args.leave_out) if args.leave_out else []
    runs = [simuleval_run(run, evaluation_set, written_form(backend) if backend else None, kept) for run in args.runs]
    scored, signature = score_runs(runs, evaluation_set)
    _print_results(args, evaluation_set.measures, signature, scored, [(scored[0], other) for other in scored[1:]])


def _limits(args: argparse.Namespace) -> dict[str, float]:
    """Return the values of `--max-al` and its siblings, by the key of the score that each bounds."""
    from fairseq_divslt.simul.sweep.scores import WITH_COMPUTATION

    given = {key: most for key in _LIMITED if (most := getattr(args, f"max_{key}")) is not None}
    return {WITH_COMPUTATION * args.computation_aware + key: most for key, most in given.items()}


def _print_results(
    args: argparse.Namespace,
    measures: "Measures",
    signature: str,
    runs: Sequence["ScoredRun"],
    compared: Sequence[tuple["ScoredRun", "ScoredRun"]],
) -> None:
    """Print the `runs`, each second of the `compared` less its first, and the best run within the given limits."""
    from fairseq_divslt.simul.sweep.scores import MAIN_SCORES, WITH_COMPUTATION, best_within

    limits, names = _limits(args), measures.names
    best = best_within(runs, limits, measures.quality) if limits else None
    if degenerate := "; ".join(run.name for run in runs if run.degenerate):
        logger.warning("OmniSTEval finds that YAAL misstates the lag of these, so judge them by DAL: %s", degenerate)
    if args.json:
        report: dict[str, Any] = {"results": [run.record() for run in runs], "best": best and best.record()}
        report |= {"signature": signature, "latency_in": measures.unit, "talks": measures.talks}
        print(json.dumps(report | {"comparisons": [_comparison_record(*pair) for pair in compared]}, indent=2))
        return

    aware = [key for key in names if key.startswith(WITH_COMPUTATION)]
    main = [*measures.further, *MAIN_SCORES]
    for keys in filter(None, (main, [key for key in names if key not in (*main, *aware)], aware)):
        rows = [[run.curve, run.setting, *(_shown(run.interval(key)) for key in keys)] for run in runs]
        print(format_table(["policy", "setting", *(names[key] for key in keys)], rows, left=2), end="\n\n")
    for baseline, run in compared:
        rows = [[names[key], _shown(gap[0]), f"{gap[1]:.3f}"] for key, gap in run.less(baseline).items() if gap]
        print(f"{run.name}, less {baseline.name}:\n{format_table(['score', 'difference', 'p'], rows)}\n")
    print(f"Lag is in {measures.unit}{'; CA adds the compute time' if aware else ''}.")
    if "|case:" in signature:
        print(f"Case {'and punctuation are' if 'nopunct' in signature else 'is'} ignored, as one side has none.")
    print(f"95% bootstrap intervals; {signature}")
    if limits:
        bound = " and ".join(f"{names[key]} up to {most:g}" for key, most in limits.items())
        found = f"{best.name}, with {names[measures.quality]} {best.value(measures.quality):.2f}" if best else "none"
        print(f"Best with {bound}: {found}")


def _comparison_record(baseline: "ScoredRun", run: "ScoredRun") -> dict[str, Any]:
    def figures(gap: "Interval", p_value: float) -> dict[str, float]:
        found = {"difference": gap.value, "ci_low": gap.low, "ci_high": gap.high, "p_value": p_value}
        return {name: round(value, 4) for name, value in found.items()}

    differences = {key: gap and figures(*gap) for key, gap in run.less(baseline).items()}
    return {"baseline": baseline.name, "system": run.name, **differences}


def _shown(interval: "Interval | None") -> str | None:
    return interval.shown() if interval else None
