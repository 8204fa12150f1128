"""Argument types and output helpers that the commands share."""

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from fairseq_divslt.backends.options import MAX_TOP
from fairseq_divslt.errors import UserError

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"

SPLITS = ("train", "valid", "test")
# Any other path argument is an input.
_OUTPUTS = ("out", "plot", "plot_ranks", "report", "speech_out", "subtitles", "vocabulary")
REPEATED: dict[str, Any] = {"action": "append", "default": []}  # a flag that may be given several times
SEVERAL: dict[str, Any] = {"nargs": "+", "action": "extend", "default": []}  # after one flag, or each after its own


def add_command(
    commands: Commands, name: str, summary: str, run: Callable[[argparse.Namespace], None], variant: str | None = None
) -> argparse.ArgumentParser:
    """Add the subcommand `name`, which calls `run`. Its outputs are locked while it runs, and cannot be its inputs.

    `variant` names an argument that chooses what kind of output is made, and so counts as part of the command's name.
    """
    parser = commands.add_parser(name, help=summary, description=summary)

    def run_as_command(args: argparse.Namespace) -> None:
        from fairseq_divslt.storage.outputs import claim_for_command

        full_name = f"{parser.prog} {getattr(args, variant)}" if variant else parser.prog
        outputs = _paths_in([value for flag, value in vars(args).items() if flag in _OUTPUTS])
        inputs = _paths_in([value for flag, value in vars(args).items() if flag not in _OUTPUTS])
        with claim_for_command(full_name, outputs, inputs):
            run(args)

    parser.set_defaults(run=run_as_command)
    return parser


def add_actions(commands: Commands, name: str, summary: str) -> Commands:
    """Add the command `name`, which has subcommands of its own, and return those."""
    return commands.add_parser(name, help=summary, description=summary).add_subparsers(required=True, metavar="ACTION")


def _paths_in(value: object) -> list[Path]:
    if isinstance(value, list | tuple):
        return [path for item in value for path in _paths_in(item)]
    return [value] if isinstance(value, Path) else []


def add_device(parser: argparse._ActionsContainer) -> None:
    """Add the flag --device to `parser`."""
    parser.add_argument("--device", default="cpu", help="cpu (the default), cuda, cuda:1 and so on")


def check_url(url: str | None) -> None:
    """Refuse a value of --url that is no web address."""
    if url and not url.startswith(("http://", "https://")):
        raise UserError(f"--url {url}: start it with https:// or http://.")


def given_splits(args: argparse.Namespace) -> dict[str, Any]:
    """Return the values of those of --train, --valid and --test that were given, by the split's name."""
    return {split: getattr(args, split) for split in SPLITS if getattr(args, split)}


def positive_int(text: str) -> int:
    """Parse a whole number of at least 1, for argparse."""
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least 1")
    return int(text)


def top_count(text: str) -> int:
    """Parse the number of translations that a sentence is to get, for argparse."""
    if (count := positive_int(text)) > MAX_TOP:
        raise argparse.ArgumentTypeError(f"a sentence gets at most {MAX_TOP} translations")
    return count


def path_ending(*suffixes: str) -> Callable[[str], Path]:
    """Make an argument type for a path that must end in one of the `suffixes`."""

    def parse(text: str) -> Path:
        if Path(text).suffix.lower() not in suffixes:
            raise argparse.ArgumentTypeError(f"{text!r} must end in {', '.join(suffixes)}")
        return Path(text)

    return parse


plot_path = path_ending(".png", ".pdf", ".svg")


def format_table(header: Sequence[str], rows: Sequence[Sequence[object]], decimals: int = 2, left: int = 1) -> str:
    """Lay out a table for a terminal, with the first `left` columns aligned left and the others right.

    A float gets `decimals` places, None is a dash, and text stays as it is, even if it looks like a number.
    """
    from tabulate import tabulate

    def show(value: object) -> str:
        return "-" if value is None else f"{value:.{decimals}f}" if isinstance(value, float) else str(value)

    lines = [list(header), *([show(value) for value in row] for row in rows)]  # as a row, the header gets no padding
    aligns = ["left" if column < left else "right" for column in range(len(header))]
    return tabulate(lines, tablefmt="plain", colalign=aligns, disable_numparse=True)
