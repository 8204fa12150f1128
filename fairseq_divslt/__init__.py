"""Diverse sign language translation and chunk-based simultaneous translation for fairseq."""

import importlib
import sys

from fairseq_divslt.compat.command_errors import shorten_errors_of_a_command as _shorten_errors_of_a_command

__all__ = ["register"]


def register() -> None:
    """Make our tasks, models, criterions and optimiser known to fairseq. Calling it again does nothing."""
    for name in ("compat.fairseq_patches", "tasks", "models", "criterions", "optim"):
        importlib.import_module(f"{__name__}.{name}")


_shorten_errors_of_a_command()

# `--user-dir` imports us after fairseq. Most `divslt` commands need neither fairseq nor torch, which take
# seconds to import.
if "fairseq" in sys.modules:
    register()
