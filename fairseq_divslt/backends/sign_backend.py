"""Translates the growing prefixes of a signed sentence, frames or glosses, forcing what has been committed."""

import copy
import logging
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

from fairseq_divslt.backends import batching
from fairseq_divslt.backends.base import Backend, Continuation, Request, TextPrefix, Tokens, too_long
from fairseq_divslt.backends.options import FAIRSEQ_ONLY, TranslatorOptions
from fairseq_divslt.backends.sign_checkpoint import SignCheckpoint
from fairseq_divslt.backends.sign_prefixes import Encoding, FramePrefix, SentenceEncoder
from fairseq_divslt.backends.spelling import Spacing, Spelling, piece_bytes
from fairseq_divslt.decoding.decoders import padded
from fairseq_divslt.decoding.search import BeamSettings, Hypothesis, beam_search
from fairseq_divslt.errors import UserError
from fairseq_divslt.models.sign.ctc import best_path
from fairseq_divslt.text.normalise import is_unspaced
from fairseq_divslt.text.vocabulary import EOS, SPECIALS, UNK, Vocabulary

logger = logging.getLogger(__name__)


class SignBackend(Backend):
    """Searches with a sign model. Glosses come as a `TextPrefix`, and frames as a `FramePrefix`."""

    def __init__(self, options: TranslatorOptions) -> None:
        options.refuse(["source_lang", "target_lang", *FAIRSEQ_ONLY], "a sign model")
        if options.lowercase:
            raise UserError(f"leave out --mt-lowercase: {options.checkpoint} is a sign model.")
        if not Path(options.checkpoint).exists():
            raise UserError("sign models cannot be joined by ':'. Average them with `divslt export`, or give one.")
        self.options, self.checkpoint = options, SignCheckpoint(Path(options.checkpoint), encoder=options.encoder)
        model, spec = self.checkpoint.model, self.checkpoint.spec
        if not model.translates:
            raise UserError(f"{options.checkpoint} only recognises glosses. Give a model that translates them too.")
        self.input, self.lowercases, self.spelling = spec.input, spec.normalised, _spelling(spec.vocabulary)
        letters = self.spelling.text(range(len(SPECIALS), len(self.spelling))).replace(" ", "")
        is_spaced = spec.vocabulary.stored.get("spaced", True) and not is_unspaced(spec.lang, [letters])
        self.writes_spaces = self.spelling.spacing is Spacing.AFTER or is_spaced
        self.most_source_tokens = model.cfg.max_frames - 1
        self.has_attention = model.attention_layers > 0
        self.recognises_signs = model.ctc is not None
        self.takes_pictures = spec.input == "video" or spec.extractor is not None
        self._layer = options.attention_layer_of(model.attention_layers) if self.has_attention else None
        self._encodings: dict[tuple[TextPrefix, bool], Encoding | None] | None = None  # only `for_batch` keeps them

    def to(self, device: torch.device, precision: str | None = None) -> None:
        """Make the model ready on `device`. The precision is that of the decoder."""
        precision = precision or self.options.precision
        self.checkpoint.to(device)
        self._device, self._inside_word = device, torch.tensor(self.spelling.inside_word, device=device)
        self._frozen = self.checkpoint.model.freeze_decoder(device, precision)

    def for_batch(self) -> "SignBackend":
        """Return a back end that encodes each prefix once, however many streams ask for it."""
        remembering = copy.copy(self)
        remembering._encodings = {}
        return remembering

    def extend(self, requests: Sequence[Request]) -> list[Continuation]:
        """Answer each request. Where the encoder has nothing to show yet, the translation does not grow."""
        found = self._search(requests, self.options.beam)
        return [found[request][0] for request in requests]

    def best(self, sources: Sequence[TextPrefix], count: int) -> list[list[Tokens]]:
        """Return the `count` best translations of each whole sentence, by plain beam search."""
        requests = [Request(source, final=True) for source in sources]
        found = self._search(requests, count)
        return [[continuation.tokens for continuation in found[request]] for request in requests]

    def alternatives(self, source: TextPrefix, count: int) -> list[str]:
        """Return the whole sentence's diverse top `count`, as `divslt translate` finds them."""
        encoding = self._encode(source, ended=True)
        return [text for text, _ in self.checkpoint.alternatives(encoding.encoded, count)] if encoding else []

    @torch.no_grad()
    def recognise(self, source: FramePrefix) -> list[str]:
        """Return the signs that the model's CTC layer finds in `source`, without one whose spike is not yet over."""
        model, encoding = self.checkpoint.model, self._encode(source, ended=False)
        if encoding is None:
            return []
        lprobs = model.gloss_log_probs(encoding.encoded)[0]
        return [model.ctc.glosses.symbols[spike.symbol] for spike in best_path(lprobs) if spike.end_step < len(lprobs)]

    def count_tokens(self, text: str) -> int:
        """Count the glosses of `text`."""
        return len(text.split())

    def check_length(self, text: str) -> None:
        """Refuse more glosses than the model has positions for."""
        if self.count_tokens(text) > self.most_source_tokens:
            raise too_long(text, self.most_source_tokens, self.options.checkpoint)

    def text(self, tokens: Tokens) -> str:
        """Spell the `tokens`."""
        return self.checkpoint.spec.vocabulary.decode(tokens)

    def identity(self) -> dict[str, Any]:
        """Return the options and the checkpoint, which holds all else."""
        return self.options.as_values() | {"mt_checkpoint": Path(self.options.checkpoint)}

    def files(self) -> list[Path]:
        """Return the checkpoint."""
        return [Path(self.options.checkpoint)]

    def _encode(self, source: TextPrefix, ended: bool) -> Encoding | None:
        known = {} if self._encodings is None else self._encodings
        if (source, ended) not in known:
            if isinstance(source, FramePrefix):
                known[source, ended] = source.encoder.encode(source.frames, ended)
            else:
                self.check_length(source.text)
                known[source, ended] = SentenceEncoder(self.checkpoint).encode(source.text.split(), ended)
        return known[source, ended]

    @torch.no_grad()
    def _search(self, requests: Sequence[Request], beam: int) -> dict[Request, list[Continuation]]:
        """Return each request's translations, best first."""
        found, searches = {}, []
        encodings = {key: self._encode(*key) for key in dict.fromkeys((r.source, r.final) for r in requests)}
        for request in dict.fromkeys(requests):
            encoding = encodings[request.source, request.final]
            if encoding and (limit := self._limit(request, len(encoding.ends))) > len(request.committed):
                searches.append(batching.Search(request, tuple(range(len(encoding.ends))), (EOS,), limit))
                continue
            found[request] = [Continuation(request.committed)]
            if request.final and not encoding:
                logger.warning("warning: a clip shows no signer, and gets no translation.")
        for batch in self._batches(searches, beam):
            shown: list[Any] = [encodings[search.request.source, search.request.final] for search in batch]
            for search, encoding, ranked in zip(batch, shown, self._search_batch(batch, shown, beam), strict=True):
                found[search.request] = [_continuation(search, encoding, hypothesis) for hypothesis in ranked]
        return found

    def _limit(self, request: Request, states: int) -> int:
        """Return the most tokens that the translation may have. The options count the encoder's `states`."""
        whole = self.checkpoint.spec.vocabulary.sentence_limit
        limit = max(int(self.options.max_len_a * states) + self.options.max_len_b, whole * request.final)
        return int(min(limit, self.checkpoint.model.max_decoder_positions() - 1))

    def _batches(self, searches: Sequence[batching.Search], beam: int) -> Iterator[list[batching.Search]]:
        for must_write in (False, True):
            alike = [search for search in searches if _must_write(search.request) == must_write]
            yield from batching.decoder_batches(alike, beam, self._device.type, len(self._inside_word))

    def _search_batch(
        self, batch: Sequence[batching.Search], encodings: Sequence[Encoding], beam: int
    ) -> list[list[Hypothesis]]:
        watches = any(search.request.attention for search in batch)
        timed = [[end is not None for end in encoding.ends] for encoding in encodings]
        is_open = torch.tensor([self.spelling.is_word_open(s.request.committed) for s in batch], device=self._device)
        searched = beam_search(
            self._frozen.start([encoding.encoded for encoding in encodings], self._layer if watches else None),
            BeamSettings(beam, min_length=_must_write(batch[0].request), length_penalty=self.options.lenpen),
            [search.limit for search in batch],
            [search.request.committed for search in batch],
            self._inside_word & is_open[:, None, None],
            watched=padded(timed, False, self._device) if watches else None,
        )
        if not all(searched):
            raise UserError(
                f"{self.options.checkpoint} gives no translation a finite score: its training has diverged."
            )
        return searched


def _spelling(vocabulary: Vocabulary) -> Spelling:
    """Return how a sign model's tokens spell words, whichever kind of `vocabulary` it has."""
    symbols, silent = vocabulary.symbols[len(SPECIALS) :], [b""] * len(SPECIALS)
    if vocabulary.stored["kind"] == "words":
        return Spelling([*silent, *(f"{word} ".encode() for word in symbols)], [EOS], UNK, Spacing.AFTER)
    byte_level = vocabulary.subwords.join(["a", "Ġ", "b"]) == "a b"  # Ġ is the space of byte-level BPE
    return Spelling([*silent, *(piece_bytes(symbol, byte_level) for symbol in symbols)], [EOS], UNK)


def _must_write(request: Request) -> bool:
    return request.final and not request.committed


def _continuation(search: batching.Search, encoding: Encoding, hypothesis: Hypothesis) -> Continuation:
    """Take the end of sentence off a search's result, and turn each peak into the last unit that its state has read."""
    request, tokens = search.request, tuple(hypothesis.tokens[:-1])
    peaks: Tokens = ()
    if request.attention:
        source = request.source
        ends = [frame.end for frame in source.frames] if isinstance(source, FramePrefix) else range(1, len(source) + 1)
        peaks = tuple(min(bisect_left(ends, encoding.ends[peak] or 0), len(ends) - 1) for peak in hypothesis.peaks)
    return Continuation(tokens, peaks[: len(tokens) - len(request.committed)], len(tokens) == search.limit)
