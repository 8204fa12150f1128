"""The part of a text back end that no model changes: it sorts requests into batches, and searches them."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from fairseq_divslt.backends.base import Backend, Continuation, Request, TextPrefix, Tokens
from fairseq_divslt.decoding.beam_search import beam_search
from fairseq_divslt.decoding.constraints import FAIRSEQ_TOKENS, BeamSettings, SpecialTokens
from fairseq_divslt.decoding.decoders import Encoded, PrefixDecoder
from fairseq_divslt.decoding.greedy import greedy_search
from fairseq_divslt.errors import UserError

_UNCUT_LENGTH = 200  # the default --max-len-b of fairseq-generate
_BATCH_SCORES = {"cpu": 1 << 22, "cuda": 1 << 27}  # log-probabilities held at once
_BATCH_TOKENS = 8192  # that go through the decoder at once
_ENCODER_TOKENS = 2048  # that go through the encoder at once
_HELD_TOKENS = 1 << 15  # source tokens whose encodings are kept while their requests are searched


class SearchingBackend(Backend):
    """A back end that runs our searches. A subclass supplies the tokens, the encoder and the decoder."""

    device: torch.device
    special: SpecialTokens = FAIRSEQ_TOKENS
    no_repeat_ngram = 0
    marks_word_starts: bool  # a word is known to be whole only when the next token comes
    vocabulary_size: int
    attention_layer = 0  # counted from 0

    @abstractmethod
    def source_tokens(self, text: str) -> Tokens:
        """Return the model's whole input for the source `text`, with any prompt, tags and end of sentence."""

    @abstractmethod
    def source_units(self, source: TextPrefix) -> Sequence[int | None]:
        """Return, for each token of the input, the unit of `source` that it is part of, or None."""

    @abstractmethod
    def _start(self, source: Tokens) -> Tokens:
        """Return the tokens that the decoder reads before its output."""

    @abstractmethod
    def _most_output(self, source: Tokens) -> int:
        """Return how many tokens of output the model has positions for."""

    @abstractmethod
    def _encode(self, sources: Sequence[Tokens]) -> Sequence[Any]:
        """Return what `_decoder` needs of each source."""

    @abstractmethod
    def _decoder(self, requests: Sequence[Request], encodings: Sequence[Any], layer: int | None) -> PrefixDecoder:
        """Return a decoder for the `requests` that shows the attention of `layer`, if one is given."""

    @abstractmethod
    def _banned_first(self, requests: Sequence[Request]) -> Tensor:
        """Mark the tokens that would lengthen a committed word: (V), or (requests, 1, V)."""

    def extend(self, requests: Sequence[Request]) -> list[Continuation]:
        found: dict[Request, Continuation] = {}
        searches: dict[tuple[bool, bool], list[Request]] = {}
        for request in dict.fromkeys(requests):
            if self._limit(request) <= len(request.committed):
                found[request] = Continuation(request.committed)
            else:
                must_write = (request.wait > 0 or request.final) and not request.committed
                searches.setdefault((request.wait > 0, must_write), []).append(request)
        for (waits, must_write), alike in searches.items():
            for request, ranked in self._search(alike, 1 if waits else self.options.beam, int(must_write)):
                tokens, peaks = ranked[0]
                at_limit = len(tokens) == self._limit(request)
                found[request] = Continuation(tokens, peaks, open_ended=at_limit and self.marks_word_starts)
        return [found[request] for request in requests]

    def best(self, sources: Sequence[TextPrefix], count: int) -> list[list[Tokens]]:
        requests = [Request(source, final=True) for source in sources]
        found = dict(self._search(list(dict.fromkeys(requests)), count, 1))
        return [[tokens for tokens, _ in found[request]] for request in requests]

    def check_length(self, text: str) -> None:
        if len(text) >= self.most_source_tokens // 8:  # even with escapes, a shorter text fits
            self.source_tokens(text)

    def _choose_attention_layer(self, layers: int) -> None:
        """Set `attention_layer` for a decoder of so many `layers`. By default it is two thirds of the way up."""
        chosen = self.options.attention_layer or max(1, round(2 * layers / 3))
        if chosen > layers:
            raise UserError(f"--mt-attention-layer {chosen}: the decoder of {self.options.checkpoint} has {layers}.")
        self.attention_layer = chosen - 1

    def _limit(self, request: Request) -> int:
        """Return the most tokens that the request's translation may have, the committed ones included."""
        options, source = self.options, self.count_tokens(request.source.text) + 1
        limit = max(int(options.max_len_a * source) + options.max_len_b, _UNCUT_LENGTH * request.uncut)
        if request.wait and not request.final:  # no step may see the end of sentence that closes the prefix
            limit = min(limit, source - request.wait)
        return min(limit, self._most_output(self.source_tokens(request.source.text)))

    @torch.inference_mode()
    def _search(
        self, requests: Sequence[Request], beam: int, least: int
    ) -> list[tuple[Request, list[tuple[Tokens, tuple[int, ...]]]]]:
        """Pair each request with its translations and their peaks, best first. All of them wait, or none does."""
        settings = BeamSettings(
            beam, min_length=least, length_penalty=self.options.lenpen, no_repeat_ngram=self.no_repeat_ngram
        )
        inputs = {request: self.source_tokens(request.source.text) for request in requests}
        asking: dict[Tokens, list[Request]] = {}
        for request, source in inputs.items():
            asking.setdefault(source, []).append(request)
        found = []
        for held in _by_length(list(asking), _HELD_TOKENS):  # a source is encoded once, for all its requests
            encodings = {}
            for sources in _by_length(held, _ENCODER_TOKENS):
                encodings.update(zip(sources, self._encode(sources), strict=True))
            for batch in self._batches({request: source for source in held for request in asking[source]}, beam):
                sources = [inputs[request] for request in batch]
                searched = self._search_batch(batch, sources, [encodings[source] for source in sources], settings)
                found += list(zip(batch, searched, strict=True))
        return found

    def _search_batch(
        self, batch: Sequence[Request], sources: Sequence[Tokens], encodings: Sequence[Any], settings: BeamSettings
    ) -> list[list[tuple[Tokens, tuple[int, ...]]]]:
        units = [self.source_units(request.source) if request.attention else () for request in batch]
        watched = None
        if any(request.attention for request in batch):
            marks = [[unit is not None for unit in row] for row in units]
            watched = padded(marks, False, self.device, max(map(len, sources)))
        decoder = self._decoder(batch, encodings, None if watched is None else self.attention_layer)
        searched = (greedy_search if settings.beam == 1 else beam_search)(
            decoder,
            settings,
            [self._limit(request) for request in batch],
            [request.committed for request in batch],
            self._banned_first(batch),
            special=self.special,
            starts=list(map(self._start, sources)),
            watched=watched,
        )
        if not all(searched):
            raise UserError(
                f"{self.options.checkpoint} gives no translation a finite score: its training has diverged, "
                "or it needs a higher --mt-precision."
            )
        return [
            [(tuple(path.tokens[:-1]), tuple(row[peak] or 0 for peak in path.peaks) if row else ()) for path in paths]
            for paths, row in zip(searched, units, strict=True)
        ]

    def _batches(self, inputs: dict[Request, Tokens], beam: int) -> Iterator[list[Request]]:
        """Group requests whose forced tokens are about as many, since the shorter ones are padded."""
        most_rows = _BATCH_SCORES.get(self.device.type, _BATCH_SCORES["cpu"]) // self.vocabulary_size
        forced = {request: len(self._start(source)) + len(request.committed) for request, source in inputs.items()}
        batch: list[Request] = []
        size = _BATCH_TOKENS
        for request in sorted(inputs, key=lambda request: (forced[request], len(inputs[request]))):
            # Greedy search scores one column of a request, and holds fewer copies of the scores.
            fit = 2 * most_rows if beam == 1 else most_rows // max(beam, 1 + len(request.committed))
            fit = min(fit, _BATCH_TOKENS // max(beam, forced[request], len(inputs[request]) // 4))
            if batch and len(batch) >= min(size, fit):
                yield batch
                batch, size = [], _BATCH_TOKENS
            batch.append(request)
            size = min(size, fit)
        if batch:
            yield batch


def padded(rows: Sequence[Sequence[int]], filler: int, device: torch.device, length: int = 0) -> Tensor:
    """Return the `rows` as one tensor, each filled up at its end to the longest one's length, or to `length`."""
    length = length or max(map(len, rows))
    return torch.tensor([[*row, *[filler] * (length - len(row))] for row in rows], device=device)


def unpadded(states: Tensor, sources: Sequence[Tokens]) -> list[Tensor]:
    """Cut the encoder's `states` (sources, length, width) into one (length, width) for each source."""
    return [row[: len(source)] for row, source in zip(states, sources, strict=True)]


def as_encoded(encodings: Sequence[Tensor]) -> Encoded:
    """Join the results of `unpadded` into a batch again, in the form that a decoder takes."""
    states = torch.nn.utils.rnn.pad_sequence(list(encodings), batch_first=True)
    lengths = torch.tensor(list(map(len, encodings)), device=states.device)
    padding = torch.arange(states.size(1), device=states.device) >= lengths[:, None]
    return {"encoder_out": [states.transpose(0, 1)], "encoder_padding_mask": [padding]}


def _by_length(sources: Sequence[Tokens], most_tokens: int) -> Iterator[list[Tokens]]:
    """Group the `sources`, shortest first, so that a group with its padding has at most `most_tokens`."""
    group: list[Tokens] = []
    for source in sorted(sources, key=len):
        if group and (len(group) + 1) * len(source) > most_tokens:
            yield group
            group = []
        group.append(source)
    if group:
        yield group
