"""Writes tables that `read_table` reads back unchanged, and whose text a spreadsheet will not run as a formula."""

import csv
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TextIO

from fairseq_divslt.errors import UserError
from fairseq_divslt.storage.outputs import atomic_file

_DELIMITERS = {".tsv": "\t", ".csv": ","}
_FORMULA_STARTS = ("=", "+", "-", "@")
_WIDEST = 70  # characters in a column of a sheet; longer text wraps
_SHEET_ROWS = 1_048_576

_Row = Sequence[object]  # of text, numbers, and None for an empty cell


def check_table_name(path: Path) -> None:
    """Refuse a `path` whose suffix names no format that `write_table` writes."""
    if path.suffix.lower() not in (*_DELIMITERS, ".xlsx"):
        raise UserError(f"{path}: name a table that ends in .tsv, .csv or .xlsx.")


def write_table(path: Path, header: Sequence[str], rows: Iterable[_Row]) -> None:
    """Write `header` and `rows` to `path`, as TSV, CSV or xlsx according to its suffix."""
    check_table_name(path)
    suffix, table = path.suffix.lower(), [header, *rows]
    if suffix == ".xlsx" and len(table) > _SHEET_ROWS:
        raise UserError(f"{path}: {len(table):,} rows are more than a sheet holds. Name a .csv file.")
    with atomic_file(path) as scratch:
        if suffix == ".xlsx":
            _write_sheet(scratch, table)
            return
        with scratch.open("w", encoding="utf-8-sig", newline="") as stream:  # Excel needs a BOM to see UTF-8
            write_csv(stream, table, _DELIMITERS[suffix])


def write_csv(stream: TextIO, rows: Iterable[_Row], delimiter: str = ",") -> None:
    """Write `rows` to `stream` as CSV.

    Text that starts like a formula gets a tab in front, so that a spreadsheet shows it as text. `read_table` strips
    that tab.
    """
    csv.writer(stream, delimiter=delimiter, lineterminator="\n").writerows(
        [f"\t{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell for cell in row]
        for row in rows
    )


def _write_sheet(path: Path, rows: Sequence[_Row]) -> None:
    from openpyxl import Workbook
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell
    from openpyxl.styles import Alignment
    from openpyxl.utils import get_column_letter

    book = Workbook(write_only=True)
    sheet = book.create_sheet()
    sheet.freeze_panes = "A2"
    for number, column in enumerate(zip(*rows, strict=True), 1):
        width = max(len(str(cell).encode()) for cell in column)  # bytes, as Chinese characters are wide
        sheet.column_dimensions[get_column_letter(number)].width = min(width + 4, _WIDEST)
    wrapped = Alignment(wrap_text=True, vertical="top")

    def as_text(text: str) -> object:
        cell = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub(" ", text))
        cell.data_type, cell.number_format, cell.alignment = "s", "@", wrapped  # "@": text, even once edited
        return cell

    for row in rows:
        sheet.append([as_text(cell) if isinstance(cell, str) else cell for cell in row])
    book.save(path)
