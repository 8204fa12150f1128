"""Declares command-line options in fairseq's dataclasses."""

from dataclasses import field
from typing import Any


def option(default: Any, help: str) -> Any:
    """Make a dataclass field, which fairseq turns into a flag with this `default` and `help` text."""
    return field(default=default, metadata={"help": help})
