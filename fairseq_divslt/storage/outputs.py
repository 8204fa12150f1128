"""Writes outputs so that a half-written one is never seen, and so that nothing else is lost.

One rule holds for every command: it never destroys an input, a file that we did not write, or an output of another
kind. A folder that holds such a file is refused. A single file that cannot be told from ours is kept as a backup.
"""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from fairseq_divslt.errors import UserError
from fairseq_divslt.storage.backups import set_aside
from fairseq_divslt.storage.current_command import current_command
from fairseq_divslt.storage.manifests import MANIFEST, Inventory, files_within, read_inventory, write_unfinished
from fairseq_divslt.storage.scratch import INNER_PREFIX, locked, scratch_folder, stays_in_place

_NEW_FOLDER = "Name a new folder for the output."
_WAITING_PREFIX = ".divslt-waiting-"  # of a `waiting_folder` that lies inside the output folder


@contextmanager
def atomic_file(path: Path, inputs: Iterable[Path] = ()) -> Iterator[Path]:
    """Yield a scratch path, of the same name, that becomes `path` if the block ends well."""
    with atomic_files([path], inputs) as (scratch,):
        yield scratch


@contextmanager
def atomic_files(paths: Sequence[Path], inputs: Iterable[Path] = ()) -> Iterator[list[Path]]:
    """Do as `atomic_file` does for files that belong together. A kill never leaves an old one beside a new one."""
    inputs = list(inputs)
    with ExitStack() as stack:
        written = []
        for path in paths:
            check_output_file(path, inputs)
            if _is_stream(path):
                scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            else:
                scratch = stack.enter_context(scratch_folder(path.resolve()))
            written.append(scratch / path.name)
        yield written
        files = [(path.resolve(), new) for path, new in zip(paths, written, strict=True) if not _is_stream(path)]
        for path, new in files:
            set_aside(path, new)
        for path, _ in files[1:]:
            path.unlink(missing_ok=True)
        for path, new in zip(paths, written, strict=True):
            if _is_stream(path):
                with new.open("rb") as content, path.open("wb") as stream:
                    shutil.copyfileobj(content, stream)
            else:
                new.replace(path.resolve())


def check_output_file(path: Path, inputs: Iterable[Path] = ()) -> None:
    """Refuse to write the file `path` if it is a folder, one of `inputs`, or another argument of the command.

    A place that cannot be written is refused too, so that a command which asks first loses no long work.
    """
    if path.is_dir():
        raise UserError(f"{path} is a folder. Name a file for the output.")
    if path.is_file() and _input_within(path, inputs):
        raise UserError(f"{path} is an input too. Name a new file for the output.")
    if not _is_stream(path):
        nearest = next(parent for parent in path.resolve().parents if parent.exists())
        if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
            raise UserError(f"{path} cannot be written, as {nearest} is not a folder that you may write in.")


@contextmanager
def atomic_folder(path: Path, kind: str | None = None, inputs: Iterable[Path] = ()) -> Iterator[Path]:
    """Yield a scratch folder that becomes `path` if the block ends well. The block ends by writing a manifest.

    See `check_output_folder` for `kind` and `inputs`. Without `kind`, the new manifest's is compared at the end.
    """
    inputs, target = list(inputs), path.resolve()
    _check_replaceable(path, kind, inputs)
    with scratch_folder(target) as scratch:
        new, previous = scratch / "new", scratch / "previous"
        new.mkdir()
        yield new
        inventory = read_inventory(new)
        _check_replaceable(path, inventory.kind, inputs)  # again: checkpoints may have been saved there meanwhile
        _check_no_cache_is_lost(path, inventory)
        if scratch.is_relative_to(target):
            _refill(target, new, previous)
            return
        if target.exists():
            target.rename(previous)
        new.rename(target)


def check_output_folder(path: Path, kind: str | None = None, inputs: Iterable[Path] = ()) -> None:
    """Refuse now, before any long work, a folder that `atomic_folder` would refuse, and keep other runs out of it.

    Only an earlier output of the same command may be replaced. `kind` is the format that the new manifest will state.
    `inputs` are files that the command reads, beyond its own arguments and the prepared folders that it has opened.
    """
    _check_replaceable(path, kind, inputs)
    if command := current_command():
        command.claims.enter_context(scratch_folder(path.resolve()))


@contextmanager
def sole_writer(folder: Path) -> Iterator[None]:
    """Keep a second process from writing to `folder` meanwhile, for an output that grows in place."""
    if folder.is_file():
        raise UserError(f"{folder} is a file. {_NEW_FOLDER}")
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder / ".lock", folder):
        yield


def waiting_folder(output: Path, name: str) -> Path:
    """Name a hidden folder in which finished parts of the folder `output` outlast a killed run.

    It lies beside `output`, or inside one that `stays_in_place`, whose parent may be read-only or on another disk.
    """
    target = output.resolve()
    return target / f"{_WAITING_PREFIX}{name}" if stays_in_place(target) else target.with_name(f".{target.name}.{name}")


def _is_stream(path: Path) -> bool:
    """Whether `path` is a pipe or a device, such as /dev/null, which is written to and never replaced."""
    return path.exists() and not path.is_file()


def _input_within(output: Path, inputs: Iterable[Path]) -> Path | None:
    """Find an input that is `output`, or lies inside it."""
    target = output.resolve()
    candidates = [path.resolve() for path in inputs]
    if command := current_command():
        arguments = [path.resolve() for path in command.arguments]
        if target in arguments:
            arguments.remove(target)  # one mention of it is the output itself
        candidates += arguments + command.folders_read
    return next((path for path in candidates if path.is_relative_to(target) and path.exists()), None)


def _check_replaceable(path: Path, kind: str | None, inputs: Iterable[Path]) -> None:
    if not path.exists():
        return
    if not path.is_dir():
        raise UserError(f"{path} is a file. {_NEW_FOLDER}")
    names = _replaced_names(path)
    if not names:
        return
    earlier, command = read_inventory(path), current_command()
    if foreign := sorted(names - earlier.files) or sorted(set(files_within(path, names)) - earlier.files):
        raise UserError(f"{path} holds {foreign[0]}, which would be lost. {_NEW_FOLDER}")
    if found := _input_within(path, inputs):
        fault = "is an input too" if found == path.resolve() else f"holds the input {found}"
        raise UserError(f"{path} {fault}, and would be lost. {_NEW_FOLDER}")
    if command and earlier.command not in (None, command.name):
        raise UserError(f"{path} holds the output of `{earlier.command}`, which would be lost. {_NEW_FOLDER}")
    if kind and earlier.kind != kind:
        raise UserError(f"{path} holds an output of another kind ({earlier.kind}), which would be lost. {_NEW_FOLDER}")


def _check_no_cache_is_lost(path: Path, new: Inventory) -> None:
    """Refuse to replace a first-release cache with a corpus, or such a corpus with a cache.

    That release recorded no command in its manifests, so a cache is told from a corpus by its subfolder of arrays.
    """
    earlier = read_inventory(path)
    if not earlier.command and new.command and earlier.has_subfolders != new.has_subfolders and earlier.kind:
        raise UserError(f"{path} holds the output of another command, which would be lost. {_NEW_FOLDER}")


def _replaced_names(folder: Path) -> set[str]:
    """List what a new output would take the place of: all but our hidden folders and a volume's `lost+found`."""
    names = {entry.name for entry in folder.iterdir() if not entry.name.startswith((INNER_PREFIX, _WAITING_PREFIX))}
    return names - {"lost+found"} if "lost+found" in names and stays_in_place(folder.resolve()) else names


def _refill(folder: Path, new: Path, previous: Path) -> None:
    """Move the entries of `folder` to `previous`, and those of `new` in. Meanwhile its manifest says "unfinished"."""
    previous.mkdir()
    write_unfinished(previous, read_inventory(folder), read_inventory(new))
    (previous / MANIFEST).replace(folder / MANIFEST)
    for name in _replaced_names(folder) - {MANIFEST}:
        (folder / name).rename(previous / name)
    for entry in sorted(new.iterdir(), key=lambda entry: entry.name == MANIFEST):
        entry.replace(folder / entry.name)
