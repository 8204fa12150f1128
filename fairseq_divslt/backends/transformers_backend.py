"""Translates growing source prefixes with a Hugging Face encoder-decoder or chat model."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from fairseq_divslt.backends.base import Request, TextPrefix, Tokens
from fairseq_divslt.backends.options import FAIRSEQ_ONLY, TranslatorOptions
from fairseq_divslt.backends.searching import SearchingBackend
from fairseq_divslt.backends.token_spelling import TokenSpelling
from fairseq_divslt.backends.transformers_input import TransformersInput
from fairseq_divslt.backends.transformers_model import TransformersModel
from fairseq_divslt.decoding.decoders import PrefixDecoder
from fairseq_divslt.decoding.padding import as_encoded, padded, unpadded
from fairseq_divslt.decoding.pretrained import GAP, CausalDecoder, PretrainedDecoder, encode_pretrained
from fairseq_divslt.errors import UserError
from fairseq_divslt.text.normalise import is_unspaced

_USUAL_POSITIONS = 512  # T5 has no limit of its own, and was trained on so many
_MOST_POSITIONS = 4096  # a sentence needs no more, and attention's memory grows with the square


class TransformersBackend(SearchingBackend):
    """Searches with a model of transformers. Its options are checked at once, and `to` reads its weights."""

    marks_word_starts = True

    def __init__(self, options: TranslatorOptions) -> None:
        options.refuse(FAIRSEQ_ONLY, "a Hugging Face model, which brings its own tokenizer")
        self.options, self.model = options, TransformersModel(options.checkpoint)
        model, config = self.model, self.model.text_config
        self._positions = min(getattr(config, "max_position_embeddings", None) or _USUAL_POSITIONS, _MOST_POSITIONS)
        most = self._positions // 2 if model.is_chat else self._positions  # a chat model's output needs room too
        self._input = TransformersInput(options, model.tokenizer, model.config, model.generation, most)
        self.most_source_tokens = most - self._input.overhead
        self.source_lang, self.writes_spaces = self._input.source_lang, not is_unspaced(self._input.target_lang or "")
        self.special, self.no_repeat_ngram = model.special_tokens(), model.generation.no_repeat_ngram_size or 0
        separate = not getattr(config, "share_encoder_decoder_embeddings", True)
        self.vocabulary_size = config.decoder_vocab_size if separate else config.vocab_size
        self._spelling = TokenSpelling(model.tokenizer, self.vocabulary_size, self.special.ends)
        if not any(spelling.startswith(b" ") for spelling in self._spelling.spellings):
            raise UserError(f"{model.name} has a tokenizer that is neither SentencePiece nor a byte-level BPE.")
        self.has_attention = not model.is_chat
        if self.has_attention:
            self._layer = self._attention_layer(getattr(config, "num_decoder_layers", None) or config.decoder_layers)
        else:
            options.refuse(["attention_layer"], "a chat model, which has no cross-attention")
        self._ready_for: tuple[torch.device, str] | None = None

    def to(self, device: torch.device, precision: str | None = None) -> None:
        wanted = device, precision or self.options.precision
        if wanted != self._ready_for:
            self._network, self._screen = self.model.load(*wanted, is_greedy=self.options.beam == 1)
            self._inside_word = torch.tensor(self._spelling.inside_word, device=device)
            self.device, self._ready_for = device, wanted

    def source_tokens(self, text: str) -> Tokens:
        return self._input.tokens(text)

    def source_units(self, source: TextPrefix) -> Sequence[int | None]:
        return self._input.units(source)

    def count_tokens(self, text: str) -> int:
        return self._input.count(text)

    def text(self, tokens: Tokens) -> str:
        return self._spelling.text(tokens)

    def continues_word(self, token: int) -> bool:
        return self._spelling.inside_word[token]

    def is_word_end(self, tokens: Tokens, end: int) -> bool:
        return self._spelling.is_word_end(tokens, end)

    def is_stop(self, token: int) -> bool:
        return self._spelling.is_stop(token)

    def identity(self) -> dict[str, Any]:
        return self.options.as_values() | {"mt_checkpoint": self.model.version()}

    def files(self) -> list[Path]:
        return [self.model.folder]

    def _start(self, source: Tokens) -> Tokens:
        return source if self.model.is_chat else self._input.start

    def _most_output(self, source: Tokens) -> int:
        return self._positions - len(self._start(source))

    def _encode(self, sources: Sequence[Tokens]) -> Sequence[Any]:
        if self.model.is_chat:
            return sources
        return unpadded(encode_pretrained(self._network.encoder, padded(sources, GAP, self.device)), sources)

    def _decoder(self, requests: Sequence[Request], encodings: Sequence[Any], attention: bool) -> PrefixDecoder:
        if self.model.is_chat:
            penalty = self.model.generation.repetition_penalty or 1.0
            return CausalDecoder(self._network, len(requests), self.device, penalty)
        layer = self._layer if attention else None
        return PretrainedDecoder(self._network.decoder, as_encoded(encodings), attention_layer=layer)

    def _is_word_open(self, committed: Tokens) -> bool:
        return not self._spelling.ends_unspaced(committed)
