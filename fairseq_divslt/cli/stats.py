"""The command `divslt stats`, which describes the references of a prepared sign corpus."""

import argparse
import json
from dataclasses import asdict
from pathlib import Path

from fairseq_divslt.cli.common import Commands, add_command, format_table


def add_parser(commands: Commands) -> None:
    """Add `divslt stats` to `commands`."""
    summary = "count a prepared sign corpus's clips, references and words, and measure their diversity"
    parser = add_command(commands, "stats", summary, _run)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--json", action="store_true")


def _run(args: argparse.Namespace) -> None:
    from fairseq_divslt.corpora.sign.corpus import Corpus
    from fairseq_divslt.metrics.corpus_statistics import corpus_statistics

    corpus = Corpus(args.data)
    splits = {split: corpus.clips(split) for split in corpus.splits}
    rows = {split: asdict(row) for split, row in corpus_statistics(splits, corpus.spec.lang).items()}
    if args.json:
        print(json.dumps(rows, indent=2))
    else:
        print(format_table(["split", *rows["train"]], [[split, *row.values()] for split, row in rows.items()]))
