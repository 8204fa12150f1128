"""Diverse sign language translation and chunk-based simultaneous translation for fairseq."""

import importlib
import sys

__all__ = ["register"]


def register() -> None:
    """Make our tasks, models and criterions known to fairseq. Calling it again does nothing."""
    for name in ("compat.fairseq_patches", "tasks", "models", "criterions"):
        importlib.import_module(f"{__name__}.{name}")


# `--user-dir` imports us after fairseq. Most `divslt` commands need neither fairseq nor torch, which take
# seconds to import.
if "fairseq" in sys.modules:
    register()
