"""The part of a back end that no model changes: it turns requests into searches, and runs them in batches."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from fairseq_divslt.backends import batching
from fairseq_divslt.backends.base import Backend, Continuation, Request, Tokens
from fairseq_divslt.backends.batching import Rounds, Search
from fairseq_divslt.backends.spelling import Spacing
from fairseq_divslt.decoding.decoders import Decoder, padded
from fairseq_divslt.decoding.search import FAIRSEQ_TOKENS, BeamSettings, beam_search, greedy_search, is_looping
from fairseq_divslt.errors import UserError, logger
from fairseq_divslt.text.vocabulary import EOS, USUAL_LIMIT

_LAST_LIMIT = 10  # times the usual one; a byte-level vocabulary may spend three tokens on each letter of Hindi


class Driver(Backend):
    """A back end that runs our searches. A subclass supplies the input, the encoder and the decoder."""

    device: torch.device
    special = FAIRSEQ_TOKENS
    sentence_limit = USUAL_LIMIT  # the first limit for a sentence that was never cut, as under fairseq-generate
    forced_first: Tokens = ()  # a tag that begins every output and counts in its score, but is no part of its text
    text_end: int | None = None  # a token that ends the text, where the search goes on to a closing tag
    no_repeat_ngram = 0
    _inside_word: Tensor  # (V): the tokens that are joined to the word before them

    @abstractmethod
    def source_units(self, source: Any) -> Sequence[int | None]:
        """Return, for each place of the model's input, the unit of the prefix `source` that it stands for, or None."""

    @abstractmethod
    def _input(self, request: Request) -> tuple[Any, int]:
        """Return the model's whole input, which has a length and can be hashed, and the n of `--mt-max-len-a`."""

    def _start(self, source: Any) -> Tokens:
        """Return the tokens that the decoder reads before its output."""
        return (EOS,)

    @abstractmethod
    def _most_output(self, source: Any) -> int:
        """Return how many tokens of output the model has positions for."""

    @abstractmethod
    def _encode(self, sources: Sequence[Any]) -> Sequence[Any]:
        """Return what `_decoder` needs of each source."""

    @abstractmethod
    def _decoder(self, requests: Sequence[Request], encodings: Sequence[Any], attention: bool) -> Decoder:
        """Return a decoder for the `requests`, which shows where it attends if `attention` is set."""

    def to(self, device: torch.device, precision: str | None = None) -> None:
        self.device, self._inside_word = device, torch.tensor(self.spelling.inside_word, device=device)

    def extend(self, requests: Sequence[Request]) -> list[Continuation]:
        if len(requests) == 1:  # a live stream, of which other threads may run more
            return [self._rounds.answer(self._plan(requests[0]), self._answer)]
        return self._answer(list(map(self._plan, requests)))

    def best(self, sources: Sequence[Any], count: int) -> list[list[Tokens]]:
        requests = [Request(source, final=True) for source in sources]
        searches = {request: self._plan(request) for request in requests}
        found = self._run_to_the_end(list(searches.values()), count, must_write=True)
        return [[self._spell_out(searches[r], one, self.options.beam).tokens for one in found[r]] for r in requests]

    @cached_property
    def _rounds(self) -> Rounds[Search, Continuation]:
        return Rounds()

    def _answer(self, searches: Sequence[Search]) -> list[Continuation]:
        found: dict[Request, Continuation] = {}
        groups: dict[tuple[int, bool, bool], list[Search]] = {}
        for request, search in {search.request: search for search in searches}.items():
            must_write = (request.wait > 0 or request.final) and not request.committed
            beam = 1 if request.wait else self.options.beam
            groups.setdefault((beam, request.wait > 0, must_write), []).append(search)
        for (beam, _, must_write), group in groups.items():
            ranked = self._run_to_the_end(group, beam, must_write)
            found |= {search.request: self._spell_out(search, ranked[search.request][0], beam) for search in group}
        return [found[search.request] for search in searches]

    def _plan(self, request: Request) -> Search:
        options, (source, length) = self.options, self._input(request)
        limit = int(options.max_len_a * length) + options.max_len_b
        limit, last = (max(times * limit, self.sentence_limit * request.uncut) for times in (1, _LAST_LIMIT))
        if request.wait and not request.final:  # no step may see the end of sentence that closes the prefix
            limit = min(limit, length - request.wait)
        most = self._most_output(source)
        limits = min(limit, most), min(last if request.final else limit, most)
        return Search(request, source, self._start(source), *limits)

    def _run_to_the_end(
        self, searches: Sequence[Search], beam: int, must_write: bool, never: Tokens = ()
    ) -> dict[Request, list[Continuation]]:
        """Do what `_run` does, and again with a higher limit for each finished sentence that its limit has cut."""
        found = self._run([s for s in searches if s.limit > len(s.request.committed)], beam, must_write, never=never)
        for search in searches:
            committed = search.request.committed
            found.setdefault(search.request, [Continuation(committed, is_cut=self._is_cut(committed, search.limit))])
        cut = [search for search in searches if any(one.is_cut for one in found[search.request])]
        longer = [replace(s, limit=min(4 * s.limit, s.last_limit)) for s in cut if s.limit < s.last_limit]
        return found | (self._run_to_the_end(longer, beam, must_write, never) if longer else {})

    def _is_cut(self, tokens: Tokens, limit: int) -> bool:
        """Tell whether a translation has reached the `limit`, and not by repeating itself."""
        return len(tokens) >= limit and not is_looping(self.spelling.for_model(tokens))

    def _spell_out(self, search: Search, found: Continuation, beam: int) -> Continuation:
        """Return the answer that a search's result amounts to."""
        if search.request.final and found.tokens and found.is_cut:
            logger.warning("warning: a translation is cut off at %d tokens, the most it may have", len(found.tokens))
        return found

    @torch.inference_mode()
    def _run(
        self, searches: Sequence[Search], beam: int, must_write: bool, never: Tokens = ()
    ) -> dict[Request, list[Continuation]]:
        """Return each request's translations, best first. Either all of the requests wait, or none does."""
        by_source: dict[Any, list[Search]] = {}
        for search in searches:
            by_source.setdefault(search.source, []).append(search)
        found = {}
        for held in batching.by_length(list(by_source), batching.HELD_TOKENS):
            encodings: dict[Any, Any] = {}  # a source is encoded once, for all its requests
            for sources in batching.by_length(held, batching.ENCODER_TOKENS):
                encodings.update(zip(sources, self._encode(sources), strict=True))
            waiting = [search for source in held for search in by_source[source]]
            for batch in batching.decoder_batches(waiting, beam, self.device.type, len(self.spelling)):
                encoded = [encodings[search.source] for search in batch]
                found.update(self._run_batch(batch, encoded, beam, must_write, never))
        return found

    def _run_batch(
        self, batch: Sequence[Search], encodings: Sequence[Any], beam: int, must_write: bool, never: Tokens
    ) -> dict[Request, list[Continuation]]:
        special = replace(self.special, never=self.special.never + never)
        if must_write and self.text_end is not None:
            special = replace(special, never_first=(self.text_end,))
        requests, tags = [search.request for search in batch], len(self.forced_first)
        units = [self.source_units(request.source) if request.attention else () for request in requests]
        watched = None
        if any(units):
            marks = [[unit is not None for unit in row] for row in units]
            watched = padded(marks, False, self.device, max(len(search.source) for search in batch))
        is_open = torch.tensor([self.spelling.is_word_open(r.committed) for r in requests], device=self.device)
        banned, limits = self._inside_word & is_open[:, None, None], [tags + search.limit for search in batch]
        prefixes = [self.forced_first + self.spelling.for_model(request.committed) for request in requests]
        settings = BeamSettings(beam, min_length=tags + must_write, length_penalty=self.options.lenpen)
        settings = replace(settings, no_repeat_ngram=self.no_repeat_ngram)
        options: dict[str, Any] = {"special": special, "starts": [one.start for one in batch], "watched": watched}
        if beam == 1:
            options["guesses"] = list(map(self.spelling.for_model, batching.guesses(batch, self.device.type)))
        decoder = self._decoder(requests, encodings, watched is not None)
        searched = (greedy_search if beam == 1 else beam_search)(decoder, settings, limits, prefixes, banned, **options)
        if not all(searched):
            raise UserError(
                f"{self.options.checkpoint} gives no translation a finite score: its training has diverged, "
                "or it needs a higher --mt-precision."
            )
        by_search = zip(batch, searched, units, strict=True)
        return {s.request: [self._continuation(s, one, paths[0], row) for one in paths] for s, paths, row in by_search}

    def _continuation(self, search: Search, path: Any, best: Any, units: Sequence[int | None]) -> Continuation:
        """Take the tags and the end off one of a search's results, and turn its peaks into `units` of the source."""
        committed = search.request.committed
        new = tuple(path.tokens[len(self.forced_first) + len(committed) : -1])
        if self.text_end in new:
            new = new[: new.index(self.text_end)]
        tokens, peaks = committed + new, tuple(units[peak] or 0 for peak in path.peaks[: len(new)]) if units else ()
        may_go_on = self.spelling.spacing is not Spacing.AFTER and self.spelling.is_word_open(tokens)
        # A hypothesis that was ahead may have lost to the `best` only by the end that the limit forced on it.
        is_cut = self._is_cut(tokens, search.limit) and not is_looping(best.tokens[:-1])
        is_cut = is_cut and (path is best or fmean(path.token_scores[:-1]) > fmean(best.token_scores))
        return Continuation(tokens, peaks, len(tokens) == search.limit and may_go_on, is_cut)
