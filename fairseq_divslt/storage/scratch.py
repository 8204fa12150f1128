"""Scratch folders: hidden, locked folders in which an output is written before it takes its name."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from fairseq_divslt.compat.full_disk import naming_a_full_disk
from fairseq_divslt.errors import UserError

INNER_PREFIX = ".divslt-partial-"  # of a scratch folder that lies inside the output folder

_in_use: set[Path] = set()  # this process's scratch folders


@contextmanager
def scratch_folder(output: Path) -> Iterator[Path]:
    """Yield an empty folder from which files can be renamed to `output`, an absolute path.

    The folder lies beside `output`, or inside one that `stays_in_place`. Its lock tells a second run of this one.
    Scratch folders that killed runs have left, which may be as large as the output, are removed.
    """
    outer_prefix, mark = f".{output.name}.partial-", os.urandom(4).hex()
    scratch = output / f"{INNER_PREFIX}{mark}" if stays_in_place(output) else output.parent / f"{outer_prefix}{mark}"
    _in_use.add(scratch)
    try:
        with naming_a_full_disk(output):
            (scratch / "files").mkdir(parents=True)
            with locked(scratch / "lock", output):
                for other in {*_entries(output.parent, outer_prefix), *_entries(output, INNER_PREFIX)} - _in_use:
                    with suppress(FileNotFoundError, PermissionError), locked(other / "lock", output):
                        shutil.rmtree(other, ignore_errors=True)
                yield scratch / "files"
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
        _in_use.remove(scratch)


@contextmanager
def locked(lock_file: Path, output: Path) -> Iterator[None]:
    """Hold `lock_file`, or say that another run is writing `output`. The lock ends with the process, even if killed."""
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(lock_file).acquire(timeout=0))
        except Timeout:
            raise UserError(f"another run is writing to {output}. Wait for it, or name another output.") from None
        except NotImplementedError:  # some clusters' file systems have no locks
            pass
        yield


def stays_in_place(path: Path) -> bool:
    """Whether `path` is a folder that must be filled where it is, because it cannot be swapped for another.

    That is so for a mount point, for the folder that the user's shell is in, and inside a read-only folder.
    """
    if not path.is_dir():
        return False
    return Path.cwd().is_relative_to(path) or not os.access(path.parent, os.W_OK) or _is_mount_point(path)


def _is_mount_point(folder: Path) -> bool:
    """Whether a volume is mounted at this folder.

    `ismount` misses a volume bound from the same disk. Linux refuses to rename across it, even an absent file.
    """
    absent = os.urandom(8).hex()
    try:
        (folder / absent).rename(folder.parent / absent)
    except OSError as error:
        if error.errno == errno.EXDEV:
            return True
    return os.path.ismount(folder)


def _entries(folder: Path, prefix: str) -> list[Path]:
    try:
        return [entry for entry in folder.iterdir() if entry.name.startswith(prefix)]
    except OSError:  # it is absent, a file, or not ours to list
        return []
