"""Replaces a single file, keeping a backup unless the file is known to be the same command's earlier output.

A file that we write gets a stamp: an extended attribute with the command's name and the checksum of the content.
A user's file has no stamp, and one that was edited no longer matches it. Where the file system keeps no such
attributes, every file whose content would change is backed up.
"""

import filecmp
import logging
import os
from contextlib import suppress
from itertools import count
from pathlib import Path

from fairseq_divslt.storage.current_command import current_command
from fairseq_divslt.storage.files import file_checksum

logger = logging.getLogger(__name__)

_ATTRIBUTE = "user.divslt"


def set_aside(path: Path, new: Path) -> None:
    """Make room at `path` for the file `new`, renaming what is there to `NAME.backup` if it would be lost."""
    with suppress(OSError, AttributeError):  # only Linux has setxattr
        os.setxattr(new, _ATTRIBUTE, _stamp(new))
    if not path.exists() or not path.stat().st_size or filecmp.cmp(path, new, shallow=False) or _is_stamped(path):
        return
    keep_as_backup(path)


def keep_as_backup(path: Path) -> None:
    """Rename a file or folder to the first free name of `NAME.backup`, `NAME.backup-2` and so on, and say so."""
    names = (path.with_name(f"{path.name}.backup{f'-{number}' if number > 1 else ''}") for number in count(1))
    backup = path.rename(next(name for name in names if not os.path.lexists(name)))
    logger.warning("%s was there already, and this command may not have written it. It is kept as %s", path, backup)


def _stamp(path: Path) -> bytes:
    command = current_command()
    return f"{command.name if command else ''}:{file_checksum(path)}".encode()


def _is_stamped(path: Path) -> bool:
    try:
        return os.getxattr(path, _ATTRIBUTE) == _stamp(path)
    except (OSError, AttributeError):
        return False
