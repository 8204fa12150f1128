"""Translates growing source prefixes with a fairseq Transformer, forcing what it has committed."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fairseq_divslt.backends.base import Request, TextPrefix, Tokens
from fairseq_divslt.backends.fairseq_model import TranslationModel
from fairseq_divslt.backends.options import TranslatorOptions
from fairseq_divslt.backends.searching import SearchingBackend, as_encoded, padded, unpadded
from fairseq_divslt.backends.token_spelling import STOPS
from fairseq_divslt.decoding.decoders import PrefixDecoder, TransformerDecoder
from fairseq_divslt.decoding.encoder import encode
from fairseq_divslt.decoding.frozen import freeze
from fairseq_divslt.text.subwords import WORD_START
from fairseq_divslt.text.vocabulary import EOS, PAD

_UNSPACED = ("mecab", "unspaced")  # the tokenisers of text without spaces


class FairseqBackend(SearchingBackend):
    """Searches with the weights of a Transformer that was trained with fairseq's translation task."""

    def __init__(self, options: TranslatorOptions) -> None:
        options.refuse(["prompt"], "a fairseq model, which takes no prompt")
        self.options, self.model = options, TranslationModel(options)
        settings = self.model.settings
        self.source_lang, self.lowercases = settings.source_lang, settings.lowercase
        self.takes_raw_text = settings.source_tokeniser in _UNSPACED
        self.writes_spaces = settings.target_tokeniser not in _UNSPACED
        self.trained_wait, self.most_source_tokens = self.model.trained_wait, self.model.most_source_tokens
        self.marks_word_starts, self.vocabulary_size = self.model.marks_word_starts, len(self.model.inside_word)
        layers = self.model.network.decoder.layers
        self._choose_attention_layer(len(layers))
        self.has_attention = layers[self.attention_layer].encoder_attn is not None

    def to(self, device: torch.device, precision: str | None = None) -> None:
        self.device = device
        self._inside_word = torch.tensor(self.model.inside_word, device=device)
        self._frozen = freeze(self.model.network, device, precision or self.options.precision)

    def source_tokens(self, text: str) -> Tokens:
        return self.model.source_tokens(text)

    def source_units(self, source: TextPrefix) -> Sequence[int | None]:
        return self.model.source_units(source)

    def count_tokens(self, text: str) -> int:
        return len(self.model.source_tokens(text)) - 1

    def text(self, tokens: Tokens) -> str:
        return self.model.text(tokens)

    def continues_word(self, token: int) -> bool:
        return self.model.inside_word[token]

    def is_word_end(self, tokens: Tokens, end: int) -> bool:
        return self.model.is_word_end(tokens, end)

    def is_stop(self, token: int) -> bool:
        return not self.model.target_dictionary[token].strip(STOPS + WORD_START)

    def identity(self) -> dict[str, Any]:
        return self.options.as_values() | {"mt_checkpoint": self.model.path, "mt_data": self.model.text_checksum()}

    def _start(self, source: Tokens) -> Tokens:
        return (EOS,)

    def _most_output(self, source: Tokens) -> int:
        return self.model.most_target_tokens

    def _encode(self, sources: Sequence[Tokens]) -> Sequence[Any]:
        encoded = encode(self._frozen.encoder, padded(sources, PAD, self.device), one_way=self.trained_wait > 0)
        return unpadded(encoded["encoder_out"][0].transpose(0, 1), sources)

    def _decoder(self, requests: Sequence[Request], encodings: Sequence[Any], layer: int | None) -> PrefixDecoder:
        waits = torch.tensor([request.wait for request in requests], device=self.device) if requests[0].wait else None
        return TransformerDecoder(self._frozen.decoder, as_encoded(encodings), waits=waits, attention_layer=layer)

    def _banned_first(self, requests: Sequence[Request]) -> Tensor:
        return self._inside_word
