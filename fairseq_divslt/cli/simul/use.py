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
from fairseq_divslt.simul.chunking import text_chunks, tree_chunks
from fairseq_divslt.simul.flags import add_policy_arguments
from fairseq_divslt.simul.sources.typed import arriving_words
from fairseq_divslt.simul.sources.units import word_units
from fairseq_divslt.simul.stream import Stream, written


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
    from fairseq_divslt.simul.trained_predictors import load_classifier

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
    for chunks in tree_chunks(args.trees, vars(args)) if args.trees else text_chunks(args.text, vars(args)):
        print(" ||| ".join(chunks))


def _open_stream(args: argparse.Namespace) -> Stream:
    from fairseq_divslt.simul.loader import ModelLoader

    return Stream(*ModelLoader(args.device).open(vars(args)))


def _live(args: argparse.Namespace) -> None:
    """A line that fails still gets its line of output, so the later ones stay in place."""
    stream, number = _open_stream(args), 1
    failed: list[int] = []
    for word, last in arriving_words(cast(BufferedIOBase, sys.stdin.buffer)):
        try:
            if number not in failed[-1:]:
                print(written(stream.read(word_units([word])[0] if word else None, last)), end="", flush=True)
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
    units, rows, text = word_units(" ".join(args.sentence).split()), [], ""
    if not units:
        raise UserError("the sentence is empty.")
    stream = _open_stream(args)
    for number, unit in enumerate(units, 1):
        last = number == len(units)
        steps = stream.read(unit, last)
        note, translated = "" if last else stream.sentence.segmenter.note, f"1-{steps[-1].translated}" if steps else ""
        rows.append([str(number), unit.text, note, translated, written(steps).strip()])
        text += written(steps)
    print(format_table(["", "read", "predicted", "translated", "written"], rows, left=5))
    print(f"\n{text}")


def _agent(args: argparse.Namespace) -> None:
    print(Path(simul.__file__).with_name("agent_entry.py"))
