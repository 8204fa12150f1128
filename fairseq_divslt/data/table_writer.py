"""Writes tables that `read_table` reads back unchanged, and whose text a spreadsheet will not run as a formula."""

import csv
from collections.abc import Iterable, Sequence
from pathlib import Path

from fairseq_divslt.errors import UserError
from fairseq_divslt.files import atomic_file

_DELIMITERS = {".tsv": "\t", ".csv": ","}
_FORMULA_STARTS = ("=", "+", "-", "@")
_WIDEST = 70  # characters in a column of a sheet; longer text wraps


def check_table_name(path: Path) -> None:
    if path.suffix.lower() not in (*_DELIMITERS, ".xlsx"):
        raise UserError(f"{path}: name a table that ends in .tsv, .csv or .xlsx.")


def write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """The suffix of `path` chooses the format."""
    check_table_name(path)
    with atomic_file(path) as scratch:
        if path.suffix.lower() == ".xlsx":
            _write_sheet(scratch, [header, *rows])
            return
        # Excel needs the byte-order mark to see UTF-8. A leading tab keeps a cell text, and readers strip it.
        with scratch.open("w", encoding="utf-8-sig", newline="") as stream:
            csv.writer(stream, delimiter=_DELIMITERS[path.suffix.lower()], lineterminator="\n").writerows(
                [f"\t{cell}" if cell.startswith(_FORMULA_STARTS) else cell for cell in row] for row in (header, *rows)
            )


def _write_sheet(path: Path, rows: Sequence[Sequence[str]]) -> None:
    from openpyxl import Workbook
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell
    from openpyxl.styles import Alignment
    from openpyxl.utils import get_column_letter

    book = Workbook(write_only=True)
    sheet = book.create_sheet()
    sheet.freeze_panes = "A2"
    for number, column in enumerate(zip(*rows, strict=True), 1):
        width = max(len(cell.encode()) for cell in column)  # bytes, as Chinese characters are wide
        sheet.column_dimensions[get_column_letter(number)].width = min(width + 4, _WIDEST)
    wrapped = Alignment(wrap_text=True, vertical="top")
    for row in rows:
        cells = [WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub(" ", text)) for text in row]
        for cell in cells:
            cell.data_type, cell.number_format, cell.alignment = "s", "@", wrapped  # "@": text, even once edited
        sheet.append(cells)
    book.save(path)
