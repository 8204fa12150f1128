"""A stream that takes text as it is typed, and gives text back."""

import logging
from collections.abc import Iterator
from dataclasses import replace

from fairseq_divslt.backends.base import Backend
from fairseq_divslt.errors import UserError
from fairseq_divslt.simul.policy import Policy
from fairseq_divslt.simul.source_checks import LONGEST_SENTENCE, check_times, source_warnings
from fairseq_divslt.simul.sources.typed import TypedUnits
from fairseq_divslt.simul.sources.units import Unit
from fairseq_divslt.simul.stream import Step, Stream, written

logger = logging.getLogger(__name__)

_SAMPLE = 2 * LONGEST_SENTENCE + 1  # units at a source's start that are judged for warnings


class TypedStream:
    """Splits arriving text into units for a stream. What a file would be warned of is logged once.

    Only a caller that will say when the text arrives may set `timed`.
    """

    def __init__(self, backend: Backend, policy: Policy, timed: bool = False) -> None:
        if backend.reads_frames:
            raise UserError(f"{backend.options.checkpoint} reads {backend.input}, and not text.")
        check_times(policy, timed)
        self.stream = Stream(backend, policy)
        self._warned: set[str] = set()
        self.reset()

    def reset(self) -> None:
        """Drop what has been read, and start a new source."""
        unit, is_raw = self.stream.policy.read_unit, self.stream.backend.takes_raw_text
        unit = "word" if self.stream.backend.input == "gloss" else unit
        self._units = TypedUnits(unit == "char" if unit or not is_raw else None)
        self._sample: list[Unit] = []
        self.stream.reset()

    def read(self, text: str, complete: bool) -> Iterator[str]:
        """Take more `text`, which ends with a whole word if it is `complete`. Yield what each unit lets us write."""
        return map(written, self.steps(text, complete))

    def finish(self, text: str) -> Iterator[str]:
        """Take the source's last `text`, yield the rest of its translation, and start a new source."""
        yield from map(written, self.steps(text, complete=True, last=True))
        self.reset()

    def steps(self, text: str, complete: bool, last: bool = False, time: float | None = None) -> Iterator[list[Step]]:
        """Take more `text`, which arrives at `time` and may be the source's `last`. Yield each unit's steps."""
        units: list[Unit | None] = [replace(unit, time=time) for unit in self._units.add(text, complete)]
        units = units or [None] * last
        return (self._read(unit, last and number == len(units)) for number, unit in enumerate(units, 1))

    def _read(self, unit: Unit | None, last: bool) -> list[Step]:
        if len(self._sample) < _SAMPLE:
            self._sample += [unit] if unit else []
            if last or len(self._sample) == _SAMPLE:
                self._warn()
        return self.stream.read(unit, last)

    def _warn(self) -> None:
        for warning in source_warnings([self._sample], self.stream.backend, self.stream.policy):
            if warning not in self._warned:
                self._warned.add(warning)
                logger.warning("warning: %s", warning)
