"""`divslt simul segment`, `score-labels`, `live`, `show` and `agent`."""

import argparse
import json
import sys
from io import BufferedIOBase
from pathlib import Path
from typing import cast

from fairseq_divslt import simul
from fairseq_divslt.backends.options import add_translator_arguments
from fairseq_divslt.cli.common import SPLITS, Commands, add_command, add_device, format_table
from fairseq_divslt.errors import UserError
from fairseq_divslt.simul.policies import add_policy_arguments, build_chunk_policy, constituent_rules
from fairseq_divslt.simul.segmenters import ByConstituent, Segmenter, chunks, known_labels
from fairseq_divslt.storage.files import iter_lines


def add_parsers(actions: Commands) -> None:
    summary = "give a label or boundary model's precision, recall and F1 per label"
    parser = add_command(actions, "score-labels", summary, _score_labels)
    parser.add_argument("trees", type=Path, metavar="DATA", help="folder made by prepare-trees or prepare-units")
    parser.add_argument("--segmenter-checkpoint", type=Path, required=True, metavar="CKPT")
    parser.add_argument("--split", choices=SPLITS, default="test")
    parser.add_argument("--bf16", action="store_true", help="compute in bfloat16")
    add_device(parser)
    parser.add_argument("--json", action="store_true")

    parser = add_command(actions, "segment", "print each sentence with ||| between its chunks", _segment)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--trees", type=Path, metavar="FILE", help="cut by the trees' own labels")
    source.add_argument("--text", type=Path, metavar="FILE", help="one sentence a line")
    add_policy_arguments(parser)
    parser.add_argument("--mt-data", type=Path, metavar="DATA_BIN", help="whose subwords --chunk-unit counts")

    live = add_command(actions, "live", "translate standard input as its words arrive; a line is a sentence", _live)
    show = add_command(actions, "show", "show what is read, predicted and written at each word of a sentence", _show)
    show.add_argument("sentence", nargs="+", metavar="WORD")
    for parser in (live, show):
        add_translator_arguments(parser)
        add_policy_arguments(parser)
        add_device(parser)

    add_command(actions, "agent", "print the file to give to simuleval --agent", _agent)


def _score_labels(args: argparse.Namespace) -> None:
    from fairseq_divslt.compat.devices import find_device
    from fairseq_divslt.simul.predictors import load_classifier

    model, task = load_classifier(args.segmenter_checkpoint, args.trees)
    model.to(find_device(args.device))
    rows = {
        label: {"count": counts.actual, "precision": counts.precision, "recall": counts.recall, "f1": counts.f1}
        for label, counts in task.score_labels(args.split, model.bfloat16() if args.bf16 else model).items()
    }
    if args.json:
        print(json.dumps(rows, indent=2))
    else:
        print(format_table(["label", *rows["all"]], [[label, *row.values()] for label, row in rows.items()], 3))


def _segment(args: argparse.Namespace) -> None:
    jobs: list[tuple[list[str], Segmenter]]
    if args.trees:
        from fairseq_divslt.corpora.text.treebank import read_trees

        if args.segmenter or args.segmenter_checkpoint or args.chunk_size or args.wait_k:
            raise UserError("--trees cuts by the trees' own labels. For another segmenter, give --text.")
        trees = read_trees(args.trees)
        rules = constituent_rules(args, {word.label for tree in trees for word in tree})
        jobs = [
            ([w.word for w in tree], ByConstituent(known_labels([w.label for w in tree]), *rules)) for tree in trees
        ]
    else:
        from fairseq_divslt.corpora.text.parallel import source_pipeline

        segmenter = build_chunk_policy(args, args.mt_data and source_pipeline(args.mt_data), _predictor).segmenter()
        jobs = [(line.split(), segmenter) for line in iter_lines(args.text)]
    for words, segmenter in jobs:
        print(" ||| ".join(" ".join(chunk) for chunk in chunks(words, segmenter)))


def _predictor(path: Path) -> object:
    from fairseq_divslt.simul.predictors import load_predictor  # fixed chunks need no torch

    return load_predictor(path)


def _live(args: argparse.Namespace) -> None:
    """A line that fails still gets its line of output, so the later ones stay in place."""
    from fairseq_divslt.simul.live import arriving_words, open_stream

    stream, number = open_stream(args, args.device), 1
    failed: list[int] = []
    for word, last in arriving_words(cast(BufferedIOBase, sys.stdin.buffer)):
        try:
            if number not in failed[-1:]:
                print(stream.read(word, last), end="", flush=True)
        except UserError as error:
            failed.append(number)
            print(f"line {number}: {error}", file=sys.stderr)
        if last:
            print(flush=True)
            stream.reset()
            number += 1
    if failed:
        raise UserError(f"{len(failed)} of the lines were not translated to their end, the first being {failed[0]}.")


def _show(args: argparse.Namespace) -> None:
    from fairseq_divslt.simul.live import open_stream

    words, rows = " ".join(args.sentence).split(), []
    if not words:
        raise UserError("the sentence is empty.")
    stream = open_stream(args, args.device)
    for number, word in enumerate(words, 1):
        steps, last = len(stream.steps), number == len(words)
        text = stream.read(word, last)
        translated = f"1-{stream.steps[-1].translated}" if len(stream.steps) > steps else ""
        rows.append([str(number), word, "" if last else stream.segmenter.note, translated, text.strip()])
    print(format_table(["", "read", "predicted", "translated", "written"], rows, left=5))
    print(f"\n{''.join(step.text for step in stream.steps)}")


def _agent(args: argparse.Namespace) -> None:
    print(Path(simul.__file__).with_name("agent_entry.py"))
