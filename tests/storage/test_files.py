import gzip
import hashlib
import os
from pathlib import Path

import pytest

from fairseq_divslt.errors import UserError
from fairseq_divslt.storage.files import file_checksum, read_lines


def test_only_a_line_feed_ends_a_line_and_accents_are_composed(tmp_path):
    (tmp_path / "text").write_bytes("\ufeffa\u2028b\r\nu\u0308\x0c\n\nlast".encode())
    assert read_lines(tmp_path / "text") == ["a\u2028b", "ü\x0c", "", "last"]


def test_another_encoding_is_named_with_its_line(tmp_path):
    (tmp_path / "text").write_bytes("a\nschön\n".encode("latin-1"))
    with pytest.raises(UserError, match="text, line 2: not UTF-8"):
        read_lines(tmp_path / "text")


@pytest.mark.parametrize("end", ["", "\r", "\n", "\r\n"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_carriage_returns_end_the_lines_of_a_file_without_line_feeds(tmp_path, end, pack):
    path = tmp_path / ("text" if pack is bytes else "text.gz")
    path.write_bytes(pack(f"one cat\r\rzwölf\u2028Å{end}".encode()))
    assert read_lines(path) == ["one cat", "", "zwölf\u2028Å"]


def test_a_stray_carriage_return_shifts_no_line(tmp_path):
    (tmp_path / "text").write_bytes(b"one\rcat\ntwo\n")
    assert read_lines(tmp_path / "text") == ["one\rcat", "two"]


def test_a_file_of_carriage_returns_may_be_longer_than_a_line(tmp_path, monkeypatch):
    monkeypatch.setattr("fairseq_divslt.storage.files.MAX_LINE", 100)
    (tmp_path / "text").write_bytes(b"a cat\r" * 50)
    assert read_lines(tmp_path / "text") == ["a cat"] * 50


def test_a_pipe_gives_the_same_lines_and_checksum_each_time():
    for text in ("one\ntwo\n", "other\n"):
        reading, writing = os.pipe()
        os.write(writing, text.encode())
        os.close(writing)
        pipe = Path(f"/dev/fd/{reading}")
        assert read_lines(pipe) == read_lines(pipe) == text.split()
        assert file_checksum(pipe) == hashlib.sha256(text.encode()).hexdigest()
        os.close(reading)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", b"one\n" + b"x" * 101, "line 2: over the limit"),
        ("a.gz", gzip.compress(b"x\n" * 2000, mtime=0), "unpacks to"),
    ],
)
def test_a_line_or_a_packed_text_past_its_limit_is_refused(tmp_path, monkeypatch, name, content, message):
    monkeypatch.setattr("fairseq_divslt.storage.files.MAX_LINE", 100)
    monkeypatch.setattr("fairseq_divslt.storage.limits.MAX_UNPACKED", 1000)
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=message):
        read_lines(tmp_path / name)
