import gzip

import pytest

from fairseq_divslt.errors import UserError
from fairseq_divslt.storage.files import read_lines
from fairseq_divslt.storage.manifests import read_manifest, write_manifest
from fairseq_divslt.storage.outputs import atomic_file, atomic_folder


def test_only_a_line_feed_ends_a_line_and_accents_are_composed(tmp_path):
    (tmp_path / "text").write_bytes("\ufeffa\u2028b\r\nu\u0308\x0c\n\nlast".encode())
    assert read_lines(tmp_path / "text") == ["a\u2028b", "ü\x0c", "", "last"]


def test_another_encoding_is_named_with_its_line(tmp_path):
    (tmp_path / "text").write_bytes("a\nschön\n".encode("latin-1"))
    with pytest.raises(UserError, match="text, line 2: not UTF-8"):
        read_lines(tmp_path / "text")


def write(out, version, fail=False):
    with atomic_folder(out) as folder:
        write_manifest(folder, "kind", version, {})
        if fail:
            raise KeyboardInterrupt


def test_an_interrupted_write_leaves_the_earlier_output_and_nothing_else(tmp_path):
    write(tmp_path / "out", 1)
    with pytest.raises(KeyboardInterrupt):
        write(tmp_path / "out", 2, fail=True)
    with pytest.raises(KeyboardInterrupt), atomic_file(tmp_path / "plot.png") as scratch:
        scratch.write_text("half")
        raise KeyboardInterrupt
    assert read_manifest(tmp_path / "out", "kind", 1, "command")["version"] == 1
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_a_folder_with_the_users_own_files_is_never_replaced(tmp_path):
    write(tmp_path / "out", 1)
    (tmp_path / "out/checkpoint.pt").touch()
    with pytest.raises(UserError, match=r"checkpoint\.pt, which would be lost"):
        write(tmp_path / "out", 1)


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    write(tmp_path / "out", 2)
    with pytest.raises(UserError, match=r"format version 2.*Upgrade"):
        read_manifest(tmp_path / "out", "kind", 1, "command")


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
