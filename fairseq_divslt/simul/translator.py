"""Translates growing source prefixes with a full-sentence fairseq Transformer, forcing what it has committed."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from fairseq.data.data_utils import infer_language_pair
from fairseq.models.transformer import TransformerDecoderBase

from fairseq_divslt.checkpoints import Checkpoint
from fairseq_divslt.data.parallel import SUBWORD_MODEL, TextSettings, read_settings
from fairseq_divslt.decoding.beam_search import BeamSettings, beam_search
from fairseq_divslt.decoding.decoders import TransformerDecoder
from fairseq_divslt.errors import UserError
from fairseq_divslt.text.subwords import WORD_START, SentencePieces, SubwordNmt, Subwords, WholeWords
from fairseq_divslt.text.vocabulary import BOS, EOS

logger = logging.getLogger(__name__)

_FAIRSEQ_MAX_LENGTH = 200  # the default --max-len-b of fairseq-generate


@dataclass(frozen=True)
class TranslatorOptions:
    """What is None comes from the checkpoint or its data folder."""

    checkpoint: Path
    data: Path | None = None
    source_tokeniser: str | None = None
    target_tokeniser: str | None = None
    sentencepiece: Path | None = None
    bpe_codes: Path | None = None
    lowercase: bool = False
    beam: int = 4
    length_penalty: float = 1.0
    max_length_a: float = 2.0  # the output for n source tokens has at most a * n + b
    max_length_b: int = 10


class Translator:
    def __init__(self, options: TranslatorOptions) -> None:
        self._options = options
        self.model, task, folder, stored = _load(options)
        self._source_ids, self._target_ids = task.source_dictionary, task.target_dictionary
        self.settings = replace(
            stored,
            source_tokeniser=options.source_tokeniser or stored.source_tokeniser,
            target_tokeniser=options.target_tokeniser or stored.target_tokeniser,
            lowercase=options.lowercase or stored.lowercase,
        )
        subwords = _subwords(options, folder, self._source_ids.symbols)
        self.source, self.target = self.settings.pipelines(subwords)
        marks_starts = isinstance(subwords, SentencePieces) and self.settings.target_tokeniser != "unspaced"
        self._inside_word = torch.tensor([marks_starts and s[0] != WORD_START for s in self._target_ids.symbols])
        self._inside_word[EOS] = False

    @torch.no_grad()
    def extend(self, words: Sequence[str], committed: Sequence[int], final: bool, only: bool = False) -> list[int]:
        """`committed` followed by the best continuation for the source `words`, which may be empty.

        The continuation starts a new word and, unless it is `final`, ends one. If it is the sentence's `only`
        chunk, it is what `fairseq-generate` gives.
        """
        options, device = self._options, next(self.model.parameters()).device
        source = [*map(self._source_ids.index, self.source.encode(" ".join(words))), EOS]
        if len(source) > (most := self.model.encoder.max_positions()):
            raise UserError(
                f"the source line that starts {' '.join(words[:8])!r} has over {most} tokens, which is all that "
                f"{options.checkpoint} takes. Split it into sentences."
            )
        limit = max(int(options.max_length_a * len(source)) + options.max_length_b, _FAIRSEQ_MAX_LENGTH * only)
        encoded = self.model.encoder(torch.tensor([source], device=device), torch.tensor([len(source)], device=device))
        hypotheses = beam_search(
            TransformerDecoder(self.model.decoder, encoded),
            BeamSettings(options.beam, min_length=int(final), length_penalty=options.length_penalty),
            [min(limit, self.model.max_decoder_positions() - 1)],
            prefix=committed,
            banned_after_prefix=self._inside_word.to(device) if committed else None,
        )[0]
        if not hypotheses:
            raise UserError(f"{options.checkpoint} gives no translation a finite score: its training has diverged.")
        tokens = hypotheses[0].tokens[:-1]
        while not final and len(tokens) > len(committed) and not self.target.ends_word(self._pieces(tokens)):
            tokens.pop()
        return tokens

    def text(self, tokens: Sequence[int]) -> str:
        return self.target.decode(self._pieces(tokens))

    def _pieces(self, tokens: Sequence[int]) -> list[str]:
        return [self._target_ids[token] for token in tokens if token != BOS]


def _load(options: TranslatorOptions) -> tuple[Any, Any, Path, TextSettings]:
    checkpoint = Checkpoint(options.checkpoint)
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
    if not isinstance(model.decoder, TransformerDecoderBase):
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
