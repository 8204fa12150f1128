"""Simultaneous translation."""

import importlib
from typing import Any

__all__ = ["ChunkAgent", "LiveTranslator"]
_MODULES = {"ChunkAgent": "agent", "LiveTranslator": "live"}


def __getattr__(name: str) -> Any:
    """These bring in torch, which the segmenters do not need."""
    if name in _MODULES:
        return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
