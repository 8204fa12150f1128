"""Kills a command at a chosen one of its changes to the disk, which covers every state that a kill can leave."""

import os
import signal
import sys
from pathlib import Path

_CHANGES = ("os.mkdir", "os.rename", "os.remove", "os.rmdir")


def arm(moment):
    """SIGKILL comes just before that change, counted from 1, with half of the file that was being written.

    The changes are counted in the file `changes`, so a moment of 0 tells how many there are.
    """
    here, counter = Path.cwd(), os.open("changes", os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    count, writing = 0, None

    def hook(event, arguments):
        nonlocal count, writing
        opened = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if not (opened or event in _CHANGES) or isinstance(arguments[0], int):
            return
        path = Path(os.fsdecode(arguments[0])).absolute()
        if not path.is_relative_to(here) or (event == "os.mkdir" and path.exists()):
            return
        count += os.write(counter, b".")
        if count == moment:
            if writing:
                os.truncate(writing[0], (writing[1] + writing[0].stat().st_size) // 2)
            os.kill(os.getpid(), signal.SIGKILL)
        kept = opened and path.exists() and not arguments[2] & os.O_TRUNC
        writing = (path, path.stat().st_size if kept else 0) if opened and not path.is_dir() else None

    sys.addaudithook(hook)
