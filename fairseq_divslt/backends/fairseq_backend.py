"""Translates growing source prefixes with a fairseq Transformer, forcing what it has committed."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from fairseq_divslt.backends.base import Backend, Continuation, Request, TextPrefix, Tokens
from fairseq_divslt.backends.fairseq_model import TranslationModel
from fairseq_divslt.backends.options import TranslatorOptions
from fairseq_divslt.decoding.beam_search import BeamSettings, beam_search
from fairseq_divslt.decoding.decoders import TransformerDecoder
from fairseq_divslt.decoding.encoder import encode
from fairseq_divslt.decoding.frozen import freeze
from fairseq_divslt.errors import UserError
from fairseq_divslt.text.subwords import WORD_START
from fairseq_divslt.text.vocabulary import PAD

_FAIRSEQ_MAX_LENGTH = 200  # the default --max-len-b of fairseq-generate
_UNSPACED = ("mecab", "unspaced")  # the tokenisers of text without spaces
_STOPS = f".!?。！？．{WORD_START}"
_BATCH_SCORES = {"cpu": 1 << 22, "cuda": 1 << 27}  # log-probabilities held at once


class FairseqBackend(Backend):
    """Searches with the weights of a Transformer that was trained with fairseq's translation task."""

    def __init__(self, options: TranslatorOptions) -> None:
        self.options, self.model = options, TranslationModel(options)
        settings = self.model.settings
        self.source_lang, self.lowercases = settings.source_lang, settings.lowercase
        self.takes_raw_text = settings.source_tokeniser in _UNSPACED
        self.writes_spaces = settings.target_tokeniser not in _UNSPACED
        self.trained_wait, self.most_source_tokens = self.model.trained_wait, self.model.most_source_tokens

    def to(self, device: torch.device, precision: str | None = None) -> None:
        self.device = device
        self._inside_word = torch.tensor(self.model.inside_word, device=device)
        self._frozen = freeze(self.model.network, device, precision or self.options.precision)

    def extend(self, requests: Sequence[Request]) -> list[Continuation]:
        found: dict[Request, Continuation] = {}
        searches: dict[tuple[bool, bool], list[Request]] = {}
        for request in dict.fromkeys(requests):
            if self._limit(request) <= len(request.committed):
                found[request] = Continuation(request.committed)
            else:
                searches.setdefault((request.wait > 0, request.final), []).append(request)
        for (waits, final), alike in searches.items():
            for request, ranked in self._search(alike, 1 if waits else self.options.beam, int(waits or final)):
                at_limit = len(ranked[0]) == self._limit(request)
                found[request] = Continuation(ranked[0], open_ended=at_limit and self.model.marks_word_starts)
        return [found[request] for request in requests]

    def best(self, sources: Sequence[TextPrefix], count: int) -> list[list[Tokens]]:
        requests = [Request(source, final=True) for source in sources]
        found = dict(self._search(requests, count, 1))
        return [found[request] for request in requests]

    def count_tokens(self, text: str) -> int:
        return len(self.model.source_tokens(text)) - 1

    def check_length(self, text: str) -> None:
        if len(text) >= self.most_source_tokens // 8:  # even with escapes, a shorter text fits
            self.model.source_tokens(text)

    def text(self, tokens: Tokens) -> str:
        return self.model.text(tokens)

    def continues_word(self, token: int) -> bool:
        return self.model.inside_word[token]

    def is_word_end(self, tokens: Tokens, end: int) -> bool:
        return self.model.is_word_end(tokens, end)

    def is_stop(self, token: int) -> bool:
        return not self.model.target_dictionary[token].strip(_STOPS)

    def identity(self) -> dict[str, Any]:
        return self.options.as_values() | {"mt_checkpoint": self.model.path, "mt_data": self.model.text_checksum()}

    def _limit(self, request: Request) -> int:
        """Return the most tokens that the request's translation may have, the committed ones included."""
        options, source = self.options, len(self.model.source_tokens(request.source.text))
        limit = max(int(options.max_len_a * source) + options.max_len_b, _FAIRSEQ_MAX_LENGTH * request.uncut)
        if request.wait and not request.final:  # no step may see the end of sentence that closes the prefix
            limit = min(limit, source - request.wait)
        return min(limit, self.model.most_target_tokens)

    @torch.inference_mode()
    def _search(self, requests: Sequence[Request], beam: int, least: int) -> list[tuple[Request, list[Tokens]]]:
        """Each request with its translations, best first. Either all of them wait, or none does."""
        settings = BeamSettings(beam, min_length=least, length_penalty=self.options.lenpen)
        found = []
        for batch in self._batches(requests, beam):
            sources = self._padded([self.model.source_tokens(request.source.text) for request in batch])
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
        for request in sorted(requests, key=lambda request: (len(request.committed), len(request.source))):
            width = max(beam, 1 + len(request.committed), len(request.source) // 4)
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
