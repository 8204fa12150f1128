"""A fairseq translation checkpoint with its text processing: words to tokens, and tokens to text."""

import hashlib
import json
import logging
from collections.abc import Sequence
from dataclasses import astuple, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from fairseq.data.data_utils import infer_language_pair
from fairseq.models.transformer import TransformerDecoderBase, TransformerEncoderBase

from fairseq_divslt.backends.alignment import units_of_pieces
from fairseq_divslt.backends.base import TextPrefix, Tokens
from fairseq_divslt.backends.options import TranslatorOptions
from fairseq_divslt.compat.checkpoints import Checkpoint
from fairseq_divslt.corpora.text.parallel import SUBWORD_MODEL, TextSettings, read_settings
from fairseq_divslt.errors import UserError
from fairseq_divslt.models.text.wait_k import WaitKTransformer
from fairseq_divslt.text.subwords import WORD_START, SentencePieces, SubwordNmt, Subwords, WholeWords
from fairseq_divslt.text.vocabulary import BOS, EOS

logger = logging.getLogger(__name__)

_MOST_CHARACTERS = 100  # that a token can stand for, on average
_REMEMBERED = 1 << 15  # texts: the settings of a sweep ask for the same ones, and Moses is slow


class TranslationModel:
    def __init__(self, options: TranslatorOptions) -> None:
        self.path = Path(options.checkpoint)
        self.network, task, self.folder, stored = _load(options)
        self.source_dictionary, self.target_dictionary = task.source_dictionary, task.target_dictionary
        self.settings = replace(
            stored,
            source_tokeniser=options.source_tokenizer or stored.source_tokeniser,
            target_tokeniser=options.target_tokenizer or stored.target_tokeniser,
        )
        subwords = _subwords(options, self.folder, self.source_dictionary.symbols)
        source, self.target = self.settings.pipelines(subwords)
        self.source = replace(source, lowercase=options.lowercase or source.lowercase)
        self.marks_word_starts = isinstance(subwords, SentencePieces) and self.settings.target_tokeniser != "unspaced"
        self.inside_word = [self.marks_word_starts and s[0] != WORD_START for s in self.target_dictionary.symbols]
        self.inside_word[EOS] = False
        self.most_source_tokens: int = self.network.encoder.max_positions()
        self.most_target_tokens: int = self.network.max_decoder_positions() - 1
        self.trained_wait: int = self.network.decoder.k if isinstance(self.network, WaitKTransformer) else 0
        self.source_tokens = lru_cache(_REMEMBERED)(self._source_tokens)
        self.text = lru_cache(_REMEMBERED)(self._text)
        self._ends_word = lru_cache(_REMEMBERED)(lambda tokens: self.target.ends_word(self.pieces(tokens)))

    def text_checksum(self) -> str:
        """Of all that the data folder supplies, wherever that is."""
        pieces = self.source.subwords.model if isinstance(self.source.subwords, SentencePieces) else b""
        symbols = self.source_dictionary.symbols, self.target_dictionary.symbols
        return hashlib.sha256(json.dumps([astuple(self.settings), *symbols]).encode() + pieces).hexdigest()

    def _source_tokens(self, text: str) -> Tokens:
        """Encode the source `text`, with the end of sentence."""
        most = self.most_source_tokens
        hopeless = len(text) > _MOST_CHARACTERS * most or text.count(" ") + 1 >= most  # and slow to tokenise
        pieces = [] if hopeless else self.source.encode(text)
        if hopeless or len(pieces) >= most:
            raise UserError(
                f"the source line that starts {text[:60]!r} has over {most - 1} tokens, which is all "
                f"that {self.path} takes. Split it into sentences."
            )
        return (*map(self.source_dictionary.index, pieces), EOS)

    def source_units(self, source: TextPrefix) -> list[int | None]:
        """Return the unit of `source` that each of its tokens is part of, and None for the end of sentence."""
        pieces = [piece.removesuffix("@@").replace(WORD_START, "") for piece in self.source.encode(source.text)]
        return [*units_of_pieces(pieces, source), None]

    def target_tokens(self, text: str) -> Tokens:
        return tuple(map(self.target_dictionary.index, self.target.encode(text)))

    def _text(self, tokens: Tokens) -> str:
        return self.target.decode(self.pieces(tokens))

    def pieces(self, tokens: Sequence[int]) -> list[str]:
        return [self.target_dictionary[token] for token in tokens if token != BOS]

    def is_word_end(self, tokens: Tokens, end: int) -> bool:
        return not (end < len(tokens) and self.inside_word[tokens[end]]) and self._ends_word(tokens[:end])


def _load(options: TranslatorOptions) -> tuple[Any, Any, Path, TextSettings]:
    checkpoint = Checkpoint(Path(options.checkpoint))
    config = checkpoint.task_config
    not_ours = UserError(f"{options.checkpoint} is not a Transformer trained with fairseq's translation task.")
    if config._name != "translation":
        raise not_ours
    folder = options.data or Path(config.data.split(":")[0])
    stored = read_settings(folder)
    if not (config.source_lang and config.target_lang) and folder.is_dir():
        pair = (stored.source_lang, stored.target_lang) if stored else infer_language_pair(str(folder))
        config.source_lang, config.target_lang = pair
    if not all((folder / f"dict.{lang}.txt").is_file() for lang in (config.source_lang, config.target_lang)):
        raise UserError(f"{folder} lacks the dictionaries of {options.checkpoint}. Give its data-bin as --mt-data.")
    config.data = str(folder)
    try:
        model, task = checkpoint.build()
    except RuntimeError as error:
        if "size mismatch" not in str(error):
            raise
        raise UserError(f"the dictionaries in {folder} do not fit {options.checkpoint}. Check --mt-data.") from None
    if not (isinstance(model.encoder, TransformerEncoderBase) and isinstance(model.decoder, TransformerDecoderBase)):
        raise not_ours
    stored = stored or TextSettings(config.source_lang, config.target_lang)
    return model, task, folder, stored if stored.source_lang == config.source_lang else stored.reversed()


def _subwords(options: TranslatorOptions, folder: Path, symbols: Sequence[str]) -> Subwords:
    if options.bpe_codes:
        return SubwordNmt(options.bpe_codes)
    if options.sentencepiece or (folder / SUBWORD_MODEL).exists():
        return SentencePieces.load(options.sentencepiece or folder / SUBWORD_MODEL)
    if any(symbol.startswith(WORD_START) or symbol.endswith("@@") for symbol in symbols):
        logger.warning(
            "%s holds subwords, so the source must too, and latency will count them. "
            "For raw text give --mt-sentencepiece or --mt-bpe-codes.",
            folder,
        )
    return WholeWords()
