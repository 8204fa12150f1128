"""Translates growing source prefixes with a fairseq Transformer, forcing what it has committed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from fairseq_divslt.backends.fairseq_model import Tokens, TranslationModel
from fairseq_divslt.backends.options import TranslatorOptions
from fairseq_divslt.decoding.beam_search import BeamSettings, beam_search
from fairseq_divslt.decoding.decoders import TransformerDecoder
from fairseq_divslt.decoding.encoder import encode
from fairseq_divslt.decoding.frozen import freeze
from fairseq_divslt.errors import UserError
from fairseq_divslt.text.subwords import WORD_START
from fairseq_divslt.text.vocabulary import PAD

_FAIRSEQ_MAX_LENGTH = 200  # the default --max-len-b of fairseq-generate
_STOPS = f".!?。！？．{WORD_START}"
_BATCH_SCORES = {"cpu": 1 << 22, "cuda": 1 << 27}  # log-probabilities held at once


@dataclass(frozen=True)
class Request:
    """Asks for `committed`, followed by the best continuation for the source `words`, which may be empty.

    The continuation starts a new word and, unless it is `final`, ends one.
    """

    words: tuple[str, ...]
    committed: Tokens = ()
    final: bool = False
    only: bool = False  # the sentence's only chunk, which gets what `fairseq-generate` gives
    wait: int = 0  # wait-k's k: decode greedily, and only as far as the source allows


class Translator:
    def __init__(self, options: TranslatorOptions) -> None:
        self.options, self.model = options, TranslationModel(options)
        self.to(torch.device("cpu"))

    def to(self, device: torch.device, precision: str | None = None) -> None:
        self.device, self._precision = device, precision or self.options.precision
        self._inside_word = torch.tensor(self.model.inside_word, device=device)
        self._frozen: Any = None

    def prepare(self) -> None:
        """Lay the weights out for the device. The first search does so otherwise."""
        self._frozen = self._frozen or freeze(self.model.network, self.device, self._precision)

    def extend(self, requests: Sequence[Request]) -> list[Tokens]:
        """Each different request is searched once, in a batch, which changes no score beyond rounding."""
        found: dict[Request, Tokens] = {}
        searches: dict[tuple[bool, bool], list[Request]] = {}
        for request in dict.fromkeys(requests):
            if self._limit(request) <= len(request.committed):
                found[request] = request.committed
            else:
                searches.setdefault((request.wait > 0, request.final), []).append(request)
        for (waits, final), alike in searches.items():
            for request, ranked in self._search(alike, 1 if waits else self.options.beam, int(waits or final)):
                found[request] = ranked[0] if final else self._settled(request, ranked[0])
        return [found[request] for request in requests]

    def best(self, sentences: Sequence[Sequence[str]], count: int) -> list[list[Tokens]]:
        """Each sentence's `count` best translations."""
        requests = [Request(tuple(words), final=True) for words in sentences]
        found = dict(self._search(requests, count, 1))
        return [found[request] for request in requests]

    def _limit(self, request: Request) -> int:
        options, source = self.options, len(self.model.source_tokens(request.words))
        limit = max(int(options.max_length_a * source) + options.max_length_b, _FAIRSEQ_MAX_LENGTH * request.only)
        if request.wait and not request.final:  # no step may see the end of sentence that closes the prefix
            limit = min(limit, source - request.wait)
        return min(limit, self.model.most_target_tokens)

    def _settled(self, request: Request, tokens: Tokens) -> Tokens:
        """What can be committed of a prefix's translation."""
        end, least = len(tokens), len(request.committed)
        if request.wait:  # only the next token tells whether the last word is complete
            end -= end == self._limit(request) and self.model.marks_word_starts
        elif self.options.hold_stop:
            while end > least and not self.model.target_dictionary[tokens[end - 1]].strip(_STOPS):
                end -= 1
        return self.model.whole_words(tokens, end, least)

    @torch.inference_mode()
    def _search(self, requests: Sequence[Request], beam: int, least: int) -> list[tuple[Request, list[Tokens]]]:
        """Each request with its translations, best first. Either all of them wait, or none does."""
        self.prepare()
        settings = BeamSettings(beam, min_length=least, length_penalty=self.options.length_penalty)
        found = []
        for batch in self._batches(requests, beam):
            sources = self._padded([self.model.source_tokens(request.words) for request in batch])
            encoded = encode(self._frozen.encoder, sources, one_way=self.model.trained_wait > 0)
            waits = torch.tensor([request.wait for request in batch], device=self.device) if batch[0].wait else None
            decoder = TransformerDecoder(self._frozen.decoder, encoded, waits=waits)
            limits, prefixes = [self._limit(request) for request in batch], [request.committed for request in batch]
            searched = beam_search(decoder, settings, limits, prefixes, self._inside_word)
            if not all(searched):
                raise UserError(f"{self.model.path} gives no translation a finite score: its training has diverged.")
            found += [(r, [tuple(h.tokens[:-1]) for h in own]) for r, own in zip(batch, searched, strict=True)]
        return found

    def _batches(self, requests: Sequence[Request], beam: int) -> Iterator[list[Request]]:
        rows = _BATCH_SCORES.get(self.device.type, _BATCH_SCORES["cpu"]) // len(self.model.inside_word)
        batch: list[Request] = []
        widest = beam
        for request in sorted(requests, key=lambda request: (len(request.committed), len(request.words))):
            width = max(beam, 1 + len(request.committed), len(request.words) // 4)
            if batch and (len(batch) + 1) * max(widest, width) > min(rows, 8192):
                yield batch
                batch, widest = [], beam
            batch.append(request)
            widest = max(widest, width)
        if batch:
            yield batch

    def _padded(self, rows: Sequence[Tokens]) -> Tensor:
        longest = max(map(len, rows))
        return torch.tensor([row + (PAD,) * (longest - len(row)) for row in rows], device=self.device)
