import gzip
import hashlib
import logging
import os
import random
from pathlib import Path

import pytest

from fairseq_divslt.errors import UserError
from fairseq_divslt.storage.files import file_checksum, read_json_values, read_lines


def test_only_a_line_feed_ends_a_line_and_accents_are_composed(tmp_path):
    (tmp_path / "text").write_bytes("\ufeffa\u2028b\r\nu\u0308\x0c\n\nlast".encode())
    assert read_lines(tmp_path / "text") == ["a\u2028b", "ü\x0c", "", "last"]


GERMAN = ["Die Ärzte in Österreich brauchen Öl.", "Schöne Grüße für 5 €"]
JAPANESE = ["明日は雨が降るでしょう。", "彼は毎朝、駅まで歩いて行きます。"]
CHINESE = ["明天可能会下雨。", "他每天早上都走路去车站。"]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(
    ("lines", "encoding", "name"),
    [
        (GERMAN, "cp1252", "Windows-1252"),
        (["We went home."] * 9000 + ["I don’t know what he said."], "cp1252", "Windows-1252"),
        (JAPANESE, "cp932", "Shift JIS"),
        (CHINESE, "gb18030", "GB 18030"),
        ([*GERMAN, "上不"], "utf-16", "UTF-16"),  # 上 holds the byte of a line feed, and 不 that of a carriage return
        (["\ufeffa", *JAPANESE], "utf-16-be", "UTF-16"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_another_encoding_is_read_and_logged_once(tmp_path, caplog, lines, encoding, name, pack):
    (path := tmp_path / "text").write_bytes(pack("\r\n".join(lines).encode(encoding)))
    with caplog.at_level(logging.INFO, "fairseq_divslt"):
        assert read_lines(path) == read_lines(path) == [line.lstrip("\ufeff") for line in lines]
    assert caplog.messages == [f"{path} is read as {name}"]


def test_utf8_is_never_taken_for_another_encoding(tmp_path):
    draw = random.Random(0)
    for _ in range(200):
        line = "".join(draw.choices("aZ ü€±½♪好ﾃ\ufffd\x7f\x00", k=draw.randint(1, 9)))
        (tmp_path / "text").write_bytes(line.encode())
        assert read_lines(tmp_path / "text") == [line]


def test_one_damaged_line_is_named_and_does_not_garble_the_others(tmp_path):
    (tmp_path / "text").write_bytes("während\nhört\n".encode() + "schön\n".encode("latin-1"))
    with pytest.raises(UserError, match="text, line 3: not UTF-8"):
        read_lines(tmp_path / "text")


def test_what_is_no_text_is_refused(tmp_path):
    (tmp_path / "text").write_bytes(random.Random(0).randbytes(5000))
    with pytest.raises(UserError, match="text: not text in any of"):
        read_lines(tmp_path / "text")


def test_json_within_its_limits_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr("fairseq_divslt.storage.files.MAX_JSON", 30)
    monkeypatch.setattr("fairseq_divslt.storage.files.MAX_NESTING", 3)
    (path := tmp_path / "a.json").write_text('[{"a":\n[1]}]\n\n{}\n')
    assert read_json_values(path) == [[{"a": [1]}], {}]
    for text, message in {'[{"a":[[]]}]': "3 levels", "1\n" * 16: "MiB for JSON", "{}\n{,}": "line 2"}.items():
        path.write_text(text)
        with pytest.raises(UserError, match=message):
            read_json_values(path)


@pytest.mark.parametrize("end", ["", "\r", "\n", "\r\n"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_carriage_returns_end_the_lines_of_a_file_without_line_feeds(tmp_path, end, pack):
    path = tmp_path / ("text" if pack is bytes else "text.gz")
    path.write_bytes(pack(f"one cat\r\rzwölf\u2028Å{end}".encode()))
    assert read_lines(path) == ["one cat", "", "zwölf\u2028Å"]


def test_a_stray_carriage_return_shifts_no_line(tmp_path):
    (tmp_path / "text").write_bytes(b"one\rcat\ntwo\n")
    assert read_lines(tmp_path / "text") == ["one\rcat", "two"]


@pytest.mark.parametrize("joined", ["one\r two\r\n", "one\r two\r ", "one\r\ttwo\r\n"])
def test_lines_from_windows_that_were_joined_stay_one_line(tmp_path, joined):
    (tmp_path / "text").write_bytes(joined.encode())
    assert [line.split() for line in read_lines(tmp_path / "text")] == [["one", "two"]]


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
