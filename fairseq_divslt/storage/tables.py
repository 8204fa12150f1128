"""Reads users' tables, in CSV, TSV and xlsx, as people and spreadsheets save them, and writes ours.

A table that we write reads back unchanged, and a spreadsheet will not run its text as a formula.
"""

import csv
import re
import unicodedata
import zipfile
import zlib
from array import array
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

from fairseq_divslt.errors import UserError
from fairseq_divslt.storage.files import is_longer, iter_lines
from fairseq_divslt.storage.limits import MAX_ROWS, MAX_UNPACKED
from fairseq_divslt.storage.outputs import atomic_file

_DELIMITERS = "\t,;|"
_SELDOM_QUOTED = "\t|"
_HEADER_WITHIN = 20  # rows: titles and notes may stand above the header
_BLANK = ("", "```")  # rows that hold nothing: a table that was copied from a chat may end in its fence
_ROWS_AT_ONCE = 256
_MOST_SHARED = 1 << 20  # different cells that are remembered
_DELIMITER_OF_SUFFIX = {".tsv": "\t", ".csv": ","}
_FORMULA_STARTS = ("=", "+", "-", "@")
_WIDEST = 70  # characters in a column of a sheet that we write; longer text wraps
_SHEET_ROWS = 1_048_576

_Record = tuple[int, Sequence[str]]  # a row's number and its cells
_Row = Sequence[object]  # to be written: text, numbers, and None for an empty cell


class _NotQuotedError(Exception):
    """The quotes of a file separated by tabs or bars do not follow the rules of CSV, so they are text."""


class MissingColumnsError(UserError):
    """No row of the file names the required columns."""

    def __init__(self, path: Path, wanted: str, first_row: str) -> None:
        found = f"its first row is {first_row[:120]!r}" if first_row else "it is empty"
        super().__init__(f"{path}: no header row with the columns {wanted} ({found}). Add or rename them.")
        self.first_row = first_row


@dataclass(frozen=True)
class Table:
    """Holds a table's cells as stripped text, by column. An optional column that the file lacks is left out."""

    path: Path
    numbers: Sequence[int]  # of each row, as an editor or a spreadsheet shows it
    columns: dict[str, list[str]]
    header: Sequence[str] = ()  # all its cells as written, those of unread columns too

    def where(self, index: int) -> str:
        """Name the file and the row at `index`, for a message."""
        return f"{self.path}, row {self.numbers[index]}"

    def rows(self) -> Iterator[tuple[str, dict[str, str]]]:
        """Yield each row's place, for messages, and its cells."""
        for index, cells in enumerate(zip(*self.columns.values(), strict=True)):
            yield self.where(index), dict(zip(self.columns, cells, strict=True))


def read_table(
    path: Path,
    required: Sequence[str],
    optional: Sequence[str] = (),
    multiline: Collection[str] = (),
    bare_quotes: bool = False,
) -> Table:
    """Read the named columns, whatever their order and letter case. Empty rows are passed over.

    Only the columns in `multiline` may hold line breaks in a text file. Elsewhere a line break means that a stray
    quote has swallowed the rows below it. With `bare_quotes`, the quotes in a file separated by tabs or bars are text.
    """
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        return _collect(path, iter(_sheet_records(path, required)), required, optional)
    if path.suffix.lower() in (".xls", ".ods", ".numbers"):
        raise UserError(f"{path}: {path.suffix} files are not read. Save it as xlsx or CSV.")
    if is_longer(path, MAX_UNPACKED):
        raise _too_large(path)
    top = list(islice(_text_lines(path), _HEADER_WITHIN))
    for delimiter in _DELIMITERS:
        for start, line in enumerate(top):
            if _is_header([cell.strip(' "') for cell in line.split(delimiter)], required):
                if not (bare_quotes and delimiter in _SELDOM_QUOTED and '"' not in line):
                    single_line = {_key(name) for name in (*required, *optional) if name not in multiline}
                    with suppress(_NotQuotedError):
                        return _collect(path, _quoted_records(path, start, delimiter, single_line), required, optional)
                return _collect(path, _bare_records(path, start, delimiter), required, optional)
    raise MissingColumnsError(path, ", ".join(required), next((line for line in top if line.strip()), ""))


def _key(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def _is_header(cells: Iterable[str], required: Sequence[str]) -> bool:
    return {_key(name) for name in required} <= {_key(cell) for cell in cells}


def _too_large(path: Path) -> UserError:
    return UserError(f"{path}: over the limit of {MAX_UNPACKED >> 20} MiB for a table, unpacked. Split it.")


def _text_lines(path: Path) -> Iterator[str]:
    """Yield the lines of a table that is stored as text.

    Excel's "CSV (Macintosh)" ends rows with a carriage return alone, but lines within a cell with a line feed.
    """
    lines = iter_lines(path)
    first = next(lines, "")
    if "\r" in first:
        return (part for line in chain([first], lines) for part in line.split("\r"))
    return chain([first], lines)


def _bare_records(path: Path, start: int, delimiter: str) -> Iterator[_Record]:
    """Yield the rows from line `start` on, taking quotes as text."""
    lines = islice(_text_lines(path), start, None)
    return ((number, line.split(delimiter)) for number, line in enumerate(lines, start + 1))


def _quoted_records(path: Path, start: int, delimiter: str, single_line: set[str]) -> Iterator[_Record]:
    """Yield the rows from line `start` on, as CSV quotes them. The `single_line` columns may hold no line break."""
    lines = (line + "\n" for line in islice(_text_lines(path), start, None))
    reader = csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=True)
    header: list[str] = []
    number = start + 1
    try:
        for cells in reader:
            after = start + reader.line_num + 1
            if after > number + 1 and _swallows_rows(cells, header, single_line, delimiter):
                spanned = islice(_text_lines(path), number - 1, after - 1)
                if all(line.count(delimiter) >= len(header) - 1 for line in spanned if line.strip()):
                    raise csv.Error("a quoted cell runs on into the next rows")
                raise UserError(f"{path}, row {number}: a cell holds a line break, or a stray quote. Remove it.")
            yield number, cells
            header, number = header or cells, after
    except csv.Error as error:
        if delimiter in _SELDOM_QUOTED:
            raise _NotQuotedError from None
        raise UserError(
            f'{path}, row {number}: {error}. Put the cell in quotes, and double each quote inside it ("").'
        ) from None


def _swallows_rows(cells: Sequence[str], header: Sequence[str], single_line: set[str], delimiter: str) -> bool:
    """Whether a record that spans lines does so by mistake. In a column that nobody reads, look for whole rows."""
    return any(
        "\n" in cell and (_key(name) in single_line or (delimiter == "\t" and "\t" in cell))
        for name, cell in zip(header, cells, strict=False)
    )


def _sheet_records(path: Path, required: Sequence[str]) -> list[_Record]:
    """Return the rows, from the header on, of the one sheet that has the required columns."""
    import openpyxl

    found: dict[str, list[_Record]] = {}
    first_row = ""
    try:
        with zipfile.ZipFile(path) as archive:  # which never unpacks more than it states
            if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED:
                raise _too_large(path)
        with closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book:
            for sheet in book.worksheets:
                sheet.reset_dimensions()  # some writers state too few rows
                rows = enumerate(sheet.iter_rows(values_only=True), 1)
                records = ((number, [_cell_text(value) for value in values]) for number, values in rows)
                for record in islice(records, _HEADER_WITHIN):
                    first_row = first_row or ", ".join(filter(None, record[1]))
                    if _is_header(record[1], required):
                        found[sheet.title] = [record, *(below for below in records if any(below[1]))]
                        break
    except (OSError, EOFError, zipfile.BadZipFile, zlib.error, KeyError, SyntaxError, ValueError) as error:
        raise UserError(f"{path}: cannot be read as an xlsx workbook ({error}). Save it again.") from None
    if len(found) > 1:
        raise UserError(f"{path}: the sheets {' and '.join(found)} all have these columns. Save each as its own file.")
    if not found:
        raise MissingColumnsError(path, ", ".join(required), first_row)
    return found.popitem()[1]


def _cell_text(value: object) -> str:
    """Return a sheet's cell as text, without Excel's escape for a carriage return, which openpyxl leaves in."""
    return "" if value is None else unicodedata.normalize("NFC", str(value).replace("_x000D_", ""))


def _collect(path: Path, records: Iterator[_Record], required: Sequence[str], optional: Sequence[str]) -> Table:
    """Keep the named columns of `records`, whose first is the header. Equal cells share one string, to save memory."""
    header_number, header = next(records)
    keys = [_key(cell.strip('"')) for cell in header]
    width = max(index for index, key in enumerate(keys) if key) + 1
    positions = {name: keys.index(_key(name)) for name in (*required, *optional) if _key(name) in keys}
    for name in positions:
        if keys.count(_key(name)) > 1:
            raise UserError(f"{path}, row {header_number}: two columns are named {name}. Rename one.")
    numbers = array("I")
    columns: dict[str, list[str]] = {name: [] for name in positions}
    shared: dict[str, str] = {}
    filled = (record for record in records if "".join(record[1]).strip() not in _BLANK and record[1] != header)
    while rows := list(islice(filled, _ROWS_AT_ONCE)):
        for number, cells in rows:
            if len(cells) > width and "".join(cells[width:]).strip():
                cure = "Put quotes around text that holds the separator."
                raise UserError(f"{path}, row {number}: more cells than the header has columns. {cure}")
        numbers.extend(number for number, _ in rows)
        if len(numbers) > MAX_ROWS:
            raise UserError(f"{path}: over the limit of {MAX_ROWS:,} rows for a table. Split it.")
        if len(shared) > _MOST_SHARED:
            shared.clear()
        for name, position in positions.items():
            texts = [cells[position].strip() if position < len(cells) else "" for _, cells in rows]
            columns[name] += map(shared.setdefault, texts, texts)
    if not numbers:
        raise UserError(f"{path}: no rows below the header.")
    return Table(path, numbers, columns, [cell.strip() for cell in header])


def check_table_name(path: Path) -> None:
    """Refuse a `path` whose suffix names no format that `write_table` writes."""
    if path.suffix.lower() not in (*_DELIMITER_OF_SUFFIX, ".xlsx"):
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
            write_csv(stream, table, _DELIMITER_OF_SUFFIX[suffix])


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
