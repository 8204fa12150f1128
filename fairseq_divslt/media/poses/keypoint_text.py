"""Reads keypoints from text with a line for each frame, as programs and spreadsheets of any country save it."""

import csv
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice

import numpy as np

from fairseq_divslt.media.poses.skeleton import Skeleton

_NUMBER = re.compile(r"\s*([-+]?((\d+(\.\d*|,\d+)?|\.\d+)(e[-+]?\d+)?|nan|inf)\s*)?", re.IGNORECASE)  # or nothing


def parse_keypoints(lines: Iterable[str], skeleton: Skeleton) -> np.ndarray:
    """Return (frames, numbers). An empty cell is NaN. A header, and a column that numbers the frames, are left out."""
    rows = _rows(lines, len(skeleton) * skeleton.axes)
    first = next(rows)
    names = [cell.strip().lower() for cell in first[1]]
    is_header = _is_header([name for name in names if name])
    numbers = np.fromiter(_numbers(rows if is_header else chain([first], rows), len(names)), np.float32)
    if not numbers.size:
        raise ValueError("it has no frames")
    table = numbers.reshape(-1, len(names))
    if len(names) % len(skeleton) and np.isnan(table[:, -1]).all():  # each line ends in a delimiter
        table, names = table[:, :-1], names[:-1]
    if len(names) % len(skeleton) == 1 and (np.diff(table[:, 0]) == 1).all():
        table, names = table[:, 1:], names[1:]
    if is_header and len(names) > 1 and "x" in names[0] and "y" not in names[1]:
        raise ValueError(f"its column {names[1]} follows {names[0]}: each point's x, y and further values go together")
    return table


def _is_header(names: list[str]) -> bool:
    """Tell whether a line holds names, and no numbers but 0, 1, 2 and so on, which are pandas' names for columns."""
    counted = [name for name in names if _NUMBER.fullmatch(name)]
    return bool(names) and len(counted) != 1 and counted == [str(n) for n in range(len(counted))]


def _rows(lines: Iterable[str], fewest: int) -> Iterator[tuple[int, list[str]]]:
    """Give the number and the cells of each line that is neither empty nor a comment.

    The delimiter is the first that cuts a line into at least `fewest` numbers. So in `320,5 120,2`, the commas are
    decimal ones if that leaves enough numbers, and else they part x from y.
    """
    numbered = ((number, line.partition("#")[0]) for number, line in enumerate(lines, 1))
    filled = ((number, line) for number, line in numbered if line.strip())
    if not (head := list(islice(filled, 2))):
        raise ValueError("it has no frames")
    trials = ((delimiter, _cells(head[-1][1], delimiter)) for delimiter in ";\t ,")  # the first line may be a header
    delimiter = next((d for d, cells in trials if len(cells) >= fewest and all(map(_NUMBER.fullmatch, cells))), None)
    return ((number, _cells(line, delimiter)) for number, line in chain(head, filled))


def _cells(line: str, delimiter: str | None) -> list[str]:
    """Cut a line at the `delimiter` or, without one, at all of them."""
    if delimiter is None:
        return re.findall(r"[^\s;,]+", line)
    try:
        return next(csv.reader([" ".join(line.split()) if delimiter == " " else line], delimiter=delimiter))
    except csv.Error:  # a cell is over 128 kB
        return [line]


def _numbers(rows: Iterable[tuple[int, list[str]]], width: int) -> Iterator[float]:
    for number, cells in rows:
        if len(cells) != width:
            raise ValueError(f"line {number} has {len(cells)} numbers, and the first has {width}")
        for cell in cells:
            try:
                yield float(cell.replace(",", ".").strip() or "nan")
            except ValueError:
                raise ValueError(f"line {number} holds {cell[:20]!r}, which is no number") from None
