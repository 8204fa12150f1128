"""Defines the exception for mistakes that a user can mend, and the helpers that raise it."""

import errno
import importlib
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

_PROBLEMS_SHOWN = 10


class UserError(Exception):
    """Reports bad input or a bad option. Its message names the file, the row and the cure.

    Commands print the message without a traceback.
    """


def raise_problems(problems: Sequence[str]) -> None:
    """Raise one error for all of `problems`, if there are any, so that they can be mended in one go."""
    if problems:
        more = [f"... and {len(problems) - _PROBLEMS_SHOWN} more"] if len(problems) > _PROBLEMS_SHOWN else []
        raise UserError("\n".join([*problems[:_PROBLEMS_SHOWN], *more]))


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
