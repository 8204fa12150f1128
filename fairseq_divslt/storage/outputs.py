"""Writing outputs so that a half-written one is never seen."""

import glob
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from fairseq_divslt.compat.full_disk import naming_a_full_disk
from fairseq_divslt.errors import UserError
from fairseq_divslt.storage.manifests import own_files


@contextmanager
def atomic_file(path: Path) -> Iterator[Path]:
    """Yield a scratch path, of the same name, that becomes `path` if the block ends well."""
    with _scratch(path) as scratch:
        yield scratch / path.name
        (scratch / path.name).replace(path)


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """Yield a scratch folder that becomes `path` if the block ends well."""
    check_output_folder(path)
    path = path.resolve()
    with _scratch(path) as scratch:
        (scratch / "new").mkdir()
        yield scratch / "new"
        if path.exists():
            check_output_folder(path)  # checkpoints may have been saved there meanwhile
            path.rename(scratch / "previous")
        (scratch / "new").rename(path)


@contextmanager
def _scratch(path: Path) -> Iterator[Path]:
    """A hidden folder beside `path`. Those of killed runs, which may be as large as the output, are removed.

    Each is moved away first, so that a run which is still alive fails, and cannot finish with a part of its files.
    """
    prefix = f".{path.name}.partial-"
    others = list(path.parent.glob(f"{glob.escape(prefix)}*"))
    scratch = path.with_name(f"{prefix}{os.urandom(4).hex()}")
    try:
        with naming_a_full_disk(path):
            scratch.mkdir(parents=True)
            for other in others:
                with suppress(FileNotFoundError, PermissionError):
                    shutil.rmtree(other.rename(scratch / other.name), ignore_errors=True)
            yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


@contextmanager
def sole_writer(folder: Path) -> Iterator[None]:
    """Keep a second process from writing to `folder` meanwhile. The lock ends with the process, however that ends."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".lock").acquire(timeout=0)
    except Timeout:
        raise UserError(f"another run is writing to {folder}. Wait for it, or name a new folder.") from None
    with lock:
        yield


def check_output_folder(path: Path) -> None:
    """An earlier output of ours may be replaced. A folder that holds anything else, such as checkpoints, may not."""
    if not path.exists():
        return
    if not path.is_dir():
        raise UserError(f"{path} is a file. Name a new folder for the output.")
    if foreign := sorted({entry.name for entry in path.iterdir()} - own_files(path)):
        raise UserError(f"{path} holds {foreign[0]}, which would be lost. Name a new folder for the output.")
