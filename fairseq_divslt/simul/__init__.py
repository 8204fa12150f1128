"""Simultaneous translation. docs/simultaneous.md describes the agent and live use, and docs/extending.md the rest."""

import importlib
from typing import Any

from fairseq_divslt.backends.base import Unit
from fairseq_divslt.backends.options import option
from fairseq_divslt.simul.policies.parts import CommitRule, Draft, Segmenter

__all__ = ["ChunkAgent", "CommitRule", "Draft", "LiveTranslator", "Segmenter", "Unit", "option"]
_NEED_TORCH = {"ChunkAgent": "agent", "LiveTranslator": "live", "SimulstreamProcessor": "simulstream_processor"}


def __getattr__(name: str) -> Any:
    """Import a name that needs torch only when it is asked for, so that `divslt --help` starts at once."""
    if name in _NEED_TORCH:
        return getattr(importlib.import_module(f"{__name__}.{_NEED_TORCH[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
