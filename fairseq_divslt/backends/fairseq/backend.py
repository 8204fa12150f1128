"""Translates growing source prefixes with a fairseq Transformer, forcing what it has committed."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import torch

from fairseq_divslt.backends.base import Request, TextPrefix, Tokens
from fairseq_divslt.backends.fairseq.model import TranslationModel, is_raw_text
from fairseq_divslt.backends.options import TranslatorOptions
from fairseq_divslt.backends.text_driver import TextDriver
from fairseq_divslt.decoding.decoders import Decoder, Ensemble, as_encoded, padded, unpadded
from fairseq_divslt.decoding.layers import freeze
from fairseq_divslt.decoding.search import SpecialTokens
from fairseq_divslt.decoding.transformer import TransformerDecoder, encode
from fairseq_divslt.storage.files import file_checksum
from fairseq_divslt.text.vocabulary import BOS, EOS, PAD, SPECIALS

_UNSPACED = ("mecab", "unspaced")  # the tokenisers of text without spaces


class FairseqBackend(TextDriver):
    """Searches with the weights of one or more Transformers that were trained with fairseq."""

    def __init__(self, options: TranslatorOptions) -> None:
        options.refuse(["prompt"], "a fairseq model, which takes no prompt")
        self.options, self.model = options, TranslationModel(options)
        model, settings = self.model, self.model.settings
        self.source_lang = model.source_lang
        self.lowercases = settings.lowercase or "".join(model.target_dictionary.symbols[len(SPECIALS) :]).islower()
        self.takes_raw_text = settings.source_tokeniser in _UNSPACED or (
            settings.source_tokeniser == "none" and is_raw_text(model.source.subwords, model.source_dictionary)
        )
        self.writes_spaces = settings.target_tokeniser not in _UNSPACED
        self.trained_wait, self.most_source_tokens = model.trained_wait, model.most_source_tokens
        self.spelling = model.spelling
        self.special, self.forced_first = SpecialTokens(ends=(model.framing.end,)), model.framing.forced
        self.prefix_end = BOS if model.marks_prefixes else None
        self.text_end = None if model.framing.end == EOS else EOS
        decoders = [network.decoder for network in model.networks]
        self._attention_layers = [options.attention_layer_of(len(decoder.layers)) for decoder in decoders]
        self.has_attention = all(decoder.layers[0].encoder_attn is not None for decoder in decoders)

    def to(self, device: torch.device, precision: str | None = None) -> None:
        super().to(device)
        precision = precision or self.options.precision
        self._frozen = [freeze(network, device, precision) for network in self.model.networks]

    def source_tokens(self, text: str) -> Tokens:
        return self.model.source_tokens(text)

    def source_units(self, source: TextPrefix) -> Sequence[int | None]:
        return self.model.source_units(source)

    def count_tokens(self, text: str) -> int:
        return len(self.model.source_tokens(text)) - self.model.framing_tokens

    def unreadable(self, text: str) -> Collection[int]:
        return self.model.unreadable(text)

    def identity(self) -> dict[str, Any]:
        paths = self.model.paths
        weights = paths[0] if len(paths) == 1 else ":".join(map(file_checksum, paths))
        return self.options.as_values() | {"mt_checkpoint": weights, "mt_data": self.model.text_checksum()}

    def files(self) -> list[Path]:
        return [*self.model.paths, *self.model.folders]

    def _start(self, source: Tokens) -> Tokens:
        return (self.model.framing.start,)

    def _most_output(self, source: Tokens) -> int:
        return self.model.most_target_tokens - len(self.forced_first)

    def _encode(self, sources: Sequence[Tokens]) -> Sequence[Any]:
        tokens = padded(sources, PAD, self.device)
        encoded = [encode(member.encoder, tokens, one_way=self.trained_wait > 0) for member in self._frozen]
        by_member = [unpadded(output["encoder_out"][0].transpose(0, 1), sources) for output in encoded]
        return list(zip(*by_member, strict=True))

    def _decoder(self, requests: Sequence[Request], encodings: Sequence[Any], attention: bool) -> Decoder:
        waits = torch.tensor([request.wait for request in requests], device=self.device) if requests[0].wait else None
        members = zip(self._frozen, zip(*encodings, strict=True), self._attention_layers, strict=True)
        decoders = [
            TransformerDecoder(member.decoder, as_encoded(states), 1.0, waits, layer if attention else None)
            for member, states, layer in members
        ]
        return Ensemble(decoders) if len(decoders) > 1 else decoders[0]
