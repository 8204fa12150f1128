"""What the driver does further for a model of speech: it gathers slices of sound, and lets no loop through."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fairseq_divslt.backends.base import Continuation, OpenSource, Request, Tokens, Unit
from fairseq_divslt.backends.batching import Search
from fairseq_divslt.backends.driver import Driver
from fairseq_divslt.decoding.search import is_looping
from fairseq_divslt.media.audio import SLICE_MS, Voiced

_BEAT = 2  # slices that wait-k counts as one word, as in the fixed pre-decision of Ma et al. (2020)
_SHORTEST_PREFIX = 800  # milliseconds; of less sound, a model can only guess at the language and the first word
_TOKEN_MS = 250  # of sound that counts as one source token in the limit on a translation's length
_PHRASE = 6  # tokens that count as a repetition when they come again


@dataclass(frozen=True)
class Heard:
    """A sentence's `slices` so far. Its length is the number of `states` that the encoder is to make of them."""

    slices: tuple[bytes, ...]
    states: int
    voiced: tuple[int, ...] = ()  # the places of the slices that are known to hold a voice

    def __len__(self) -> int:
        return self.states

    @property
    def samples(self) -> np.ndarray:
        """All the sound."""
        return np.frombuffer(bytearray().join(self.slices), np.float32)


class SoundDriver(Driver):
    """Drives a model whose source is `Heard`. A subclass says how many milliseconds one of its states stands for."""

    input, is_continuous, unit_text, has_attention = "speech", True, "beats", True
    usual_chunk_ms = 960
    sentence_limit = 0  # a whole sentence's limit is raised when it needs that, so a loop ends sooner
    state_ms: int

    def open_source(self) -> OpenSource:
        return _SpokenSentence(self)

    def states_for(self, slices: Sequence[bytes]) -> int:
        """Return how many states the encoder is to make of `slices`."""
        return len(slices) * SLICE_MS // self.state_ms

    def source_units(self, source: Heard) -> Sequence[int | None]:
        """States beyond the sound count as the newest slice, so AlignAtt holds back a token that attends to them."""
        return [min(state * self.state_ms // SLICE_MS, len(source.slices) - 1) for state in range(len(source))]

    def _input(self, request: Request) -> tuple[Heard, int]:
        return request.source, len(request.source.slices) * SLICE_MS // _TOKEN_MS

    def _plan(self, request: Request) -> Search:
        is_early = not request.final and len(request.source.slices) * SLICE_MS < _SHORTEST_PREFIX
        return replace(super()._plan(request), limit=0, last_limit=0) if is_early else super()._plan(request)

    def _spell_out(self, search: Search, found: Continuation, beam: int) -> Continuation:
        """Cut a loop off after its first round. Unfinished sound may stop in the middle of its last word."""
        request, tokens, fixed = search.request, found.tokens, len(search.request.committed)
        if repeats := repeated_phrases(tokens, fixed):
            end = next((n for n in range(fixed + 1, len(tokens) + 1) if is_looping(tokens[:n])), 0)
            if end or (found.is_cut and len(tokens) in repeats):
                end = end or len(tokens)
                while end - 1 in repeats:
                    end -= 1
                tokens = self.whole_words(tokens, end - _PHRASE, fixed)
                found = Continuation(tokens, found.peaks[: len(tokens) - fixed])
        return replace(super()._spell_out(search, found, beam), open_ended=not request.final)


def repeated_phrases(tokens: Tokens, fixed: int) -> set[int]:
    """Return the places after the first `fixed` of the `tokens` at which a phrase ends that has come before."""
    first_ends: dict[Tokens, int] = {}
    ends = range(_PHRASE, len(tokens) + 1)
    return {end for end in ends if first_ends.setdefault(tokens[end - _PHRASE : end], end) < end and end > fixed}


class _SpokenSentence(OpenSource):
    def __init__(self, backend: SoundDriver) -> None:
        self._backend = backend

    def prefix(self, units: Sequence[Unit], final: bool) -> Heard:
        slices = tuple(unit.value for unit in units)
        voiced = tuple(place for place, one in enumerate(slices) if isinstance(one, Voiced))
        return Heard(slices, self._backend.states_for(slices), voiced)

    def recognise(self, units: Sequence[Unit]) -> str:
        return "" if len(units) % _BEAT else "·"
