"""The segmenters that count: units, time or recognised signs."""

from dataclasses import dataclass

from fairseq_divslt.backends.base import Unit
from fairseq_divslt.backends.declarations import option
from fairseq_divslt.errors import UserError
from fairseq_divslt.simul.policies.parts import Resources, Segmenter


@dataclass
class FixedSize(Segmenter):
    """Cuts after every `chunk_size` words, subwords or frames, or every `chunk_ms` of a timed source.

    A cut that falls inside a word moves to that word's end.
    """

    chunk_size: int | None = option(None, "the size of a fixed chunk", metavar="F", least=1, latency=True)
    chunk_unit: str = option("words", "what --chunk-size counts", choices=("words", "subwords"))
    chunk_ms: int | None = option(None, "or its length in a timed source", metavar="MS", least=1, latency=True)

    def set_up(self, resources: Resources) -> None:
        if (self.chunk_size is None) == (self.chunk_ms is None):
            raise UserError("this --segmenter needs --chunk-size or, for a timed source, --chunk-ms, but not both.")
        if self.chunk_unit == "subwords" and resources.model and resources.model.is_continuous:
            raise UserError(f"a source of {resources.model.input} has no subwords. Leave out --chunk-unit.")
        count_tokens = resources.count_tokens if self.chunk_unit == "subwords" else lambda word: 1
        if count_tokens is None:
            raise UserError("--chunk-unit subwords needs --mt-data, a folder made by `divslt simul prepare`.")
        self._size, self._size_of = self.chunk_size or self.chunk_ms or 1, count_tokens
        self.needs_times = self.chunk_ms is not None

    def reset(self) -> None:
        self._read = self._finished = 0
        self._position = 0.0  # in words, subwords or milliseconds

    def read(self, unit: Unit) -> int:
        before = (unit.start or 0) if self.chunk_ms and not self._read else self._position
        self._position = (unit.time or 0) if self.chunk_ms else before + self._size_of(unit.text)
        self._read += 1
        if self._position // self._size > before // self._size:
            self._finished = self._read
        return self._finished


class EveryWord(Segmenter):
    """Cuts after every word, or every sign that is recognised."""

    needs_signs = True
    spikes = 1  # the words or signs in a chunk

    def reset(self) -> None:
        self._read = self._finished = self._words = 0

    def read(self, unit: Unit) -> int:
        self._read, self._words = self._read + 1, self._words + len(unit.text.split())
        if self._words >= self.spikes:
            self._finished, self._words = self._read, 0
        return self._finished


@dataclass
class AtSpikes(EveryWord):
    """Cuts at the spikes with which a sign model's CTC layer marks its signs. In glosses, each is such a sign."""

    spikes: int = option(1, "ctc-spikes: the recognised signs in a chunk", metavar="N", least=1, latency=True)

    def set_up(self, resources: Resources) -> None:
        if resources.model and resources.model.unit_text not in ("signs", None):
            raise UserError("ctc-spikes is for sign models. For text, count words with --chunk-size.")
