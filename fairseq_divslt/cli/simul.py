"""`divslt simul`."""

import argparse
import json
from pathlib import Path

from fairseq_divslt import simul
from fairseq_divslt.cli.common import SPLITS, Commands, format_table, given_splits, positive_int
from fairseq_divslt.errors import UserError
from fairseq_divslt.files import iter_lines
from fairseq_divslt.simul.arguments import add_segmenter_arguments, build_segmenter, constituent_rules
from fairseq_divslt.simul.segmenters import ByConstituent, KnownLabels, Segmenter, chunks
from fairseq_divslt.text.normalise import language_code
from fairseq_divslt.text.tokenisers import TOKENISERS, default_tokeniser


def add_parser(commands: Commands) -> None:
    summary = "prepare data for simultaneous translation, and inspect its segmenters"
    actions = commands.add_parser("simul", help=summary, description=summary).add_subparsers(
        required=True, metavar="ACTION"
    )
    for name, add_arguments, run, summary in (
        ("prepare", _prepare_arguments, _prepare, "turn parallel text into a fairseq data-bin"),
        ("prepare-trees", _trees_arguments, _prepare_trees, "turn a treebank into training data for a label model"),
        ("score-labels", _score_arguments, _score_labels, "give a label model's precision, recall and F1 per label"),
        ("segment", _segment_arguments, _segment, "print each sentence with ||| between its chunks"),
        ("agent", lambda parser: None, _agent, "print the file to give to simuleval --agent"),
    ):
        parser = actions.add_parser(name, help=summary, description=summary)
        add_arguments(parser)
        parser.set_defaults(run=run)


def _prepare_arguments(parser: argparse.ArgumentParser) -> None:
    for split in SPLITS:
        parser.add_argument(
            f"--{split}",
            type=Path,
            nargs=2,
            required=split == "train",
            metavar=("SOURCE", "TARGET"),
            help="line-aligned files, plain or .gz",
        )
    for side in ("source", "target"):
        parser.add_argument(f"--{side}-lang", required=True, metavar="LANG")
        parser.add_argument(
            f"--{side}-tokenizer", choices=TOKENISERS, help="default: mecab for ja, unspaced for zh, else moses"
        )
    parser.add_argument("--tokenized", action="store_true", help="both sides are split into words already")
    parser.add_argument("--lowercase", action="store_true", help="both sides; then score on lower-cased references")
    size = parser.add_mutually_exclusive_group()
    size.add_argument("--vocab-size", type=positive_int, default=16000, metavar="N", help="joint BPE pieces (16000)")
    size.add_argument("--whole-words", action="store_const", const=0, dest="vocab_size", help="use no BPE")
    parser.add_argument("--drop-empty", action="store_true", help="leave out pairs that have one empty side")
    parser.add_argument("--out", type=Path, required=True, metavar="DATA_BIN")


def _prepare(args: argparse.Namespace) -> None:
    from fairseq_divslt.data.parallel import TextSettings, prepare_parallel

    source, target = language_code(args.source_lang), language_code(args.target_lang)
    settings = TextSettings(
        source,
        target,
        args.source_tokenizer or ("none" if args.tokenized else default_tokeniser(source)),
        args.target_tokenizer or ("none" if args.tokenized else default_tokeniser(target)),
        args.lowercase,
    )
    prepare_parallel(given_splits(args), settings, args.vocab_size, args.drop_empty, args.out)


def _trees_arguments(parser: argparse.ArgumentParser) -> None:
    for split in SPLITS:
        parser.add_argument(
            f"--{split}", type=Path, nargs="+", required=split == "train", metavar="PATH", help="files or folders"
        )
    parser.add_argument("--vocab-size", type=positive_int, default=16000, metavar="N", help="BPE pieces (16000)")
    parser.add_argument("--keep-case", action="store_true", help="only if the text to segment will be cased too")
    parser.add_argument("--out", type=Path, required=True, metavar="TREES")


def _prepare_trees(args: argparse.Namespace) -> None:
    from fairseq_divslt.data.label_corpus import prepare_trees

    prepare_trees(given_splits(args), args.vocab_size, not args.keep_case, args.out)


def _score_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("trees", type=Path, metavar="TREES", help="folder made by prepare-trees")
    parser.add_argument("--segmenter-checkpoint", type=Path, required=True, metavar="CKPT")
    parser.add_argument("--split", choices=SPLITS, default="test")
    parser.add_argument("--json", action="store_true")


def _score_labels(args: argparse.Namespace) -> None:
    from fairseq_divslt.simul.labeller import load_label_model

    model, task = load_label_model(args.segmenter_checkpoint, args.trees)
    rows = {
        label: {"count": counts.actual, "precision": counts.precision, "recall": counts.recall, "f1": counts.f1}
        for label, counts in task.score_labels(args.split, model).items()
    }
    if args.json:
        print(json.dumps(rows, indent=2))
    else:
        print(format_table(["label", *rows["all"]], [[label, *row.values()] for label, row in rows.items()], 3))


def _segment_arguments(parser: argparse.ArgumentParser) -> None:
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--trees", type=Path, metavar="FILE", help="cut by the trees' own labels")
    source.add_argument("--text", type=Path, metavar="FILE", help="one sentence a line")
    add_segmenter_arguments(parser)
    parser.add_argument("--mt-data", type=Path, metavar="DATA_BIN", help="whose subwords --chunk-unit counts")


def _segment(args: argparse.Namespace) -> None:
    jobs: list[tuple[list[str], Segmenter]]
    if args.trees:
        from fairseq_divslt.data.treebank import read_trees

        if args.segmenter or args.segmenter_checkpoint or args.chunk_size:
            raise UserError("--trees cuts by the trees' own labels. For another segmenter, give --text.")
        trees = read_trees(args.trees)
        rules = constituent_rules(args, {word.label for tree in trees for word in tree})
        jobs = [([w.word for w in tree], ByConstituent(KnownLabels([w.label for w in tree]), *rules)) for tree in trees]
    else:
        from fairseq_divslt.data.parallel import source_pipeline

        segmenter = build_segmenter(args, args.mt_data and source_pipeline(args.mt_data))
        jobs = [(line.split(), segmenter) for line in iter_lines(args.text)]
    for words, segmenter in jobs:
        print(" ||| ".join(" ".join(chunk) for chunk in chunks(words, segmenter)))


def _agent(args: argparse.Namespace) -> None:
    print(Path(simul.__file__).with_name("agent_entry.py"))
