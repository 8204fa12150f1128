"""Translates growing source prefixes with a fairseq Transformer or an ensemble, and processes the text for it."""

import hashlib
import html
import json
from collections.abc import Collection, Sequence
from dataclasses import astuple, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch

from fairseq_divslt.backends.alignment import places_in, units_of_pieces
from fairseq_divslt.backends.base import Request, TextPrefix, Tokens, too_long
from fairseq_divslt.backends.fairseq.checkpoint import PLAIN, OpenedCheckpoint, open_checkpoint
from fairseq_divslt.backends.language_tags import code_of, declared_language
from fairseq_divslt.backends.options import TranslatorOptions
from fairseq_divslt.backends.spelling import REMEMBERED_TEXTS, Spacing, Spelling, piece_bytes
from fairseq_divslt.backends.text_driver import TextDriver
from fairseq_divslt.corpora.text.parallel import SIDE_SUBWORD_MODEL, SUBWORD_MODEL, TextSettings
from fairseq_divslt.decoding.decoders import Decoder, Ensemble, as_encoded, padded, unpadded
from fairseq_divslt.decoding.layers import freeze
from fairseq_divslt.decoding.search import SpecialTokens
from fairseq_divslt.decoding.transformer import TransformerDecoder, encode
from fairseq_divslt.errors import UserError
from fairseq_divslt.models.text.wait_k import WaitKTransformer
from fairseq_divslt.storage.files import file_checksum
from fairseq_divslt.text.normalise import is_unspaced
from fairseq_divslt.text.subwords import WORD_START, SentencePieces, SubwordNmt, Subwords, WholeWords
from fairseq_divslt.text.tokenisers import SPLIT_HYPHEN, TextPipeline, build_tokeniser, is_unspaced_character
from fairseq_divslt.text.vocabulary import BOS, EOS, PAD, SPECIALS, UNK

_MOST_CHARACTERS = 100  # that a token can stand for, on average
_RAW_SHARE = 0.25  # in raw Japanese or Chinese fewer pieces follow a space; in text that is split into words, most do
_SUBWORD_FILES = {"--mt-bpe-codes": ("bpecodes", "*.code", "code"), "--mt-sentencepiece": ("*.model",)}

_UNSPACED = ("mecab", "unspaced")  # the tokenisers of text without spaces


class TranslationModel:
    """The networks that the `options` name, with the dictionaries and the two text pipelines that they share."""

    def __init__(self, options: TranslatorOptions) -> None:
        self.name = options.checkpoint
        self.paths = [Path(self.name)] if Path(self.name).exists() else list(map(Path, self.name.split(":")))
        first, *others = members = [open_checkpoint(path, options) for path in self.paths]
        for other in others:
            _check_alike(first, other)
        self.networks, self.network = [member.network for member in members], first.network
        self.task, self.framing, self.folders = first.task, first.framing, [member.folder for member in members]
        self.source_dictionary, self.target_dictionary = first.source_dictionary, first.target_dictionary
        self.source_lang, target_lang = _languages(options, first)
        source_subwords, target_subwords = _choose_subwords(options, first)
        self.settings = settings = _choose_settings(options, first, target_subwords, target_lang)
        source_tokeniser = build_tokeniser(settings.source_tokeniser, self.source_lang or settings.source_lang)
        self.source = TextPipeline(source_tokeniser, source_subwords, options.lowercase or settings.lowercase)
        target_tokeniser = build_tokeniser(settings.target_tokeniser, target_lang or settings.target_lang)
        self.target = TextPipeline(target_tokeniser, target_subwords, settings.lowercase)
        self._silent = {BOS, EOS, self.framing.start, *self.framing.forced}
        self.spelling = self._spelling()
        has_subwords = any(map(_is_subword, self.source_dictionary.symbols))
        self._expects_subwords = has_subwords and isinstance(source_subwords, WholeWords)
        self.framing_tokens = len(self.framing.before_source) + len(self.framing.after_source)
        self.most_source_tokens: int = min(network.encoder.max_positions() for network in self.networks)
        self.most_target_tokens: int = min(network.decoder.max_positions() for network in self.networks) - 1
        self.trained_wait, self.marks_prefixes = _trained_wait(first), first.marks_prefixes
        self.source_tokens = lru_cache(REMEMBERED_TEXTS)(self._source_tokens)
        self.source_units = lru_cache(REMEMBERED_TEXTS)(self._source_units)
        self.unreadable = lru_cache(REMEMBERED_TEXTS)(self._unreadable)

    def text_checksum(self) -> str:
        """Return a checksum of all that the data folder supplies, wherever that folder is."""
        subwords = dict.fromkeys([self.source.subwords, self.target.subwords])
        pieces = b"".join(side.model for side in subwords if isinstance(side, SentencePieces))
        symbols = self.source_dictionary.symbols, self.target_dictionary.symbols
        return hashlib.sha256(json.dumps([astuple(self.settings), *symbols]).encode() + pieces).hexdigest()

    def target_tokens(self, text: str) -> Tokens:
        """Encode the target `text`, without a tag or the end of sentence."""
        return tuple(map(self.target_dictionary.index, self.target.encode(text)))

    def pieces(self, tokens: Sequence[int]) -> list[str]:
        """Return the dictionary's symbols for the target `tokens`, without those that only frame a sentence."""
        return [self.target_dictionary[token] for token in tokens if token not in self._silent]

    def _spelling(self) -> Spelling:
        """Return how the target's tokens spell words, which depends on its subwords and its tokeniser."""
        subwords, symbols = self.target.subwords, self.target_dictionary.symbols
        tokeniser = self.settings.target_tokeniser
        if isinstance(subwords, SentencePieces):
            is_raw = tokeniser == "unspaced" or (tokeniser == "none" and is_raw_text(subwords, self.target_dictionary))
            spacing, pieces = Spacing.RAW if is_raw else Spacing.BEFORE, list(map(piece_bytes, symbols))
        else:
            joint = "@@ " if isinstance(subwords, SubwordNmt) else ""
            spacing, pieces = Spacing.AFTER, [f"{symbol} ".removesuffix(joint).encode() for symbol in symbols]
        for token in self._silent:
            pieces[token] = b""
        return Spelling(pieces, (EOS, self.framing.end), UNK, spacing, self.target.tokeniser.detokenise)

    def _source_tokens(self, text: str) -> Tokens:
        """Encode the source `text`, with any language tag and the end of sentence."""
        most = self.most_source_tokens - self.framing_tokens
        hopeless = len(text) > _MOST_CHARACTERS * most or text.count(" ") >= most  # and slow to tokenise
        pieces = [] if hopeless else self.source.encode(text)
        if hopeless or len(pieces) > most:
            raise too_long(text, most, self.name)
        if self._expects_subwords:
            self._check_subwords(pieces)
        return (*self.framing.before_source, *map(self.source_dictionary.index, pieces), *self.framing.after_source)

    def _source_units(self, source: TextPrefix) -> list[int | None]:
        """Return the unit of `source` that each of its tokens is part of, or None for a tag or the end of sentence."""
        units = units_of_pieces(list(map(_unmarked, self.source.encode(source.text))), source)
        return [*[None] * len(self.framing.before_source), *units, *[None] * len(self.framing.after_source)]

    def _unreadable(self, text: str) -> set[int]:
        """Return the places in `text` of the characters whose pieces the source dictionary lacks."""
        if UNK not in self.source_tokens(text):
            return set()
        pieces = [(html.unescape(_unmarked(p)), p not in self.source_dictionary) for p in self.source.encode(text)]
        visible = [place for place, character in enumerate(text) if not character.isspace()]
        spelled = "".join(character.lower()[0] for piece, _ in pieces for character in piece)
        places = places_in(spelled, "".join(text[place].lower()[0] for place in visible))
        lacked = [is_lacked for piece, is_lacked in pieces for _ in piece]
        return {visible[place] for place, is_lacked in zip(places, lacked, strict=True) if is_lacked}

    def _check_subwords(self, words: Sequence[str]) -> None:
        """Refuse raw text for a model of subwords whose subword model is not known. It would read it as unknowns."""
        unknown = next((word for word in words if len(word) > 1 and word not in self.source_dictionary), None)
        if unknown and not any(map(_is_subword, words)):
            found = [
                f" Its folder has {path}, for {flag}."
                for flag, patterns in _SUBWORD_FILES.items()
                for path in sorted(path for pattern in patterns for path in self.folders[0].glob(pattern))
            ]
            raise UserError(
                f"{self.name} reads subwords, and {unknown!r} is none of them. Give the model that splits text into "
                f"them, as --mt-sentencepiece or --mt-bpe-codes.{''.join(found[:2])}"
            )


def is_raw_text(subwords: Subwords, dictionary: Any) -> bool:
    """Tell whether SentencePiece saw any Japanese or Chinese in this `dictionary` as it is typed, without spaces."""
    if not isinstance(subwords, SentencePieces):
        return False
    counted = zip(dictionary.symbols, dictionary.count, strict=True)
    counts = [(max(n, 1), symbol.startswith(WORD_START)) for symbol, n in counted if is_unspaced_character(symbol[-1])]
    return sum(count for count, starts in counts if starts) <= _RAW_SHARE * sum(count for count, _ in counts)


def _is_subword(symbol: str) -> bool:
    return symbol.startswith(WORD_START) or symbol.endswith("@@")


def _unmarked(piece: str) -> str:
    return piece.removesuffix("@@").replace(WORD_START, "")


def _choose_subwords(options: TranslatorOptions, checkpoint: OpenedCheckpoint) -> tuple[Subwords, Subwords]:
    """Return the subword models of the source and the target, which are one object unless each side has its own."""

    def named(codes: Path | None, model: Path | None) -> Subwords | None:
        return SubwordNmt(codes) if codes else SentencePieces.load(model) if model else None

    def stored(name: str) -> Subwords | None:
        return SentencePieces.load(checkpoint.folder / name) if (checkpoint.folder / name).exists() else None

    source = named(options.bpe_codes, options.sentencepiece) or stored(SUBWORD_MODEL)
    target = named(options.target_bpe_codes, options.target_sentencepiece)
    if source is None:  # a data-bin that was derived from a model with one for each side
        source = stored(SIDE_SUBWORD_MODEL.format(checkpoint.settings.source_lang))
        target = target or stored(SIDE_SUBWORD_MODEL.format(checkpoint.settings.target_lang))
    if source is None and target is not None:
        raise UserError("the target has a subword model, but the source has none: give --mt-sentencepiece or codes.")
    source = source or WholeWords()
    return source, target or source


def _choose_settings(
    options: TranslatorOptions, checkpoint: OpenedCheckpoint, target: Subwords, target_lang: str | None
) -> TextSettings:
    """Return the folder's settings with the tokenisers that the `options` name, given the `target`'s subword model."""

    def named(tokeniser: str | None, dictionary: Any) -> str | None:
        splits_hyphens = SPLIT_HYPHEN in dictionary or WORD_START + SPLIT_HYPHEN in dictionary
        return "moses-hyphens" if splits_hyphens and tokeniser in ("moses", "moses-escaped") else tokeniser

    stored = checkpoint.settings
    is_raw = is_unspaced(target_lang or "") and is_raw_text(target, checkpoint.target_dictionary)
    usual = "unspaced" if is_raw and stored.target_tokeniser == "none" else stored.target_tokeniser
    of_source = named(options.source_tokenizer, checkpoint.source_dictionary) or stored.source_tokeniser
    of_target = named(options.target_tokenizer, checkpoint.target_dictionary) or usual
    return replace(stored, source_tokeniser=of_source, target_tokeniser=of_target)


def _languages(options: TranslatorOptions, checkpoint: OpenedCheckpoint) -> tuple[str | None, str | None]:
    """Return the codes of the two languages, where they are known."""
    source, target, name = checkpoint.settings.source_lang, checkpoint.settings.target_lang, str(checkpoint.path)
    if checkpoint.task != PLAIN:
        return code_of(source), code_of(target)
    source_lang = declared_language(options.source_lang, source, "--mt-source-lang", name)
    return source_lang, declared_language(options.target_lang, target, "--mt-target-lang", name)


def _trained_wait(checkpoint: OpenedCheckpoint) -> int:
    return checkpoint.network.decoder.k if isinstance(checkpoint.network, WaitKTransformer) else 0


def _check_alike(first: OpenedCheckpoint, other: OpenedCheckpoint) -> None:
    """Refuse two members of an ensemble whose probabilities cannot be averaged."""
    traits = {
        "directions": lambda member: (member.settings.source_lang, member.settings.target_lang),
        "dictionaries": lambda member: (member.source_dictionary.symbols, member.target_dictionary.symbols),
        "language tags": lambda member: member.framing,
        "marks for a prefix": lambda member: member.marks_prefixes,
        "values of --wait-k": _trained_wait,
    }
    for name, trait in traits.items():
        if trait(first) != trait(other):
            raise UserError(f"{first.path} and {other.path} have different {name}, so they cannot be an ensemble.")


class FairseqBackend(TextDriver):
    """Searches with the weights of one or more Transformers that were trained with fairseq."""

    def __init__(self, options: TranslatorOptions) -> None:
        options.refuse(["prompt"], "a fairseq model, which takes no prompt")
        self.options, self.model = options, TranslationModel(options)
        model, settings = self.model, self.model.settings
        self.source_lang = model.source_lang
        self.lowercases = settings.lowercase or "".join(model.target_dictionary.symbols[len(SPECIALS) :]).islower()
        is_raw = settings.source_tokeniser == "none" and is_raw_text(model.source.subwords, model.source_dictionary)
        self.takes_raw_text = is_raw or settings.source_tokeniser in _UNSPACED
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
