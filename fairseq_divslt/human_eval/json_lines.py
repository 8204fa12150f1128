"""Reads a file with one JSON object a line, such as a campaign's `.jsonl` export, as a table."""

import json
import sys
from array import array
from collections.abc import Sequence
from pathlib import Path

from fairseq_divslt.errors import UserError
from fairseq_divslt.storage.files import iter_lines
from fairseq_divslt.storage.tables import Table


def is_json_lines(path: Path) -> bool:
    """Tell by its name whether `path` holds JSON lines, plain or gzipped."""
    return path.name.lower().removesuffix(".gz").endswith((".jsonl", ".ndjson"))


def read_json_lines(path: Path, required: Sequence[str], optional: Sequence[str] = ()) -> Table:
    """Read the named keys, in any letter case, as `read_table` reads columns. Null or no value is an empty cell."""
    columns: dict[str, list[str]] = {name: [] for name in (*required, *optional)}
    numbers = array("q")
    keys: set[str] = set()
    for number, line in enumerate(iter_lines(path), 1):
        if not line.strip():
            continue
        try:
            record = {key.casefold(): value for key, value in json.loads(line).items()}
        except (ValueError, AttributeError, RecursionError):
            raise UserError(f"{path}, row {number}: not a whole JSON object. Write one rating a line.") from None
        numbers.append(number)
        keys.update(record)
        for name, cells in columns.items():
            value = record.get(name.casefold())
            cells.append("" if value is None else sys.intern(str(value).strip()))
    if missing := [name for name in required if name.casefold() not in keys]:
        raise UserError(f"{path}: no row has the key {missing[0]}. Add it, or give yours with --column.")
    return Table(path, numbers, {name: cells for name, cells in columns.items() if name.casefold() in keys})
