"""`divslt simul sweep`, which compares policies over ranges of their settings."""

import argparse
from pathlib import Path

from fairseq_divslt.backends.options import add_translator_arguments
from fairseq_divslt.cli.common import Commands, add_command, add_device
from fairseq_divslt.cli.simul.scoring import add_scoring_arguments, given_limits, print_results
from fairseq_divslt.simul.flags import add_policy_arguments
from fairseq_divslt.simul.sweep.settings import expand, number_ranges


def add_parsers(actions: Commands) -> None:
    """Add the command to those of `divslt simul`."""
    parser = add_command(actions, "sweep", "compare policies over ranges of their settings, on one test set", _run)
    add_scoring_arguments(parser)
    add = parser.add_argument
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
    add(
        "--compare",
        nargs=2,
        action="append",
        default=[],
        metavar=("BASELINE", "POINT"),
        help="a paired test between two points, named by their folders, such as iclp/min-chunk-5",
    )
    add_device(parser)
    add_translator_arguments(parser)
    add_policy_arguments(parser, number_ranges)


def _run(args: argparse.Namespace) -> None:
    settings = expand(args, args.policy)

    from fairseq_divslt.backends.loading import is_pretrained
    from fairseq_divslt.backends.options import TranslatorOptions
    from fairseq_divslt.simul.loader import ModelLoader
    from fairseq_divslt.simul.sweep.comparison import compare
    from fairseq_divslt.simul.sweep.evaluation_set import read_evaluation_set
    from fairseq_divslt.simul.sweep.points import find_point, open_points
    from fairseq_divslt.simul.sweep.report import representatives, write_report
    from fairseq_divslt.simul.sweep.results import score_points
    from fairseq_divslt.simul.sweep.run import translate_points
    from fairseq_divslt.simul.sweep.scores import Scorer
    from fairseq_divslt.storage.outputs import sole_writer

    loader = ModelLoader(args.device)
    # A checkpoint says whether the source is text or clips. A Hugging Face model reads text, and may have to be
    # downloaded, so it waits until the files have been checked.
    first = vars(settings[0].args)
    first_backend = None if is_pretrained(TranslatorOptions.from_values(first).checkpoint) else loader.backend(first)
    evaluation_set = read_evaluation_set(args, first_backend)
    measures, points = evaluation_set.measures, open_points(settings, evaluation_set, args, loader)
    pairs = [[points.index(find_point(points, name, args.out)) for name in pair] for pair in args.compare]
    scorer = Scorer(args.sacrebleu_tokenizer, args.eval_latency_unit, not args.no_use_ref_len, measures)
    with sole_writer(args.out):
        translate_points(points, evaluation_set)
        results = score_points(points, evaluation_set, scorer)
        shown = {result.folder for result in representatives(results, given_limits(args, measures))}
        chunks = {point.store.folder: point.store.chunk_lengths() for point in points if point.store.folder in shown}
        write_report(results, chunks, measures, args.out)
    print_results(args, scorer, results, [compare(results[one], results[other]) for one, other in pairs])
