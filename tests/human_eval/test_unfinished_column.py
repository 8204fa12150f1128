import random

import pytest

from fairseq_divslt.human_eval.progress import Unfinished
from fairseq_divslt.human_eval.unfinished_column import read_cells, write_cells


def items(count):
    return [Unfinished("de-en", '雨, "a"', f"{number:05}", number % 3, 3 - number % 3) for number in range(count)]


@pytest.mark.parametrize(("count", "rows"), [(0, 1), (0, 4), (3, 3), (2, 9), (70, 8), (300, 1)])
def test_the_list_comes_back_from_rows_in_any_order(count, rows):
    cells = write_cells(items(count), rows)
    assert len(cells) == rows
    assert read_cells(random.Random(1).sample(cells, rows)) == items(count)


def test_a_list_that_no_longer_fits_its_table_is_not_trusted():
    cells = write_cells(items(2), 4)
    for changed in (cells[:-1], cells[1:], cells * 2, [cells[0][:-5], *cells[1:]], ["yes", "1", "", ""], []):
        assert read_cells(changed) is None
    assert read_cells([cell.replace(", 3]", ', "3"]') for cell in cells]) is None


def test_no_cell_is_too_long_for_a_spreadsheet():
    cells = write_cells(items(5000), 2)
    assert max(map(len, cells)) < 32_767
    assert read_cells(cells) is None
