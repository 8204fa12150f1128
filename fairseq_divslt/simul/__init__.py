"""Chunk-based simultaneous translation."""

from typing import Any

__all__ = ["ChunkAgent"]


def __getattr__(name: str) -> Any:
    """The agent brings in SimulEval and torch, which the segmenters do not need."""
    if name == "ChunkAgent":
        from fairseq_divslt.simul.agent import ChunkAgent

        return ChunkAgent
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
