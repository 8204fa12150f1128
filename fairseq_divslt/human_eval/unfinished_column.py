"""The `unfinished` column of an export, which lists the items that the campaign still needed raters for.

An export has one row for each rating, so an item that nobody has rated has no row. The list is therefore dealt out
over the rows that there are, as JSON. The first cell also says how long the whole list is, so that a reader can tell
when rows have been removed or added since.
"""

import json
from collections.abc import Sequence
from dataclasses import astuple, fields

from fairseq_divslt.human_eval.progress import Unfinished

_LONGEST_CELL = 32_767  # characters, in a spreadsheet


def write_cells(unfinished: Sequence[Unfinished], rows: int) -> list[str]:
    """Give the column's cell for each of an export's `rows`.

    With hundreds of unfinished items to a rating, the list does not fit, and only its length is written.
    """
    shares = [[astuple(item) for item in unfinished[row::rows]] for row in range(min(rows, len(unfinished)))]
    whole = {"total": len(unfinished), "rows": rows}
    cells = [json.dumps({**whole, "items": shares[0] if shares else []})]
    cells += [json.dumps({"items": share}) for share in shares[1:]]
    if max(map(len, cells)) > _LONGEST_CELL:
        cells = [json.dumps({**whole, "items": []})]
    return cells + [""] * (rows - len(cells))


def read_cells(cells: Sequence[str]) -> list[Unfinished] | None:
    """Give the list back from the column's `cells`, in any order, or None if it no longer fits the table."""
    try:
        parts = [json.loads(cell) for cell in cells if cell]
        (whole,) = (part for part in parts if "total" in part)
        items = sorted(tuple(item) for part in parts for item in part["items"])
        if (whole["total"], whole["rows"]) != (len(items), len(cells)):
            return None
    except (ValueError, TypeError, LookupError, RecursionError):
        return None
    types = [field.type for field in fields(Unfinished)]
    return [Unfinished(*item) for item in items] if all(list(map(type, item)) == types for item in items) else None
