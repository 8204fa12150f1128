"""Argument types and output helpers that the commands share."""

import argparse
from collections.abc import Sequence
from typing import Any, TypeAlias

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"

SPLITS = ("train", "valid", "test")


def given_splits(args: argparse.Namespace) -> dict[str, Any]:
    return {split: getattr(args, split) for split in SPLITS if getattr(args, split)}


def positive_int(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least 1")
    return int(text)


def format_table(header: Sequence[str], rows: Sequence[Sequence[object]], decimals: int = 2) -> str:
    """Align columns for a terminal: the first to the left, the rest to the right."""

    def show(value: object) -> str:
        return "-" if value is None else f"{value:.{decimals}f}" if isinstance(value, float) else str(value)

    lines = [list(header), *([show(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])]) for line in lines)
