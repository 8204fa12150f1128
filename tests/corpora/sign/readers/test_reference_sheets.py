import csv

import pytest
from miniatures import write_sheet

from fairseq_divslt.corpora.sign.corpus import Clip
from fairseq_divslt.corpora.sign.readers.clip_tables import add_references
from fairseq_divslt.errors import UserError

HEADER = ["Multi_Reference", "Data_ID"]


@pytest.fixture
def join(tmp_path):
    def join(rows, delimiter=","):
        with (tmp_path / "sheet.csv").open("w", encoding="utf-8", newline="") as stream:
            csv.writer(stream, delimiter=delimiter).writerows(rows)
        clips = [Clip("a", ["eins"]), Clip("b", ["zwei"])]
        add_references(clips, tmp_path / "sheet.csv")
        return [list(zip(clip.references[1:], clip.authors[1:], strict=True)) for clip in clips]

    return join


def test_the_join_is_by_id_and_names_what_is_left_over(tmp_path, caplog):
    sheet = write_sheet(tmp_path / "s.xlsx", [("zwei", ["Uno.", "3. Mai"], ["a", "b"]), ("drei", ["Tre."], ["z"])])
    clips = [Clip("a", ["eins"]), Clip("b", ["zwei"]), Clip("c", ["drei"])]
    add_references(clips, sheet)
    assert [clip.references for clip in clips] == [["eins", "Uno.", "3. Mai"], ["zwei", "Uno.", "3. Mai"], ["drei"]]
    assert clips[0].authors == ["corpus", "reviewed", "reviewed"]
    assert [message.rsplit(": ", 1)[1] for message in caplog.messages] == ["c", "z"]


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("cell", ["1. x\n2. y", "1.x\r\n\r\n2.y\n", "1) x\n2) y", "1、x\n2．y", "x\ny"])
def test_numbering(join, cell, delimiter):
    assert join([HEADER, [cell, "a"]], delimiter) == [[("x", "reviewed"), ("y", "reviewed")], []]


def test_authors_are_kept_by_row(join):
    sheet = [[*HEADER, "Author"], ["1. x\n2. y", "a", "Model"], ["1. z", "b", ""]]
    long = [["id", "text", "author"], ["a", "x", "model"], ["b", "z", ""], ["a", "y", "model"]]
    assert join(sheet) == join(long, "\t") == [[("x", "model"), ("y", "model")], [("z", "reviewed")]]


def test_a_long_table_keeps_leading_numbers(join):
    assert join([["id", "text"], ["b", "1. Mai"]]) == [[], [("1. Mai", "reviewed")]]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([HEADER, ["1. x\n2.", "a"]], "row 2: a reference is empty"),
        ([HEADER, ["", "a"]], "row 2: a reference is empty"),
        ([HEADER, ["1. x\n3. y", "a"]], "row 2: number the references"),
        ([HEADER, ["1. x", " | "]], "row 2: Data_ID is empty"),
        ([HEADER, ["1. x", "a"], ["1. y", "b|a"]], "row 3: a is in an earlier row"),
        ([HEADER, ["1. x", "train/a"]], "none of its ids"),
        ([["id", "text"], ["a", "x"], ["a", "..."]], "row 3: the reference is empty"),
        ([["id", "text"], ["", "x"]], "row 2: the id is empty"),
        ([["id", "text", "author"], ["a", "x", "gpt"]], "row 2: the author is 'gpt'"),
        ([["name", "text"], ["a", "x"]], "id and text, or Data_ID and Multi_Reference"),
    ],
)
def test_bad_sheets(join, rows, message):
    with pytest.raises(UserError, match=f"sheet.csv.*{message}"):
        join(rows)


def test_an_id_that_two_sentences_share_is_refused(tmp_path):
    clips = [Clip("1", ["eins"], origin="train.csv, row 2"), Clip("1", ["zwei"], origin="test.csv, row 2")]
    with pytest.raises(UserError, match=r"test\.csv, row 2: .*train\.csv, row 2"):
        add_references(clips, write_sheet(tmp_path / "s.xlsx", [("eins", ["x"], ["1"])]))
