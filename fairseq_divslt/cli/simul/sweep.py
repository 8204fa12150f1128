"""`divslt simul sweep`."""

import argparse
import json
from pathlib import Path

from fairseq_divslt.backends.options import add_translator_arguments
from fairseq_divslt.cli.common import Commands, add_command, add_device, format_table
from fairseq_divslt.simul.flags import add_policy_arguments
from fairseq_divslt.simul.sweep.settings import expand, number_ranges


def add_parsers(actions: Commands) -> None:
    parser = add_command(actions, "sweep", "compare policies over ranges of their settings, on one test set", _run)
    add = parser.add_argument
    add("--source", type=Path, required=True, metavar="FILE", help="one sentence a line")
    add("--target", type=Path, required=True, metavar="FILE", help="their references")
    add("--out", type=Path, required=True, metavar="DIR", help="finished points that are there already are kept")
    add(
        "--policy",
        nargs=2,
        action="append",
        default=[],
        metavar=("NAME", "FLAGS"),
        help="a curve, such as ICLP '--segmenter-checkpoint iclp.pt --min-chunk 1-15'. FLAGS override those of the "
        "two groups below, and take ranges: 1,2,4 or 1-15 or 2-30:2",
    )
    add("--max-al", type=float, metavar="WORDS", help="name the setting with the best BLEU up to this AL")
    add("--max-laal", type=float, metavar="WORDS", help="or up to this LAAL")
    add("--sacrebleu-tokenizer", default="13a", metavar="NAME", help="as in SimulEval (%(default)s)")
    add("--eval-latency-unit", choices=["word", "char"], default="word", help="as in SimulEval (%(default)s)")
    add("--no-use-ref-len", action="store_true", help="as in SimulEval: AL uses the output's length")
    add_device(parser)
    add("--json", action="store_true")
    add_translator_arguments(parser)
    add_policy_arguments(parser, number_ranges)


def _run(args: argparse.Namespace) -> None:
    settings = expand(args, args.policy)

    from fairseq_divslt.simul.sweep.report import Result, best_under, write_report
    from fairseq_divslt.simul.sweep.run import run_sweep
    from fairseq_divslt.simul.sweep.scores import METRICS, Scorer

    points = run_sweep(settings, args)
    score = Scorer(args.sacrebleu_tokenizer, args.eval_latency_unit, not args.no_use_ref_len)
    results = [Result(point.curve, point.setting, score(point.store.instances()), point.store) for point in points]
    limits = {metric: most for metric, most in (("al", args.max_al), ("laal", args.max_laal)) if most is not None}
    write_report(results, limits, args.out)
    best = best_under(results, limits) if limits else None
    if args.json:
        records = [result.record() for result in results]
        print(json.dumps({"results": records, "best": best and best.record(), "signature": score.signature}, indent=2))
        return
    rows = [
        [result.curve, result.setting, *(f"{i.value:.2f} [{i.low:.2f}, {i.high:.2f}]" for i in result.scores.values())]
        for result in results
    ]
    print(format_table(["policy", "setting", *METRICS.values()], rows, left=2))
    print(f"\n95% bootstrap intervals; {score.signature}\nThe table and the plots are in {args.out}.")
    if limits:
        bound = " and ".join(f"{METRICS[metric]} up to {most:g}" for metric, most in limits.items())
        found = f"{best.curve} {best.setting}".strip() + f", with BLEU {best.value('bleu'):.2f}" if best else "none"
        print(f"Best with {bound}: {found}")
