"""The command `divslt score`, which scores ranked translations and compares systems."""

import argparse

from fairseq_divslt.cli.common import Commands, add_command
from fairseq_divslt.cli.score.arguments import add_arguments


def add_parser(commands: Commands) -> None:
    """Add `divslt score` to the `commands`."""
    summary = "score ranked translations for accuracy and diversity, or compare several systems"
    add_arguments(add_command(commands, "score", summary, _run))


def _run(args: argparse.Namespace) -> None:
    from fairseq_divslt.cli.score.run import run

    run(args)
