"""The commands `divslt simul segment`, `score-labels` and `agent`, which try out a segmenter or locate the agent."""

import argparse
import json
from pathlib import Path

from fairseq_divslt import simul
from fairseq_divslt.cli.common import SPLITS, Commands, add_command, add_device, format_table
from fairseq_divslt.simul.flags import add_stream_flags


def add_parsers(actions: Commands) -> None:
    """Add the three commands to the `actions` of `divslt simul`."""
    summary = "give the precision, recall and F1 of a model of labels, boundaries or sentence ends"
    parser = add_command(actions, "score-labels", summary, _score_labels)
    parser.add_argument("trees", type=Path, metavar="DATA", help="folder made by prepare-trees, -units or -sentences")
    names = "--segmenter-checkpoint", "--sentence-checkpoint"
    parser.add_argument(*names, type=Path, metavar="CKPT", help="default: the English model")
    parser.add_argument("--split", choices=SPLITS, default="test")
    parser.add_argument("--bf16", action="store_true", help="compute in bfloat16")
    add_device(parser)
    parser.add_argument("--json", action="store_true")

    parser = add_command(actions, "segment", "print each sentence with ||| between its chunks", _segment)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--trees", type=Path, metavar="FILE", help="cut by the trees' own labels")
    source.add_argument("--text", type=Path, metavar="FILE", help="lines of text, or a transcript")
    add_stream_flags(parser, with_model=False)
    parser.add_argument("--mt-data", type=Path, metavar="DATA_BIN", help="whose subwords --chunk-unit counts")

    add_command(actions, "agent", "print the file to give to simuleval --agent", _agent)


def _score_labels(args: argparse.Namespace) -> None:
    from fairseq_divslt.compat.devices import find_device
    from fairseq_divslt.corpora.sentence_corpus import FORMAT
    from fairseq_divslt.simul.derive.sentence_ends import score_ends
    from fairseq_divslt.simul.policies.trained_predictors import ENGLISH, load_classifier
    from fairseq_divslt.storage.manifests import read_inventory

    if read_inventory(args.trees).kind == FORMAT:
        heading, scores = "finder", score_ends(args.trees, args.split, args.segmenter_checkpoint)
    else:
        model, task = load_classifier(args.segmenter_checkpoint or ENGLISH, args.trees)
        model.to(find_device(args.device))
        heading, scores = "label", task.score_labels(args.split, model.bfloat16() if args.bf16 else model)
    keys = ["count", *["cuts"] * (heading == "finder"), "precision", "recall", "f1"]
    fields = [{"count": "actual", "cuts": "predicted"}.get(key, key) for key in keys]
    rows = {name: [getattr(counts, field) for field in fields] for name, counts in scores.items()}
    if args.json:
        print(json.dumps({name: dict(zip(keys, row, strict=True)) for name, row in rows.items()}, indent=2))
    else:
        print(format_table([heading, *keys], [[name, *row] for name, row in rows.items()], 3))


def _segment(args: argparse.Namespace) -> None:
    from fairseq_divslt.simul.chunking import text_chunks, tree_chunks

    for chunks in tree_chunks(args.trees, vars(args)) if args.trees else text_chunks(args.text, vars(args)):
        print(" ||| ".join(chunks))


def _agent(args: argparse.Namespace) -> None:
    print(Path(simul.__file__).with_name("agent_entry.py"))
