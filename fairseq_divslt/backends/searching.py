"""The part of a text back end that no model changes: it turns requests into searches, and runs them in batches."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from fairseq_divslt.backends import batching
from fairseq_divslt.backends.base import Backend, Continuation, Request, TextPrefix, Tokens
from fairseq_divslt.backends.batching import Search
from fairseq_divslt.backends.rounds import Rounds
from fairseq_divslt.decoding.beam_search import Hypothesis, beam_search
from fairseq_divslt.decoding.constraints import BeamSettings, SpecialTokens
from fairseq_divslt.decoding.decoders import PrefixDecoder, TransformerDecoder
from fairseq_divslt.decoding.greedy import GreedyPath, greedy_search
from fairseq_divslt.decoding.padding import padded
from fairseq_divslt.decoding.prefix_scores import with_the_best_first
from fairseq_divslt.decoding.screening import OutputScreen
from fairseq_divslt.errors import UserError

_UNCUT_LENGTH = 200  # the default --max-len-b of fairseq-generate


class SearchingBackend(Backend):
    """A back end that runs our searches. A subclass supplies the tokens, the encoder and the decoder."""

    device: torch.device
    special: SpecialTokens
    vocabulary_size: int
    marks_word_starts: bool  # a word is known to be whole only when the next token comes
    forced_first: Tokens = ()  # a tag that begins every output and counts in its score, but is no part of its text
    text_end: int | None = None  # a token that ends the text, where the search goes on to a closing tag
    prefix_end: int | None = None  # closes an unfinished source, in a model that was trained to tell one by that
    no_repeat_ngram = 0
    _screen: OutputScreen | None = None  # for greedy search with one large model
    _inside_word: Tensor  # (V): the tokens that are joined to the word before them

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
    def _decoder(self, requests: Sequence[Request], encodings: Sequence[Any], attention: bool) -> PrefixDecoder:
        """Return a decoder for the `requests`, which shows where it attends if `attention` is set."""

    @abstractmethod
    def _is_word_open(self, committed: Tokens) -> bool:
        """Tell whether a token from inside a word would lengthen the last of the `committed` words."""

    def extend(self, requests: Sequence[Request]) -> list[Continuation]:
        searches = list(map(self._plan, dict.fromkeys(requests)))
        if len(requests) == 1 and self._rows_are_independent:  # a live stream, of which other threads may run more
            return [self._rounds.answer(searches[0], self._answer)]
        found = {search.request: answer for search, answer in zip(searches, self._answer(searches), strict=True)}
        return [found[request] for request in requests]

    def best(self, sources: Sequence[TextPrefix], count: int) -> list[list[Tokens]]:
        requests = [Request(source, final=True) for source in sources]
        found = self._run(list(map(self._plan, dict.fromkeys(requests))), count, must_write=True)
        return [[continuation.tokens for continuation in found[request]] for request in requests]

    def check_length(self, text: str) -> None:
        if len(text) >= self.most_source_tokens // 8:  # even with escapes, a shorter text fits
            self.source_tokens(text)

    @cached_property
    def _rounds(self) -> Rounds[Search, Continuation]:
        return Rounds()

    @property
    def _rows_are_independent(self) -> bool:
        """In int8 the rows of a pass share one scale, so a guess or another stream would change a stream's output."""
        return self.options.precision != "int8"

    def _answer(self, searches: Sequence[Search]) -> list[Continuation]:
        found: dict[Request, Continuation] = {}
        groups: dict[tuple[bool, bool], list[Search]] = {}
        for request, search in {search.request: search for search in searches}.items():
            if search.limit <= len(request.committed):
                found[request] = Continuation(request.committed)
            else:
                must_write = (request.wait > 0 or request.final) and not request.committed
                groups.setdefault((request.wait > 0, must_write), []).append(search)
        for (waits, must_write), group in groups.items():
            for request, ranked in self._run(group, 1 if waits else self.options.beam, must_write).items():
                found[request] = ranked[0]
        return [found[search.request] for search in searches]

    def _attention_layer(self, layers: int) -> int:
        """Return which of a decoder's `layers` AlignAtt reads, from 0. By default it is two thirds of the way up."""
        return self.options.attention_layer_of(layers)

    def _plan(self, request: Request) -> Search:
        options, source = self.options, self.source_tokens(request.source.text)
        if self.prefix_end is not None and not request.final:
            source = (*source[:-1], self.prefix_end)
        length = self.count_tokens(request.source.text) + 1
        limit = max(int(options.max_len_a * length) + options.max_len_b, _UNCUT_LENGTH * request.uncut)
        if request.wait and not request.final:  # no step may see the end of sentence that closes the prefix
            limit = min(limit, length - request.wait)
        return Search(request, source, self._start(source), min(limit, self._most_output(source)))

    @torch.inference_mode()
    def _run(self, searches: Sequence[Search], beam: int, must_write: bool) -> dict[Request, list[Continuation]]:
        """Return each request's translations, best first. Either all of the requests wait, or none does."""
        by_source: dict[Tokens, list[Search]] = {}
        for search in searches:
            by_source.setdefault(search.source, []).append(search)
        found = {}
        for held in batching.by_length(list(by_source), batching.HELD_TOKENS):
            encodings: dict[Tokens, Any] = {}  # a source is encoded once, for all its requests
            for sources in batching.by_length(held, batching.ENCODER_TOKENS):
                encodings.update(zip(sources, self._encode(sources), strict=True))
            waiting = [search for source in held for search in by_source[source]]
            for batch in batching.decoder_batches(waiting, beam, self.device.type, self.vocabulary_size):
                found.update(self._run_batch(batch, [encodings[search.source] for search in batch], beam, must_write))
        return found

    def _run_batch(
        self, batch: Sequence[Search], encodings: Sequence[Any], beam: int, must_write: bool
    ) -> dict[Request, list[Continuation]]:
        requests, tags, special = [search.request for search in batch], len(self.forced_first), self.special
        units = [self.source_units(request.source) if request.attention else () for request in requests]
        watched = None
        if any(units):
            marks = [[unit is not None for unit in row] for row in units]
            watched = padded(marks, False, self.device, max(len(search.source) for search in batch))
        if must_write and self.text_end is not None:
            special = replace(special, never_first=(self.text_end,))
        is_open = torch.tensor([self._is_word_open(request.committed) for request in requests], device=self.device)
        searched = self._search(
            batch,
            self._decoder(requests, encodings, watched is not None),
            BeamSettings(
                beam,
                min_length=tags + must_write,
                length_penalty=self.options.lenpen,
                no_repeat_ngram=self.no_repeat_ngram,
            ),
            self._inside_word & is_open[:, None, None],
            special=special,
            starts=[search.start for search in batch],
            watched=watched,
        )
        if not all(searched):
            raise UserError(
                f"{self.options.checkpoint} gives no translation a finite score: its training has diverged, "
                "or it needs a higher --mt-precision."
            )
        return {
            search.request: [self._continuation(search, path, row) for path in searched[index]]
            for index, (search, row) in enumerate(zip(batch, units, strict=True))
        }

    def _search(
        self, batch: Sequence[Search], decoder: PrefixDecoder, settings: BeamSettings, banned: Tensor, **options: Any
    ) -> Sequence[Sequence[Hypothesis | GreedyPath]]:
        """Run the cheapest search that finds each request's best translation. `options` go to the search."""
        limits = [len(self.forced_first) + search.limit for search in batch]
        prefixes = [self.forced_first + search.request.committed for search in batch]
        if settings.beam == 1:
            guesses = batching.guesses(batch, self.device.type) if self._rows_are_independent else None
            return greedy_search(
                decoder, settings, limits, prefixes, banned, guesses=guesses, screen=self._screen, **options
            )
        if not (isinstance(decoder, TransformerDecoder) and any(search.request.committed for search in batch)):
            return beam_search(decoder, settings, limits, prefixes, banned, **options)
        decoder.keep_first_states()
        found = beam_search(decoder, settings, limits, prefixes, banned, scores_prefixes=False, **options)
        return with_the_best_first(decoder, found, prefixes, settings.length_penalty)

    def _continuation(self, search: Search, path: Hypothesis | GreedyPath, units: Sequence[int | None]) -> Continuation:
        """Take the tags and the end off a search's result, and turn its peaks into `units` of the source."""
        tokens = tuple(path.tokens[len(self.forced_first) : -1])
        if self.text_end in tokens:
            tokens = tokens[: tokens.index(self.text_end)]
        new = len(tokens) - len(search.request.committed)
        peaks = tuple(units[peak] or 0 for peak in path.peaks[:new]) if units else ()
        return Continuation(tokens, peaks, open_ended=len(tokens) == search.limit and self.marks_word_starts)
