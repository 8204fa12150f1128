import csv
import random

import openpyxl
import pytest

from fairseq_divslt.errors import UserError
from fairseq_divslt.storage.tables import read_table, write_table

PIECES = ["=", "+", "-", "@", '"', "'", ",", ";", "|", " ", "007", "NA", "ü", "好", "1e5", "#N/A"]


@pytest.mark.parametrize("suffix", [".tsv", ".csv", ".xlsx"])
def test_text_comes_back_unchanged_and_is_no_formula(tmp_path, suffix):
    rng, path = random.Random(0), tmp_path / f"table{suffix}"
    rows = [[str(n), "".join(rng.choices(PIECES, k=rng.randrange(5))).strip()] for n in range(300)]
    write_table(path, ["id", "text"], rows)
    assert [list(row.values()) for _, row in read_table(path, ["id", "text"]).rows()] == rows
    if suffix == ".xlsx":
        assert {cell.data_type for row in openpyxl.load_workbook(path).active for cell in row if cell.value} == {"s"}
    else:
        cells = csv.reader(path.read_text("utf-8").splitlines(), delimiter="," if suffix == ".csv" else "\t")
        assert not any(text.startswith(("=", "+", "-", "@")) for _, text in cells)


def test_numbers_stay_numbers(tmp_path):
    header, row = ["text", "bias", "count", "none"], ["-1", -0.5, 3, None]
    for name in ("table.csv", "table.xlsx"):
        write_table(tmp_path / name, header, [row])
    assert (tmp_path / "table.csv").read_text("utf-8").splitlines()[1] == "\t-1,-0.5,3,"
    assert list(openpyxl.load_workbook(tmp_path / "table.xlsx").active.values) == [tuple(header), tuple(row)]


def test_more_rows_than_a_sheet_holds_are_refused(tmp_path):
    with pytest.raises(UserError, match="1,048,577 rows are more than a sheet holds"):
        write_table(tmp_path / "table.xlsx", ["id"], [["1"]] * 2**20)
