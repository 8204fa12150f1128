"""Chunks of a fixed size, and the full sentence."""

from dataclasses import dataclass

from fairseq_divslt.backends.declarations import option
from fairseq_divslt.errors import UserError
from fairseq_divslt.simul.parts import Resources, Segmenter
from fairseq_divslt.simul.registry import declare_policy
from fairseq_divslt.simul.sources.units import Unit


@dataclass
class FixedSize(Segmenter):
    """Cuts after every `chunk_size` words or subwords. A cut that falls inside a word moves to that word's end."""

    chunk_size: int | None = option(None, "the size of a fixed chunk", metavar="F", least=1, latency=True)
    chunk_unit: str = option("words", "what --chunk-size counts", choices=("words", "subwords"))

    def _prepare(self, resources: Resources) -> None:
        if self.chunk_size is None:
            raise UserError("this --segmenter needs --chunk-size.")
        count_tokens = resources.count_tokens if self.chunk_unit == "subwords" else lambda word: 1
        if count_tokens is None:
            raise UserError("--chunk-unit subwords needs --mt-data, a folder made by `divslt simul prepare`.")
        self._size, self._size_of = self.chunk_size, count_tokens

    def reset(self) -> None:
        self._read = self._finished = self._filled = 0

    def read(self, unit: Unit) -> int:
        self._read += 1
        cuts, self._filled = divmod(self._filled + self._size_of(unit.text), self._size)
        if cuts:
            self._finished = self._read
        return self._finished


class EveryUnit(Segmenter):
    """Cuts after every unit."""

    def reset(self) -> None:
        self._read = 0

    def read(self, unit: Unit) -> int:
        self._read += 1
        return self._read


declare_policy("fixed", FixedSize, implied_by=["chunk_size"])
declare_policy("none", Segmenter)
