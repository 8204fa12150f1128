"""Recognises a full disk behind the errors that other libraries raise for it."""

import errno
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fairseq_divslt.errors import UserError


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
