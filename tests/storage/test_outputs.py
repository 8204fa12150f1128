import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import backups

from fairseq_divslt.cli import main
from fairseq_divslt.errors import UserError
from fairseq_divslt.storage.manifests import MANIFEST, read_manifest, write_manifest
from fairseq_divslt.storage.outputs import (
    atomic_file,
    atomic_folder,
    check_output_file,
    check_output_folder,
    claim,
    claim_for_command,
)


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


def write_cache(out, kind="kind", text="array", **options):
    with atomic_folder(out, **options) as folder:
        (folder / "features").mkdir()
        (folder / "features/train-1.npy").write_text(text)
        (folder / "train.jsonl").write_text("{}\n")
        write_manifest(folder, kind, 1, {"splits": ["train"]})


def as_first_released(out):
    manifest = json.loads((out / MANIFEST).read_text())
    (out / MANIFEST).write_text(json.dumps({k: v for k, v in manifest.items() if k not in ("nested_files", "made_by")}))


@pytest.mark.parametrize("released", [False, True])
@pytest.mark.parametrize("name", ["mine.npy", "train-2.npy"])
def test_a_users_file_in_a_subfolder_is_never_replaced(tmp_path, released, name):
    write_cache(tmp_path)
    if released:
        as_first_released(tmp_path)
    write_cache(tmp_path, text="again")
    assert (tmp_path / "features/train-1.npy").read_text() == "again"
    if released:
        as_first_released(tmp_path)
    (tmp_path / "features" / name).touch()
    with pytest.raises(UserError, match=f"holds features/{name}, which would be lost"):
        write_cache(tmp_path)


def test_an_output_of_another_kind_or_command_is_never_replaced(tmp_path):
    with claim(tmp_path, "divslt cache frames"):
        write_cache(tmp_path)
    with pytest.raises(UserError, match="another kind"):
        write_cache(tmp_path, "other", "lost")
    with pytest.raises(UserError, match="another kind"):
        check_output_folder(tmp_path, "other")
    with pytest.raises(UserError, match="output of `divslt cache frames`"), claim(tmp_path, "divslt prepare"):
        write_cache(tmp_path, text="lost")
    as_first_released(tmp_path)
    with pytest.raises(UserError, match="output of another command"), claim(tmp_path, "divslt prepare"):
        write(tmp_path, 1)
    assert (tmp_path / "features/train-1.npy").read_text() == "array"


def test_an_input_is_never_replaced(tmp_path):
    out, array = tmp_path / "out", tmp_path / "out/features/train-1.npy"
    write_cache(out)
    (tmp_path / "link").symlink_to(out)
    with pytest.raises(UserError, match="holds the input"):
        write_cache(out, inputs=[array])
    for output, given, fault in [
        (out, tmp_path / "link", "is an input too"),
        (tmp_path / "link", array, "holds the input"),
        (array, tmp_path / "link/features/train-1.npy", "is an input too"),
    ]:
        with pytest.raises(UserError, match=fault), claim_for_command("command", [output], [given]):
            pass
    with claim_for_command("sweep", [tmp_path], [array]):  # a folder that is only added to may hold inputs
        assert array.read_text() == "array"


def test_a_command_refuses_an_output_that_is_an_input_or_is_named_twice(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name in "ab":
        Path(name).write_text(f"{name}\n")
    for outputs, fault in ((["x", "./b"], "b is an input too"), (["x", "./x"], "named for two outputs")):
        assert main(["simul", "gather", "--pair", "a", "b", "--out", *outputs]) == 1
        assert fault in capsys.readouterr().err
        assert sorted(os.listdir()) == ["a", "b"] and Path("b").read_text() == "b\n"  # noqa: PTH208


def save(path, text):
    with atomic_file(path) as scratch:
        scratch.write_text(text)


def texts(folder):
    return {path.name: path.read_text() for path in folder.iterdir() if path.is_file()}


def test_every_file_that_is_replaced_is_kept_unless_nothing_would_be_lost(tmp_path, caplog):
    for text in ("first", "", "second"):
        (tmp_path / "a.csv").write_text(text)
        save(tmp_path / "a.csv", "ours")
    for text in ("ours", "newer"):
        save(tmp_path / "a.csv", text)
    assert texts(tmp_path) == {"a.csv": "newer"}
    assert backups(tmp_path) == ["first", "ours", "second"]
    assert all(str(kept) in caplog.text for kept in tmp_path.glob(".divslt-backups/*/a.csv"))


def test_a_file_that_grows_is_kept_only_as_others_left_it(tmp_path):
    (path := tmp_path / "talk.srt").write_text("before")
    with claim(path):
        assert path.read_text() == "before"
        for text in ("1", "1 2", "1 2 3"):
            save(path, text)
            assert path.read_text() == text
        path.write_text("edited meanwhile")
        os.utime(path, (1, 1))  # the file system's clock may not have ticked
        save(path, "1 2 3 4")
    assert backups(tmp_path) == ["before", "edited meanwhile"]


def test_gather_keeps_both_of_a_users_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "abxy":
        Path(name).write_text(f"{name}\n")
    for _ in range(2):
        assert main(["simul", "gather", "--pair", "a", "b", "--out", "x", "y"]) == 0
    assert texts(tmp_path) == {"a": "a\n", "b": "b\n", "x": "a\n", "y": "b\n"}
    assert backups(tmp_path) == ["x\n", "y\n"]


def test_a_pipe_is_written_to_and_a_link_is_followed(tmp_path):
    reading, writing = os.pipe()
    save(Path(f"/dev/fd/{writing}"), "text")
    assert os.read(reading, 10) == b"text"
    (tmp_path / "link").symlink_to("file")
    save(tmp_path / "link", "text")
    assert (tmp_path / "link").is_symlink() and (tmp_path / "file").read_text() == "text"


@pytest.mark.parametrize("place", ["shell", "mount point"])
def test_a_folder_that_cannot_be_swapped_is_filled_in_place(tmp_path, monkeypatch, place):
    if place == "shell":
        monkeypatch.chdir(tmp_path)
    else:
        monkeypatch.setattr("os.access", lambda path, mode: path != tmp_path.parent)
        (tmp_path / "lost+found").mkdir()
    before, inode = {path.name for path in tmp_path.iterdir()}, tmp_path.stat().st_ino
    for text in ("first", "second"):
        write_cache(Path() if place == "shell" else tmp_path, text=text)
        assert (tmp_path / "features/train-1.npy").read_text() == text
        assert {path.name for path in tmp_path.iterdir()} == {*before, MANIFEST, "features", "train.jsonl"}
        assert tmp_path.stat().st_ino == inode


def test_a_folder_that_is_stopped_while_filled_in_place_is_never_read_half_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    moves_left, outcomes = [], set()

    def stopping(move):
        def stop_or_move(source, target):
            if source.exists() and moves_left and moves_left.pop():
                raise KeyboardInterrupt
            return move(source, target)

        return stop_or_move

    for name in ("rename", "replace"):
        monkeypatch.setattr(Path, name, stopping(getattr(Path, name)))
    for moment in range(6):
        write_cache(Path(), text="old")
        moves_left[:] = [True] + [False] * moment
        with pytest.raises(KeyboardInterrupt):
            write_cache(Path(), text="new")
        try:
            read_manifest(Path(), "kind", 1, "command")
            outcomes.add(Path("features/train-1.npy").read_text())
        except UserError as error:
            outcomes.add(str(error).partition(":")[0])
    assert outcomes == {"old", ". is unfinished"}


HOLD = """
import sys
from pathlib import Path
from fairseq_divslt.storage.outputs import atomic_file, atomic_folder
with (atomic_folder if sys.argv[2] == "folder" else atomic_file)(Path(sys.argv[1])):
    print(flush=True)
    input()
"""


@pytest.mark.parametrize("exists", [False, True])
@pytest.mark.parametrize("kind", ["file", "folder"])
def test_a_second_run_is_told_of_the_first_until_that_is_killed(tmp_path, kind, exists):
    out, make = tmp_path / "out", write if kind == "folder" else save
    if exists:
        make(out, "1")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLD, out, kind], **pipes) as first:
        first.stdout.readline()
        for _ in range(2):  # a refused run leaves the lock alone
            with pytest.raises(UserError, match="another run is writing to"):
                make(out, "1")
        first.kill()
    make(out, "1")
    assert set(tmp_path.rglob("*")) - {out / MANIFEST} == {out}


def test_a_file_that_cannot_be_written_is_refused_before_the_work(tmp_path, monkeypatch):
    (tmp_path / "notes.txt").touch()
    check_output_file(tmp_path / "new/folder/out.srt")
    with pytest.raises(UserError, match=r"notes\.txt is not a folder that you may write in"):
        check_output_file(tmp_path / "notes.txt/out.srt")
    monkeypatch.setattr("os.access", lambda path, mode: path != tmp_path)  # root may write anywhere
    with pytest.raises(UserError, match="cannot be written"):
        check_output_file(tmp_path / "new/out.srt")
