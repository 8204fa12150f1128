"""`divslt export` averages checkpoints into one model file to publish."""

import argparse
from pathlib import Path

from fairseq_divslt.cli.common import Commands, add_command


def add_parser(commands: Commands) -> None:
    """Add `export` to the subcommands of `divslt`."""
    summary = "average checkpoints into one small file, without optimiser state or local paths, and write a model card"
    add = add_command(commands, "export", summary, _run).add_argument
    add("checkpoints", type=Path, nargs="+", metavar="CKPT", help="one, or several of one run")
    add("--out", type=Path, required=True, help="the model file; NAME.pt gets the card NAME.md")
    add("--data", type=Path, help="data-bin of a translator that does not carry its vocabulary")
    add("--vocabulary", type=Path, metavar="FOLDER", help="also write a translator's dictionaries and subword model")
    add("--sentence-checkpoint", type=Path, metavar="CKPT", help="a model of sentence ends, to put into a sign model")


def _run(args: argparse.Namespace) -> None:
    from fairseq_divslt.export.model_file import export_model

    export_model(args.checkpoints, args.out, args.data, args.vocabulary, args.sentence_checkpoint)
