"""Turns the units of a sentence so far into the prefix that a back end translates."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, cast

from fairseq_divslt.backends.base import Backend, TextPrefix
from fairseq_divslt.backends.sign_prefixes import FramePrefix, SentenceEncoder
from fairseq_divslt.simul.sources.clips import FrameUnit
from fairseq_divslt.simul.sources.units import Unit, text_prefix

if TYPE_CHECKING:
    from fairseq_divslt.backends.sign_backend import SignBackend


class Prefixes:
    """Makes the prefixes of one sentence of words or glosses."""

    def of(self, units: Sequence[Unit]) -> TextPrefix:
        """Return the prefix that holds the sentence's first `units`."""
        return text_prefix(units)

    def with_signs(self, units: Sequence[Unit]) -> Unit:
        """Return the last of the sentence's `units` so far, with the signs that it completes as its text."""
        return units[-1]


class FramePrefixes(Prefixes):
    """Makes the prefixes of one sentence of frames, and holds its encoder's state."""

    def __init__(self, backend: "SignBackend") -> None:
        self._backend, self._encoder = backend, SentenceEncoder(backend.checkpoint)
        self._signs = 0

    def of(self, units: Sequence[Unit]) -> FramePrefix:
        """Return the prefix that holds the sentence's first `units`."""
        return FramePrefix("", (), tuple(cast(FrameUnit, unit).frame for unit in units), self._encoder)

    def with_signs(self, units: Sequence[Unit]) -> Unit:
        """Recognise once for each state of the encoder. A sign is never taken back, though later frames may deny it."""
        if len(units) % self._backend.checkpoint.model.encoder.frames_per_step:
            return units[-1]
        new = self._backend.recognise(self.of(units))[self._signs :]
        self._signs += len(new)
        return replace(units[-1], text=" ".join(new))


def prefixes_for(backend: Backend) -> Prefixes:
    """Return what makes the prefixes of a new sentence for `backend`."""
    return FramePrefixes(cast("SignBackend", backend)) if backend.reads_frames else Prefixes()
