"""Defines how the package speaks to a user: its logger, and the exception for mistakes that the user can mend."""

import errno
import importlib
import logging
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

logger = logging.getLogger("fairseq_divslt")  # every module reports through this one


class UserError(Exception):
    """Reports bad input or a bad option. Its message names the file, the row and the cure.

    Commands print the message without a traceback.
    """


def raise_problems(problems: Iterable[str], most: int = 10) -> None:
    """Raise one error that lists `problems`, up to the first `most`, so that they can be mended in one go."""
    if found := list(problems):
        more = [f"... and {len(found) - most} more"] if len(found) > most else []
        raise UserError("\n".join(found[:most] + more))


def first_few(names: Sequence[str], most: int = 10) -> str:
    """List the first `most` of `names` for a message, and count the rest."""
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise UserError(
            f'this needs {error.name}: run pip install ".[{extra}]" in your clone of fairseq-divslt'
        ) from None


@contextmanager
def naming_a_full_disk(path: Path) -> Iterator[None]:
    """Turn an error of the block into a UserError that names `path`, if its cause is a full disk.

    torch reports a full disk as an unexpected position in a zip file, and numpy as a count of the numbers written.
    """
    try:
        yield
    except (OSError, RuntimeError) as error:
        cause: BaseException | None = error
        while cause and getattr(cause, "errno", None) not in (errno.ENOSPC, errno.EDQUOT):
            cause = cause.__context__
        if cause or (path.parent.is_dir() and not shutil.disk_usage(path.parent).free):
            raise UserError(f"{path} cannot be saved: the disk is full. Free some space, and run this again.") from None
        raise
