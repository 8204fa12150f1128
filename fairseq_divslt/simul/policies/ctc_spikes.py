"""Cuts at the spikes with which a sign model's CTC layer marks the signs that it recognises."""

from dataclasses import dataclass

from fairseq_divslt.backends.declarations import option
from fairseq_divslt.errors import UserError
from fairseq_divslt.simul.parts import Resources, Segmenter
from fairseq_divslt.simul.registry import declare_policy
from fairseq_divslt.simul.sources.units import Unit


@dataclass
class AtSpikes(Segmenter):
    """Cuts once `spikes` more signs are recognised. In a source of glosses, each is a sign that has been recognised."""

    needs_signs = True
    spikes: int = option(1, "ctc-spikes: the recognised signs in a chunk", metavar="N", least=1, latency=True)

    def _prepare(self, resources: Resources) -> None:
        if resources.backend and resources.backend.input == "text":
            raise UserError("ctc-spikes is for sign models. For text, count words with --chunk-size.")

    def reset(self) -> None:
        self._read = self._finished = self._signs = 0

    def read(self, unit: Unit) -> int:
        self._read, self._signs = self._read + 1, self._signs + len(unit.text.split())
        if self._signs >= self.spikes:
            self._finished, self._signs = self._read, 0
        return self._finished


declare_policy(
    "ctc-spikes",
    AtSpikes,
    implied_by=["spikes"],
    summary="Translates whenever signs have been recognised, and writes all of it.",
    suggested={"spikes": 2},
)
