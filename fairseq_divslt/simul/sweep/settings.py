"""Expands policies, whose flags may hold ranges, into the points of a sweep. A point is one policy at one setting."""

import argparse
import copy
import re
import shlex
from collections.abc import Callable, Sequence
from decimal import Decimal
from itertools import product
from pathlib import Path
from typing import Any

from fairseq_divslt.errors import UserError
from fairseq_divslt.simul.flags import FlagParser

FULL_SENTENCE = "Full sentence"
MAX_POINTS = 1000
_NUMBER = r"\s*(\d*\.?\d+)\s*"
_RANGE = re.compile(rf"{_NUMBER}(?:[-–]{_NUMBER}(?::{_NUMBER})?)?")


class Values(list[Any]):
    """The values that one flag takes in a sweep."""


def number_ranges(kind: type) -> Callable[[str], Values]:
    """Make an argument type for `3`, `1,2,4`, `1-15`, `2-30:2` and `0.5-0.9:0.1`, ends included."""

    def parse(text: str) -> Values:
        values: list[Decimal] = []
        for part in text.split(","):
            if not (match := _RANGE.fullmatch(part)) or (kind is int and "." in part):
                raise argparse.ArgumentTypeError(f"{part!r} is not a value or a range, such as 3, 1-15 or 2-30:2")
            first, last, step = Decimal(match[1]), Decimal(match[2] or match[1]), Decimal(match[3] or 1)
            if kind is float and match[2] and not match[3]:
                raise argparse.ArgumentTypeError(f"{part!r} needs a step, as in 0.5-0.9:0.1")
            if not step or last < first or len(values) + (last - first) / step >= MAX_POINTS:
                raise argparse.ArgumentTypeError(f"{part!r} must rise, in steps above 0, to under {MAX_POINTS} values")
            values += [first + step * index for index in range(int((last - first) // step) + 1)]
        return Values(dict.fromkeys(map(kind, values)))

    return parse


def expand(shared: argparse.Namespace, policies: Sequence[Sequence[str]]) -> list[tuple[str, argparse.Namespace]]:
    """Return a point for each value in the ranges of each policy, after that of the full sentence.

    A policy is a curve's name and its flags, which override the `shared` ones. So is a point, with one value a flag.
    """
    given = [(FULL_SENTENCE, "--segmenter none")] if shared.mt_checkpoint else []
    if not policies and shared.segmenter != "none":
        given.append(("", ""))
    points = []
    for name, flags in [*given, *policies]:
        try:
            args = FlagParser(number_ranges).parse_args(shlex.split(flags), copy.copy(shared))
        except (UserError, ValueError) as error:
            raise UserError(f"--policy {name!r}: {error}") from None
        ranges = {key: value for key, value in vars(args).items() if isinstance(value, Values)}
        if name == FULL_SENTENCE and args.segmenter == "none":
            args.commit_rule = args.commit_rule if ":" in str(args.commit_rule) else None
            ranges = {key: Values(values[:1]) for key, values in ranges.items()}
        for values in product(*ranges.values()):
            points.append((name, argparse.Namespace(**vars(args) | dict(zip(ranges, values, strict=True)))))
            if len(points) > MAX_POINTS:
                raise UserError(f"a sweep takes at most {MAX_POINTS} points. Narrow the ranges.")
    return points


def point_folder(curve: str, setting: str) -> Path:
    """Return a point's folder within the sweep's, as in `fixed-size/chunk-size-3`."""
    return Path(*(re.sub(r"[^\w.]+", "-", part.lower()).strip("-.")[:60] or "-" for part in (curve, setting) if part))
