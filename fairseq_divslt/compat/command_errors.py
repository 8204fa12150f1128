"""Ends a command with a short message, and no traceback, where the cause is not a fault in the code.

fairseq's commands and `simuleval` show a traceback for everything. A program that merely imports this package keeps
its tracebacks, and its exception hook.
"""

import atexit
import functools
import logging
import os
import re
import sys
import traceback
from collections.abc import Callable, Iterable
from pathlib import Path
from types import FrameType, TracebackType

from fairseq_divslt.errors import UserError

_ENTRY_POINTS = {("fairseq_cli", "cli_main"), ("simuleval", "main")}  # a module's folder, and a function in it
# A traceback as text: its heading, its indented frames, and the exception's class and message.
_LAST_TRACEBACK = re.compile(r".*Traceback \(most recent call last\):\n(?: [^\n]*\n)+([\w.]+): (.*)", re.DOTALL)


def shorten_errors_of_a_command() -> None:
    """If one of fairseq's commands or `simuleval` is running, take over how it reports errors. Otherwise do nothing."""
    if _has_entry_point(traceback.walk_stack(sys._getframe())):
        _install_handlers()


def flush_output() -> None:
    """Flush standard output. If its reader has gone, discard the rest, of which Python would complain as it exits."""
    try:
        if sys.stdout and not sys.stdout.closed:
            sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError:
        pass  # the text stays in the buffer, so Python reports this as it exits


@functools.cache
def _install_handlers() -> None:
    sys.excepthook = functools.partial(_report, sys.excepthook)
    atexit.register(flush_output)
    report_logging_error = logging.Handler.handleError

    def ignore_a_closed_pipe(handler: logging.Handler, record: logging.LogRecord) -> None:
        if not isinstance(sys.exc_info()[1], BrokenPipeError):  # fairseq logs to standard output
            report_logging_error(handler, record)

    logging.Handler.handleError = ignore_a_closed_pipe  # type: ignore[method-assign, assignment]


def _has_entry_point(frames: Iterable[tuple[FrameType, int]]) -> bool:
    """Tell by the frames' files whether a command is running. `sys.argv` has other names under torchrun or `-m`."""
    callers = ((Path(frame.f_code.co_filename).parent.name, frame.f_code.co_name) for frame, _ in frames)
    return any(caller in _ENTRY_POINTS for caller in callers)


def _report(
    show_traceback: Callable[..., object], kind: type[BaseException], error: BaseException, frames: TracebackType | None
) -> None:
    message = _short_message(error) if _has_entry_point(traceback.walk_tb(frames)) else None
    if message is None:
        show_traceback(kind, error, frames)
    elif message:
        print(f"error: {message}", file=sys.stderr)


def _short_message(error: BaseException) -> str | None:
    """Return what to say of `error`: a message, "" for nothing at all, or None if it deserves its traceback."""
    kind, message = type(error), str(error)
    if relayed := _LAST_TRACEBACK.match(message):  # torch passes on the error of a worker process as text
        module, _, name = relayed[1].rpartition(".")
        kind, message = getattr(sys.modules.get(module or "builtins"), name, kind), relayed[2]
    if issubclass(kind, KeyboardInterrupt | BrokenPipeError):
        return ""
    return message.strip() if issubclass(kind, UserError | OSError) else None
