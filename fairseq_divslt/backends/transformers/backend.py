"""Translates growing source prefixes with a Hugging Face encoder-decoder or chat model."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import torch

from fairseq_divslt.backends.base import Request, TextPrefix, Tokens
from fairseq_divslt.backends.options import FAIRSEQ_ONLY, TranslatorOptions
from fairseq_divslt.backends.text_driver import TextDriver
from fairseq_divslt.backends.transformers.model import TransformersModel
from fairseq_divslt.backends.transformers.tokens import TransformersTokens
from fairseq_divslt.decoding.decoders import GAP, CausalDecoder, Decoder, as_encoded, padded, unpadded
from fairseq_divslt.decoding.transformer import PretrainedDecoder, encode_pretrained
from fairseq_divslt.text.normalise import is_unspaced

_USUAL_POSITIONS = 512  # T5 has no limit of its own, and was trained on so many
_MOST_POSITIONS = 4096  # a sentence needs no more, and attention's memory grows with the square


class TransformersBackend(TextDriver):
    """Searches with a model of transformers. Its options are checked at once, and `to` reads its weights."""

    def __init__(self, options: TranslatorOptions, model: TransformersModel) -> None:
        options.refuse(FAIRSEQ_ONLY, "a Hugging Face model, which brings its own tokenizer")
        self.options, self.model = options, model
        config, self.told_of = model.text_config, ("terms", "context") * model.is_chat
        self._positions = min(getattr(config, "max_position_embeddings", None) or _USUAL_POSITIONS, _MOST_POSITIONS)
        most = self._positions // 2 if model.is_chat else self._positions  # a chat model's output needs room too
        self._tokens = TransformersTokens(options, model, most)
        self.most_source_tokens = most - self._tokens.overhead
        self.source_lang, self.writes_spaces = self._tokens.source_lang, not is_unspaced(self._tokens.target_lang or "")
        self.special, self.no_repeat_ngram = model.special_tokens(), model.generation.no_repeat_ngram_size or 0
        separate = not getattr(config, "share_encoder_decoder_embeddings", True)
        self.spelling = self._tokens.spelling(
            config.decoder_vocab_size if separate else config.vocab_size, self.special.ends
        )
        self.has_attention = not model.is_chat
        if self.has_attention:
            self._layer = options.attention_layer_of(
                getattr(config, "num_decoder_layers", None) or config.decoder_layers
            )
        else:
            options.refuse(["attention_layer"], "a chat model, which has no cross-attention")
        self._ready_for: tuple[torch.device, str] | None = None

    def to(self, device: torch.device, precision: str | None = None) -> None:
        wanted = device, precision or self.options.precision
        if wanted != self._ready_for:
            self._network = self.model.load(*wanted)
            self._ready_for = wanted
            super().to(device)

    def source_tokens(self, text: str) -> Tokens:
        return self._tokens.tokens(text)

    def _input(self, request: Request) -> tuple[Tokens, int]:
        source, length = super()._input(request)
        earlier = request.source.earlier
        return self._tokens.after(earlier, request.source.text) if earlier else source, length

    def source_units(self, source: TextPrefix) -> Sequence[int | None]:
        return self._tokens.units(source)

    def count_tokens(self, text: str) -> int:
        return self._tokens.count(text)

    def unreadable(self, text: str) -> Collection[int]:
        return self._tokens.unreadable(text)

    def identity(self) -> dict[str, Any]:
        return self.options.as_values() | {"mt_checkpoint": self.model.version()}

    def files(self) -> list[Path]:
        return self.model.folders

    def _start(self, source: Tokens) -> Tokens:
        return source if self.model.is_chat else self._tokens.start

    def _most_output(self, source: Tokens) -> int:
        return self._positions - len(self._start(source))

    def _encode(self, sources: Sequence[Tokens]) -> Sequence[Any]:
        if self.model.is_chat:
            return sources
        return unpadded(encode_pretrained(self._network.encoder, padded(sources, GAP, self.device)), sources)

    def _decoder(self, requests: Sequence[Request], encodings: Sequence[Any], attention: bool) -> Decoder:
        if self.model.is_chat:
            penalty = self.model.generation.repetition_penalty or 1.0
            return CausalDecoder(self._network, len(requests), self.device, penalty)
        layer = self._layer if attention else None
        return PretrainedDecoder(self._network.decoder, as_encoded(encodings), attention_layer=layer)
