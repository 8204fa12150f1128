"""Writes outputs, so that a half-written one is never seen and nothing else is lost.

The rule is that a command deletes nothing but a prepared folder that the same command made. A file that it replaces
moves to `.divslt-backups`, and an input, or any other folder that holds files, is refused.

An output is written in a hidden work folder, and takes its name when it is whole.
"""

import filecmp
import os
import shutil
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from fairseq_divslt.errors import UserError, logger, naming_a_full_disk
from fairseq_divslt.storage import manifests
from fairseq_divslt.storage.manifests import MANIFEST, Inventory, files_within, read_inventory

_HIDDEN = ".divslt-"  # starts the names of our own folders within a user's
_NEW_FOLDER = "Name a new folder for the output."


@dataclass
class Claim:
    """This process's sole right to write one output."""

    work: Path  # the hidden folder that holds the lock, and what is being written
    command: str | None  # such as "divslt cache frames"; None where a program calls the library
    written_at: int | None = None  # the modification time of the file that was last written under this claim


_claims: dict[Path, Claim] = {}


@contextmanager
def claim(path: Path, command: str | None = None) -> Iterator[Claim]:
    """Refuse any other run that asks for the output `path`, until the block or the process ends. Claims may nest.

    Within the block a file may be written again and again as it grows, and only what stood there before is backed up.
    """
    target = path.resolve()
    if target in _claims:
        yield _claims[target]
        return
    _check_writable(path)
    work = hidden_folder(path, "partial")
    with ExitStack() as stack:
        work.mkdir(parents=True, exist_ok=True)
        try:
            with suppress(NotImplementedError):  # some clusters' file systems have no locks
                stack.enter_context(FileLock(work / "lock").acquire(timeout=0))
        except Timeout:
            raise UserError(f"another run is writing to {path}. Wait for it, or name another output.") from None
        for left_by_a_kill in work.glob("new-*"):
            shutil.rmtree(left_by_a_kill)
        _claims[target] = Claim(work, command)
        try:
            yield _claims[target]
        finally:
            del _claims[target]
            shutil.rmtree(work, ignore_errors=True)
            stack.close()
            with suppress(OSError):  # NFS removes the lock's file only now that it is closed
                work.rmdir()


@contextmanager
def claim_for_command(command: str, outputs: Sequence[Path], inputs: Sequence[Path]) -> Iterator[None]:
    """Claim a command line's `outputs`, having checked that none of them would take the place of its `inputs`."""
    outputs = [path for path in outputs if not _is_stream(path)]
    with ExitStack() as stack:
        for number, path in enumerate(outputs):
            if path.resolve() in map(Path.resolve, outputs[:number]):
                raise UserError(f"{path} is named for two outputs. Name two different files.")
            if path.is_file() or (path / MANIFEST).exists():  # any other folder is only added to, or refused
                _check_holds_no_input(path, inputs)
            stack.enter_context(claim(path, command))
        yield


def hidden_folder(output: Path, purpose: str) -> Path:
    """Name a folder for work on `output`, on the same disk.

    It lies inside a folder that was there from the start, which may be a mount point, and otherwise beside `output`.
    """
    target = output.resolve()
    beside = target.parent / f".{target.name}.{purpose}"
    return target / f"{_HIDDEN}{purpose}" if target.is_dir() and not beside.exists() else beside


def keep_as_backup(path: Path) -> None:
    """Move a file or folder out of the way, to `.divslt-backups/TIME/NAME` beside it, and say so."""
    backups = path.parent / f"{_HIDDEN}backups"
    backups.mkdir(exist_ok=True)
    folder = tempfile.mkdtemp(prefix=time.strftime("%Y-%m-%d-%H%M%S-"), dir=backups)
    logger.warning("the earlier %s is kept as %s", path.name, path.rename(Path(folder, path.name)))


@contextmanager
def atomic_file(path: Path) -> Iterator[Path]:
    """Yield a scratch path, of the same name, that becomes `path` if the block ends well."""
    with atomic_files([path]) as (scratch,):
        yield scratch


@contextmanager
def atomic_files(paths: Sequence[Path], inputs: Iterable[Path] = ()) -> Iterator[list[Path]]:
    """Do as `atomic_file` does for files that belong together. A kill never leaves an old one beside a new one."""
    inputs = list(inputs)
    for path in paths:
        check_output_file(path, inputs)
    with ExitStack() as stack:
        written = [stack.enter_context(_scratch_folder(path)) / path.name for path in paths]
        yield written
        files = {path.resolve(): new for path, new in zip(paths, written, strict=True) if not _is_stream(path)}
        for target, new in files.items():
            if target.exists() and _would_be_lost(target, new):
                keep_as_backup(target)
        for target in list(files)[1:]:
            target.unlink(missing_ok=True)
        for target, new in files.items():
            _claims[target].written_at = new.replace(target).stat().st_mtime_ns
        for path, new in zip(paths, written, strict=True):
            if _is_stream(path):
                with new.open("rb") as content, path.open("wb") as stream:
                    shutil.copyfileobj(content, stream)


def check_output_file(path: Path, inputs: Iterable[Path] = ()) -> None:
    """Refuse now, before any long work, a file that `atomic_file` would refuse."""
    if path.is_dir():
        raise UserError(f"{path} is a folder. Name a file for the output.")
    if not _is_stream(path):
        _check_holds_no_input(path, inputs)
        _check_writable(path)


@contextmanager
def atomic_folder(path: Path, kind: str | None = None, inputs: Iterable[Path] = ()) -> Iterator[Path]:
    """Yield a scratch folder that becomes `path` if the block ends well. The block ends by writing a manifest.

    See `check_output_folder` for `kind` and `inputs`. Without `kind`, the new manifest's is compared at the end.
    """
    inputs, target = list(inputs), path.resolve()
    check_output_folder(path, kind, inputs)
    with _scratch_folder(path) as scratch:
        (new := scratch / "new").mkdir()
        yield new
        manifests.record_command(new, _claims[target].command)
        made = read_inventory(new)
        check_output_folder(path, made.kind, inputs)  # again: checkpoints may have been saved there meanwhile
        if not target.exists():
            new.rename(target)
            return
        earlier = read_inventory(target)
        # The first release recorded no command, so its caches are told from its corpora by their subfolder of arrays.
        had_subfolders, has_subfolders = (any("/" in name for name in one.files) for one in (earlier, made))
        if earlier.kind and made.command and not earlier.command and had_subfolders != has_subfolders:
            raise UserError(f"{path} holds the output of another command, which would be lost. {_NEW_FOLDER}")
        _refill(target, earlier, new, made)


def check_output_folder(path: Path, kind: str | None = None, inputs: Iterable[Path] = ()) -> None:
    """Refuse now, before any long work, a folder that `atomic_folder` would refuse.

    `kind` is the format that the new manifest will state, and `inputs` are files that the command line does not name.
    """
    if path.exists() and not path.is_dir():
        raise UserError(f"{path} is a file. {_NEW_FOLDER}")
    if not path.exists() or not (names := _replaced_names(path)):
        return
    earlier, claimed = read_inventory(path), _claims.get(path.resolve())
    if foreign := sorted(names - earlier.files) or sorted(set(files_within(path, names)) - earlier.files):
        raise UserError(f"{path} holds {foreign[0]}, which would be lost. {_NEW_FOLDER}")
    _check_holds_no_input(path, inputs)
    if claimed and claimed.command and earlier.command not in (None, claimed.command):
        raise UserError(f"{path} holds the output of `{earlier.command}`, which would be lost. {_NEW_FOLDER}")
    if kind and earlier.kind != kind:
        raise UserError(f"{path} holds an output of another kind ({earlier.kind}), which would be lost. {_NEW_FOLDER}")


@contextmanager
def sole_writer(folder: Path) -> Iterator[None]:
    """Make and claim `folder`, for an output that grows in place."""
    if folder.is_file():
        raise UserError(f"{folder} is a file. {_NEW_FOLDER}")
    with claim(folder):
        folder.mkdir(exist_ok=True)
        yield


@contextmanager
def _scratch_folder(output: Path) -> Iterator[Path]:
    with ExitStack() as stack:
        stack.enter_context(naming_a_full_disk(output))
        work = None if _is_stream(output) else stack.enter_context(claim(output)).work
        yield Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="new-", dir=work)))


def _is_stream(path: Path) -> bool:
    """Whether `path` is a pipe or a device, such as /dev/null, which is written to and never replaced."""
    return path.exists() and not (path.is_file() or path.is_dir())


def _would_be_lost(old: Path, new: Path) -> bool:
    """Whether the file `old` holds anything but what `new` does, or what this run wrote there a moment ago."""
    status = old.stat()
    return status.st_size > 0 and status.st_mtime_ns != _claims[old].written_at and not filecmp.cmp(old, new, False)


def _check_writable(path: Path) -> None:
    nearest = next(place for place in (path.resolve(), *path.resolve().parents) if place.exists())
    folder = nearest.parent if path.is_file() else nearest
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise UserError(f"{path} cannot be written, as {folder} is not a folder that you may write in.")


def _check_holds_no_input(output: Path, inputs: Iterable[Path]) -> None:
    target = output.resolve()
    for path in map(Path.resolve, inputs if target.exists() else ()):
        if path.is_relative_to(target) and path.exists():
            fault = "is an input too" if path == target else f"holds the input {path}"
            what = "folder" if target.is_dir() else "file"
            raise UserError(f"{output} {fault}, and would be lost. Name a new {what} for the output.")


def _replaced_names(folder: Path) -> set[str]:
    """List what a new output would take the place of: all but our hidden folders and a volume's `lost+found`."""
    return {entry.name for entry in folder.iterdir() if not entry.name.startswith(_HIDDEN)} - {"lost+found"}


def _refill(folder: Path, earlier: Inventory, new: Path, made: Inventory) -> None:
    """Exchange the entries of `folder` for those of `new`. Meanwhile its manifest says "unfinished".

    The folder itself stays, since it may be a mount point, or the one that the user's shell is in.
    """
    (previous := new.with_name("previous")).mkdir()
    manifests.write_unfinished(previous, earlier, made)
    (previous / MANIFEST).replace(folder / MANIFEST)
    for name in _replaced_names(folder) - {MANIFEST}:
        (folder / name).rename(previous / name)
    for entry in sorted(new.iterdir(), key=lambda entry: entry.name == MANIFEST):
        entry.replace(folder / entry.name)
