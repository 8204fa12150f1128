"""Whisper, which translates speech into English or transcribes it.

Whisper was trained on a window of 30 seconds, most of which is padding while a sentence is young. So its encoder gets
only the sound and a margin. Such a short window sometimes makes it repeat itself, and then the full one is used.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from fairseq_divslt.backends.base import Continuation, Request, Tokens
from fairseq_divslt.backends.batching import Search
from fairseq_divslt.backends.language_tags import code_of, declared_language, find_tag
from fairseq_divslt.backends.options import FAIRSEQ_ONLY, TranslatorOptions
from fairseq_divslt.backends.sound import Heard, SoundDriver, repeated_phrases
from fairseq_divslt.backends.spelling import Spelling, piece_bytes
from fairseq_divslt.backends.transformers.model import TransformersModel
from fairseq_divslt.decoding.decoders import Decoder, as_encoded
from fairseq_divslt.decoding.transformer import PretrainedDecoder, encode_sound
from fairseq_divslt.errors import UserError, import_extra
from fairseq_divslt.media.audio import SPEECH_RATE
from fairseq_divslt.text.normalise import is_unspaced

_MARGIN = 250  # states of padding after the sound, which are 5 seconds
_UNHEARD = 12  # slices of a voice, about two seconds, that a draft cannot have covered without attending to them
_MULTILINGUAL = 51865  # the smallest vocabulary of a model that takes a language and a task
_LANGUAGE = re.compile(r"<\|[a-z]{2,3}\|>")


class WhisperBackend(SoundDriver):
    """Searches with a Whisper `model`. As a recogniser it `transcribes`, whichever language it hears."""

    state_ms, told_of = 20, ("terms",)

    def __init__(self, options: TranslatorOptions, model: TransformersModel, transcribes: bool = False) -> None:
        options.refuse(["prompt", *FAIRSEQ_ONLY], "Whisper, which reads speech")
        self.model, config, name = model, model.config, options.checkpoint
        self._ids = ids = model.tokenizer.get_vocab()
        self._full, self._positions = config.max_source_positions, config.max_target_positions
        tags = list(filter(_LANGUAGE.fullmatch, ids)) if config.vocab_size >= _MULTILINGUAL else []
        if not tags:
            self.source_lang = declared_language(options.source_lang, "en", "--mt-source-lang", name)
        elif options.source_lang:
            tags = [find_tag(options.source_lang, tags, "--mt-source-lang", name)]
            self.source_lang = code_of(tags[0])
        self._languages = [ids[tag] for tag in tags]  # among which it is to choose
        target = self.source_lang if transcribes else code_of(options.target_lang or "en")
        if not transcribes and target not in ("en", self.source_lang or "en"):
            raise UserError(
                f"{name} translates only into English. For {options.target_lang}, give it as --asr-checkpoint, and a "
                "translator of text as --mt-checkpoint. To transcribe, give one language as both source and target."
            )
        self._translates, self.writes_spaces = target != self.source_lang, not is_unspaced(target or "")
        self.options = replace(options, target_lang=target, beam=options.beam_or(1))
        self.special, self.transcribes = model.special_tokens(), None if self._translates else target
        pieces = [b""] * config.vocab_size
        for piece, token in ids.items():
            if token < ids["<|endoftext|>"]:  # all later ones are tags and times
                pieces[token] = piece_bytes(piece, byte_level=True)
        self.spelling = Spelling(pieces, self.special.ends)
        self._heads = getattr(model.generation, "alignment_heads", None) or []
        self._is_aligned = (
            not options.attention_layer and 0 <= max(self._heads, default=[-1])[0] < config.decoder_layers
        )
        if not self._is_aligned:
            layer = options.attention_layer_of(config.decoder_layers)
            self._heads = [(layer, head) for head in range(config.decoder_attention_heads)]
        self._features = import_extra("transformers", "speech").WhisperFeatureExtractor(config.num_mel_bins)
        self._prompt = self._terms_prompt()

    def to(self, device: torch.device, precision: str | None = None) -> None:
        self._network = self.model.load(device, precision or self.options.precision)
        super().to(device)

    def extend(self, requests: Sequence[Request]) -> list[Continuation]:
        found = super().extend([replace(one, attention=one.attention or self._is_aligned) for one in requests])
        return list(map(self._with_the_rest, requests, found)) if self._is_aligned else found

    def states_for(self, slices: Sequence[bytes]) -> int:
        return min(super().states_for(slices) + _MARGIN, self._full)

    def identity(self) -> dict[str, Any]:
        return self.options.as_values() | {"mt_checkpoint": self.model.version()}

    def files(self) -> list[Path]:
        return self.model.folders

    def _with_the_rest(self, request: Request, found: Continuation) -> Continuation:
        """Whisper may end after the first of two sentences. So a voice beyond all its attention is heard afresh.

        Attention may also rest on a pause. Then little has come before it, or the rest says the same again.
        """
        first, voiced = max(found.peaks, default=0), request.source.voiced
        if not _UNHEARD / 2 <= sum(place < first for place in voiced) <= len(voiced) - _UNHEARD:
            return found
        rest = request.source.slices[first:]
        (more,) = super().extend([Request(Heard(rest, self.states_for(rest)), final=request.final, attention=True)])
        if 2 * sum(token in found.tokens[-2 * len(more.tokens) :] for token in more.tokens) >= len(more.tokens):
            return found
        peaks = *found.peaks, *(first + peak for peak in more.peaks)
        return replace(found, tokens=found.tokens + more.tokens, peaks=peaks)

    def _terms_prompt(self) -> Tokens:
        """Return the terms as the text that came before the sound, whose spelling Whisper follows."""
        if not (terms := [target if self._translates else source for source, target in self.options.read_terms()]):
            return ()
        tokens = self.model.tokenizer(f" {', '.join(terms)}.".replace("<|", "< |"), add_special_tokens=False).input_ids
        if len(tokens) >= (most := self._positions // 2 - 1):
            raise UserError(f"{self.options.terms} has {len(tokens)} tokens, and Whisper takes {most}. Shorten it.")
        return self._ids["<|startofprev|>"], *tokens

    def _input(self, request: Request) -> tuple[Heard, int]:
        """A sentence that waited for its end gets the full window, as in offline use."""
        heard, length = super()._input(request)
        return replace(heard, states=self._full) if request.uncut else heard, length

    def _start(self, source: Heard, language: int | None = None) -> Tokens:
        ids, tags = self._ids, []
        if self._languages:
            language = language or self._languages[0]
            translates = self._translates and language != ids["<|en|>"]
            tags = [language, ids["<|translate|>" if translates else "<|transcribe|>"]]
        return *self._prompt, ids["<|startoftranscript|>"], *tags, ids["<|notimestamps|>"]

    def _most_output(self, source: Heard) -> int:
        return self._positions - len(self._start(source))

    def _encode(self, sources: Sequence[Heard]) -> Sequence[Any]:
        states = []
        for heard in sources:
            length = len(heard) * self.state_ms * SPEECH_RATE // 1000
            features = self._features(heard.samples, max_length=length, sampling_rate=SPEECH_RATE).input_features
            states.append(encode_sound(self._network.encoder, torch.from_numpy(np.asarray(features)))[0])
        return states

    def _decoder(self, requests: Sequence[Request], encodings: Sequence[Any], attention: bool) -> Decoder:
        return PretrainedDecoder(self._network.decoder, as_encoded(encodings), attention_heads=self._heads * attention)

    def _run_batch(self, batch: Sequence[Search], encodings: Sequence[Any], *settings: Any) -> Any:
        """Detect each sentence's language first, if none was given."""
        if len(self._languages) > 1:
            first = torch.full((len(batch), 1, 1), self._ids["<|startoftranscript|>"], device=self.device)
            best = self._decoder((), encodings, False).advance(first)[:, 0, 0, self._languages].argmax(1).tolist()
            starts = (self._start(one.source, self._languages[n]) for one, n in zip(batch, best, strict=True))
            batch = [replace(search, start=start) for search, start in zip(batch, starts, strict=True)]
        return super()._run_batch(batch, encodings, *settings)

    def _spell_out(self, search: Search, found: Continuation, beam: int) -> Continuation:
        request = search.request
        if len(search.source) < self._full and repeated_phrases(found.tokens, len(request.committed)):
            wide = replace(search.source, states=self._full)
            again = replace(search, source=wide, request=replace(request, source=wide, guess=()))
            found = self._run_to_the_end([again], beam, request.final and not request.committed)[again.request][0]
        return super()._spell_out(search, found, beam)
