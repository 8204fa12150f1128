"""A stream that takes text as it is typed, and gives text back."""

import logging
from collections.abc import Iterator

from fairseq_divslt.backends.base import Backend
from fairseq_divslt.simul.policy import Policy
from fairseq_divslt.simul.source_checks import LONGEST_SENTENCE, check_times, source_warnings
from fairseq_divslt.simul.sources.typed import TypedUnits
from fairseq_divslt.simul.sources.units import Unit
from fairseq_divslt.simul.stream import Stream, written

logger = logging.getLogger(__name__)

_SAMPLE = 2 * LONGEST_SENTENCE + 1  # units at a source's start that are judged for warnings


class TypedStream:
    """Splits arriving text into units for a stream. What a file would be warned of is logged once."""

    def __init__(self, backend: Backend, policy: Policy) -> None:
        check_times(policy, timed=False)
        self.stream = Stream(backend, policy)
        self._warned: set[str] = set()
        self.reset()

    def reset(self) -> None:
        """Drop what has been read, and start a new source."""
        unit, is_raw = self.stream.policy.read_unit, self.stream.backend.takes_raw_text
        self._units = TypedUnits(unit == "char" if unit or not is_raw else None)
        self._sample: list[Unit] = []
        self.stream.reset()

    def read(self, text: str, complete: bool) -> Iterator[str]:
        """Take more `text`, which ends with a whole word if it is `complete`. Yield what each unit lets us write."""
        return (self._read(unit, last=False) for unit in self._units.add(text, complete))

    def finish(self, text: str) -> Iterator[str]:
        """Take the source's last `text`, yield the rest of its translation, and start a new source."""
        units = self._units.add(text, complete=True)
        yield from (self._read(unit, last=False) for unit in units[:-1])
        yield self._read(units[-1] if units else None, last=True)
        self.reset()

    def _read(self, unit: Unit | None, last: bool) -> str:
        if len(self._sample) < _SAMPLE:
            self._sample += [unit] if unit else []
            if last or len(self._sample) == _SAMPLE:
                self._warn()
        return written(self.stream.read(unit, last))

    def _warn(self) -> None:
        for warning in source_warnings([self._sample], self.stream.backend, self.stream.policy):
            if warning not in self._warned:
                self._warned.add(warning)
                logger.warning("warning: %s", warning)
