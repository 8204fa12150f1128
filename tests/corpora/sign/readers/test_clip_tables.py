import os
from pathlib import Path

import pytest
from recording_files import prepare, write_blank

from fairseq_divslt.errors import UserError


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_blank(tmp_path / "a.mp4")


def cut(header, cells):
    Path("t.csv").write_text(f"id,clip,text,{header}\n1,a.mp4,rain,{cells}\n")
    return prepare("table --train t.csv --input video")["train"][0]


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("start_time,end_time", "1.2,3"),
        ("begin,end", "1.2,3"),
        ("Start (s),End (s)", "1.2,3"),
        ("startTime,stopTime", "1.2,3"),
        ("Begin Time - msec,End Time - msec", "1200,3000"),
        ("start_ms,end_ms", "1200,3000"),
        ("start,duration", "1.2,1.8"),
        ("start,end,start_time,end_time", "1.2,3,0,5"),
    ],
)
def test_usual_spellings_of_times_cut_the_clip(header, cells):
    assert cut(header, cells).length == 18


@pytest.mark.parametrize(
    ("header", "rows", "unknown"),
    [
        ("start_frame,gender", ["3,f"], "start_frame"),
        ("start,to", ["1,3"], "to"),
        ("Timecode", ["00:01-00:03"], "Timecode"),
        ("start,end,phase", ["0,1,train", "1,2,test"], "phase"),
    ],
)
def test_a_column_that_may_cut_or_split_the_clips_is_not_passed_over(header, rows, unknown):
    Path("t.csv").write_text(f"id,clip,text,{header}\n" + "".join(f"{n},a.mp4,x,{row}\n" for n, row in enumerate(rows)))
    with pytest.raises(UserError, match=f"t.csv: the column '{unknown}' is unknown"):
        prepare("table --train t.csv --input video")


@pytest.mark.parametrize(
    ("header", "cells", "length"),
    [("start,end,start_frame", "1,2,10", 10), ("timestamp,from,set,folder", "2024-05-01 10:00,Lima,train,1", 50)],
)
def test_columns_that_cannot_change_the_result_are_passed_over(header, cells, length):
    assert cut(header, cells).length == length


def test_two_spellings_of_one_column_are_refused():
    with pytest.raises(UserError, match="both 'begin' and 'start_time'"):
        cut("begin,start_time", "1,2")


def test_a_table_may_be_a_pipe_and_a_clip_may_not():
    reader, writer = os.pipe()
    os.write(writer, b"id,clip,text,begin\n1,a.mp4,rain,4\n")
    os.close(writer)
    assert prepare(f"table --train /dev/fd/{reader} --input video")["train"][0].length == 10
    os.close(reader)
    Path("a.mp4").unlink()
    os.mkfifo("a.mp4")
    with pytest.raises(UserError, match=r"row 2: .*a\.mp4 is a pipe"):
        cut("signer", "x")


def test_the_format_may_follow_the_files():
    cut("signer", "x")
    assert len(prepare("--input video --train t.csv table")["train"]) == 1
