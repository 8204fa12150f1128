"""What the running `divslt` command is called and what it reads, so that its outputs never replace its inputs."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class Command:
    """One run of a command."""

    name: str  # such as "divslt cache frames"
    arguments: list[Path]  # every path on its command line, the outputs among them
    folders_read: list[Path] = field(default_factory=list)  # the prepared folders that it has opened
    claims: ExitStack = field(default_factory=ExitStack)  # locks on its outputs, which end when it does


_current: ContextVar[Command | None] = ContextVar("command", default=None)


def current_command() -> Command | None:
    """Return the command that is running, or None where a program calls the library."""
    return _current.get()


@contextmanager
def running_command(name: str, arguments: Iterable[Path]) -> Iterator[None]:
    """Run the block as the command `name`, which was given the paths in `arguments`."""
    command = Command(name, list(arguments))
    token = _current.set(command)
    try:
        with command.claims:
            yield
    finally:
        _current.reset(token)
