"""A fairseq translation model, or an ensemble, with its text processing: text to tokens, and tokens to text."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import astuple
from functools import lru_cache
from pathlib import Path

from fairseq_divslt.backends.alignment import units_of_pieces
from fairseq_divslt.backends.base import REMEMBERED_TEXTS, TextPrefix, Tokens, too_long
from fairseq_divslt.backends.fairseq_checkpoint import OpenedCheckpoint, open_checkpoint
from fairseq_divslt.backends.fairseq_tasks import PLAIN
from fairseq_divslt.backends.fairseq_text import choose_settings, choose_subwords
from fairseq_divslt.backends.language_tags import code_of, declared_language
from fairseq_divslt.backends.options import TranslatorOptions
from fairseq_divslt.errors import UserError
from fairseq_divslt.models.text.wait_k import WaitKTransformer
from fairseq_divslt.text.subwords import WORD_START, SentencePieces
from fairseq_divslt.text.tokenisers import SPLIT_HYPHEN, TextPipeline, build_tokeniser
from fairseq_divslt.text.vocabulary import BOS, EOS

_MOST_CHARACTERS = 100  # that a token can stand for, on average


class TranslationModel:
    """The networks that the `options` name, with the dictionaries and the two text pipelines that they share.

    `network` is the first of `networks`. `inside_word` tells of each target token whether it joins the word before it.
    """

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
        source_subwords, target_subwords = choose_subwords(options, first)
        self.settings = settings = choose_settings(options, first, target_subwords, target_lang)
        self.source = TextPipeline(
            build_tokeniser(settings.source_tokeniser, self.source_lang or settings.source_lang),
            source_subwords,
            options.lowercase or settings.lowercase,
        )
        target_tokeniser = build_tokeniser(settings.target_tokeniser, target_lang or settings.target_lang)
        self.target = TextPipeline(target_tokeniser, target_subwords, settings.lowercase)
        self.marks_word_starts = isinstance(target_subwords, SentencePieces) and settings.target_tokeniser != "unspaced"
        self.inside_word = list(map(self._is_inside_word, self.target_dictionary.symbols))
        self.inside_word[EOS] = self.inside_word[self.framing.end] = False
        self._silent = {BOS, EOS, self.framing.start, *self.framing.forced}
        self.framing_tokens = len(self.framing.before_source) + len(self.framing.after_source)
        self.most_source_tokens: int = min(network.encoder.max_positions() for network in self.networks)
        self.most_target_tokens: int = min(network.decoder.max_positions() for network in self.networks) - 1
        self.trained_wait, self.marks_prefixes = _trained_wait(first), first.marks_prefixes
        self.source_tokens = lru_cache(REMEMBERED_TEXTS)(self._source_tokens)
        self.source_units = lru_cache(REMEMBERED_TEXTS)(self._source_units)
        self.text = lru_cache(REMEMBERED_TEXTS)(lambda tokens: self.target.decode(self.pieces(tokens)))
        self._ends_word = lru_cache(REMEMBERED_TEXTS)(lambda tokens: self.target.ends_word(self.pieces(tokens)))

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

    def is_word_end(self, tokens: Tokens, end: int) -> bool:
        """Tell whether the first `end` of `tokens` finish with a whole word."""
        return not (end < len(tokens) and self.inside_word[tokens[end]]) and self._ends_word(tokens[:end])

    def _is_inside_word(self, symbol: str) -> bool:
        if self.settings.target_tokeniser == "moses-hyphens" and symbol.lstrip(WORD_START) == SPLIT_HYPHEN:
            return True
        return self.marks_word_starts and symbol[0] != WORD_START

    def _source_tokens(self, text: str) -> Tokens:
        """Encode the source `text`, with any language tag and the end of sentence."""
        most = self.most_source_tokens - self.framing_tokens
        hopeless = len(text) > _MOST_CHARACTERS * most or text.count(" ") >= most  # and slow to tokenise
        pieces = [] if hopeless else self.source.encode(text)
        if hopeless or len(pieces) > most:
            raise too_long(text, most, self.name)
        return (*self.framing.before_source, *map(self.source_dictionary.index, pieces), *self.framing.after_source)

    def _source_units(self, source: TextPrefix) -> list[int | None]:
        """Return the unit of `source` that each of its tokens is part of, or None for a tag or the end of sentence."""
        pieces = [piece.removesuffix("@@").replace(WORD_START, "") for piece in self.source.encode(source.text)]
        units = units_of_pieces(pieces, source)
        return [*[None] * len(self.framing.before_source), *units, *[None] * len(self.framing.after_source)]


def _languages(options: TranslatorOptions, checkpoint: OpenedCheckpoint) -> tuple[str | None, str | None]:
    """Return the codes of the two languages, where they are known."""
    source, target, name = checkpoint.settings.source_lang, checkpoint.settings.target_lang, str(checkpoint.path)
    if checkpoint.task != PLAIN:
        return code_of(source), code_of(target)
    return (
        declared_language(options.source_lang, source, "--mt-source-lang", name),
        declared_language(options.target_lang, target, "--mt-target-lang", name),
    )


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
