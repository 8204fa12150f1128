"""Chooses a fairseq model's text processing from its flags and its folder, and checks that against its dictionaries."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

from fairseq_divslt.backends.fairseq_checkpoint import OpenedCheckpoint
from fairseq_divslt.backends.options import TranslatorOptions
from fairseq_divslt.corpora.text.parallel import SIDE_SUBWORD_MODEL, SUBWORD_MODEL, TextSettings
from fairseq_divslt.errors import UserError
from fairseq_divslt.text.normalise import is_unspaced
from fairseq_divslt.text.subwords import WORD_START, SentencePieces, SubwordNmt, Subwords, WholeWords
from fairseq_divslt.text.tokenisers import SPLIT_HYPHEN, is_unspaced_character

logger = logging.getLogger(__name__)

_RAW_SHARE = 0.25  # in raw Japanese or Chinese fewer pieces follow a space; in text that is split into words, most do
_SUBWORD_FILES = {"--mt-bpe-codes": ("bpecodes", "*.code", "code"), "--mt-sentencepiece": ("*.model",)}


def choose_subwords(options: TranslatorOptions, checkpoint: OpenedCheckpoint) -> tuple[Subwords, Subwords]:
    """Return the subword models of the source and the target, which are one object unless each side has its own."""
    folder, settings = checkpoint.folder, checkpoint.settings
    source = _named(options.bpe_codes, options.sentencepiece)
    target = _named(options.target_bpe_codes, options.target_sentencepiece)
    if source is None and (folder / SUBWORD_MODEL).exists():
        source = SentencePieces.load(folder / SUBWORD_MODEL)
    if source is None:
        source, target = _stored(folder, settings.source_lang), target or _stored(folder, settings.target_lang)
    if source is None and target is not None:
        raise UserError("the target has a subword model, but the source has none: give --mt-sentencepiece or codes.")
    if source is None:
        _warn_of_subwords(checkpoint)
        source = WholeWords()
    return source, target or source


def choose_settings(
    options: TranslatorOptions, checkpoint: OpenedCheckpoint, target: Subwords, target_lang: str | None
) -> TextSettings:
    """Return the folder's settings with the tokenisers that the `options` name, given the `target`'s subword model."""
    stored = checkpoint.settings
    is_raw = is_unspaced(target_lang or "") and was_trained_on_raw_text(target, checkpoint.target_dictionary)
    usual = "unspaced" if is_raw and stored.target_tokeniser == "none" else stored.target_tokeniser
    settings = replace(
        stored,
        source_tokeniser=options.source_tokenizer or stored.source_tokeniser,
        target_tokeniser=options.target_tokenizer or usual,
    )
    has_split_hyphens = {SPLIT_HYPHEN, WORD_START + SPLIT_HYPHEN} & checkpoint.source_dictionary.indices.keys()
    if has_split_hyphens and options.source_tokenizer in ("moses", "moses-escaped"):
        logger.warning("%s was trained with split hyphens: give --mt-source-tokenizer moses-hyphens.", checkpoint.path)
    return settings


def was_trained_on_raw_text(subwords: Subwords, dictionary: Any) -> bool:
    """Tell whether SentencePiece saw any Japanese or Chinese in this `dictionary` as it is typed, without spaces."""
    if not isinstance(subwords, SentencePieces):
        return False
    counts = [
        (max(count, 1), symbol.startswith(WORD_START))
        for symbol, count in zip(dictionary.symbols, dictionary.count, strict=True)
        if is_unspaced_character(symbol[-1])
    ]
    return sum(count for count, starts in counts if starts) <= _RAW_SHARE * sum(count for count, _ in counts)


def has_no_capitals(dictionary: Any) -> bool:
    """Tell whether the `dictionary` is of lower-cased text."""
    return "".join(dictionary.symbols[dictionary.nspecial :]).islower()


def _named(codes: Path | None, model: Path | None) -> Subwords | None:
    return SubwordNmt(codes) if codes else SentencePieces.load(model) if model else None


def _stored(folder: Path, language: str) -> Subwords | None:
    """Return the SentencePiece model of one side of a data-bin that was derived from a model with one for each."""
    path = folder / SIDE_SUBWORD_MODEL.format(language)
    return SentencePieces.load(path) if path.exists() else None


def _warn_of_subwords(checkpoint: OpenedCheckpoint) -> None:
    if any(symbol.startswith(WORD_START) or symbol.endswith("@@") for symbol in checkpoint.source_dictionary.symbols):
        found = [
            f" It has {path.name}, for {flag}."
            for flag, patterns in _SUBWORD_FILES.items()
            for path in sorted(path for pattern in patterns for path in checkpoint.folder.glob(pattern))
        ]
        logger.warning(
            "%s holds subwords, so the source must too, and latency will count them. "
            "For raw text give --mt-sentencepiece or --mt-bpe-codes.%s",
            checkpoint.folder,
            "".join(found[:2]),
        )
