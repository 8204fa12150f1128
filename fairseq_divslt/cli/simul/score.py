"""`divslt simul score`, which scores what `simuleval` logged as a sweep would."""

import argparse
from pathlib import Path

from fairseq_divslt.cli.common import Commands, add_command
from fairseq_divslt.cli.simul.scoring import add_scoring_arguments, print_results


def add_parsers(actions: Commands) -> None:
    """Add the command to those of `divslt simul`."""
    parser = add_command(actions, "score", "score simuleval's runs, and compare each with the first", _run)
    add = parser.add_argument
    add("runs", type=Path, nargs="+", metavar="RUN", help="simuleval's --output, a sweep's point, or an instances.log")
    add_scoring_arguments(parser)
    add("--long-form", action="store_true", help="each line of --source is a whole talk")
    add("--read-unit", choices=["word", "char"], help="as it was given to the agent")
    add("--mt-checkpoint", metavar="CKPT", help="for clips: the sign model, which says how they are read")
    add("--leave-out", type=Path, metavar="FILE", help="score only the sentences whose source is no line of FILE")


def _run(args: argparse.Namespace) -> None:
    from fairseq_divslt.backends.loading import load_backend
    from fairseq_divslt.backends.options import TranslatorOptions
    from fairseq_divslt.simul.sweep.comparison import compare
    from fairseq_divslt.simul.sweep.evaluation_set import check_all_references, read_evaluation_set
    from fairseq_divslt.simul.sweep.report import Result
    from fairseq_divslt.simul.sweep.scores import Scorer
    from fairseq_divslt.simul.sweep.simuleval_runs import read_run, run_sentences, unseen_lines

    evaluation_set = read_evaluation_set(
        args, args.mt_checkpoint and load_backend(TranslatorOptions(args.mt_checkpoint))
    )
    check_all_references(evaluation_set, args, None)
    kept = args.leave_out and unseen_lines(evaluation_set, args.leave_out)
    logs = [read_run(run, evaluation_set) for run in args.runs]
    scorer = Scorer(args.sacrebleu_tokenizer, args.eval_latency_unit, not args.no_use_ref_len, evaluation_set.measures)
    results = []
    for run, instances in zip(args.runs, logs, strict=True):
        sentences = run_sentences(instances, evaluation_set)
        results.append(Result(str(run), "", scorer([sentences[line] for line in kept] if kept else sentences), run))
    print_results(args, scorer, results, [compare(results[0], result) for result in results[1:]])
