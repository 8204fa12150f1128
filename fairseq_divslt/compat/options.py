"""Declares command-line options in fairseq's dataclasses."""

from dataclasses import field
from typing import Any


def option(default: Any, help: str) -> Any:
    return field(default=default, metadata={"help": help})
