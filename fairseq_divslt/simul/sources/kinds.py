"""Finds the kind of source that a model reads."""

from fairseq_divslt.backends.base import Backend
from fairseq_divslt.errors import UserError
from fairseq_divslt.simul.sources import signing, speech, words  # noqa: F401  # importing a kind of source declares it
from fairseq_divslt.simul.sources.base import SourceKind


def source_kind(backend: Backend) -> SourceKind:
    """Return what knows how the input of `backend` arrives."""
    if backend.input not in SourceKind.by_input:
        raise UserError(f"{backend.options.checkpoint} reads {backend.input}, which no SourceKind has in its inputs.")
    return SourceKind.by_input[backend.input](backend)
