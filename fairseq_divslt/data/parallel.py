"""Parallel text to a fairseq data-bin, with a record of how it was tokenised."""

import logging
import random
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from itertools import zip_longest
from pathlib import Path

from fairseq_divslt.errors import UserError
from fairseq_divslt.files import MANIFEST, atomic_folder, iter_lines, read_manifest, write_manifest
from fairseq_divslt.text.pipeline import TextPipeline
from fairseq_divslt.text.subwords import SentencePieces, Subwords, WholeWords
from fairseq_divslt.text.tokenisers import build_tokeniser
from fairseq_divslt.text.vocabulary import EOS, SPECIALS, UNK, by_frequency

logger = logging.getLogger(__name__)

SUBWORD_MODEL = "sentencepiece.model"
_FORMAT, _VERSION = "parallel-text", 1
_BPE_SAMPLE = 2_000_000  # pairs; SentencePiece holds its training text in memory


@dataclass(frozen=True)
class TextSettings:
    source_lang: str
    target_lang: str
    source_tokeniser: str = "none"
    target_tokeniser: str = "none"
    lowercase: bool = False

    def reversed(self) -> "TextSettings":
        """fairseq trains either direction from one data-bin."""
        return TextSettings(
            self.target_lang, self.source_lang, self.target_tokeniser, self.source_tokeniser, self.lowercase
        )

    def pipelines(self, subwords: Subwords) -> tuple[TextPipeline, TextPipeline]:
        return (
            TextPipeline(build_tokeniser(self.source_tokeniser, self.source_lang), subwords, self.lowercase),
            TextPipeline(build_tokeniser(self.target_tokeniser, self.target_lang), subwords, self.lowercase),
        )


def read_settings(folder: Path) -> TextSettings | None:
    """How a data-bin was tokenised, or None for one that `fairseq-preprocess` made."""
    if not (folder / MANIFEST).exists():
        return None
    return TextSettings(**read_manifest(folder, _FORMAT, _VERSION, "divslt simul prepare")["settings"])


def source_pipeline(folder: Path) -> TextPipeline | None:
    """What turns raw source text into a data-bin's pieces, if it has a record of that."""
    settings, model = read_settings(folder), folder / SUBWORD_MODEL
    if settings is None:
        return None
    return settings.pipelines(SentencePieces.load(model) if model.exists() else WholeWords())[0]


def prepare_parallel(
    splits: Mapping[str, tuple[Path, Path]], settings: TextSettings, vocab_size: int, drop_empty: bool, out: Path
) -> None:
    """Tokenise each split's (source, target) files, learn a joint BPE, and binarise. Size 0 keeps whole words."""
    langs = settings.source_lang, settings.target_lang
    if langs[0] == langs[1]:
        raise UserError("--source-lang and --target-lang are the same, and fairseq names its files by them.")
    pipelines = settings.pipelines(WholeWords())
    with atomic_folder(out) as folder:
        sizes = {split: _check_pairs(*paths, drop_empty) for split, paths in splits.items()}
        text = {split: [folder / f"{split}.{lang}" for lang in langs] for split in splits}
        for split, paths in splits.items():
            logger.info("tokenising %s: %d pairs", split, sizes[split])
            with text[split][0].open("w", encoding="utf-8") as src, text[split][1].open("w", encoding="utf-8") as tgt:
                for source, target in zip(*map(iter_lines, paths), strict=False):  # one may end in blank lines
                    if source.strip() and target.strip():
                        print(pipelines[0].words(source), file=src)
                        print(pipelines[1].words(target), file=tgt)

        subwords: Subwords = WholeWords()
        if vocab_size:
            subwords = pieces = SentencePieces.train(_sample(text["train"], sizes["train"]), vocab_size)
            (folder / SUBWORD_MODEL).write_bytes(pieces.model)
        counts = Counter(piece for path in text["train"] for line in iter_lines(path) for piece in subwords.split(line))
        symbols = by_frequency(counts)
        ids = {symbol: index for index, symbol in enumerate(symbols, len(SPECIALS))}
        for side, lang in enumerate(langs):
            entries = "".join(f"{symbol} {counts[symbol]}\n" for symbol in symbols)
            (folder / f"dict.{lang}.txt").write_text(entries, encoding="utf-8")
            for split in splits:
                _binarise(text[split][side], subwords, ids, folder / f"{split}.{langs[0]}-{langs[1]}.{lang}")
                text[split][side].unlink()
        write_manifest(folder, _FORMAT, _VERSION, {"settings": asdict(settings)})
    logger.info("wrote %s, with a joint vocabulary of %d", out, len(symbols))


def _check_pairs(source: Path, target: Path, drop_empty: bool) -> int:
    """Count the pairs of two line-aligned files, checking that they are aligned."""
    pairs = dropped = 0
    for number, lines in enumerate(zip_longest(iter_lines(source), iter_lines(target)), 1):
        empty = [not (line or "").strip() for line in lines]
        if not any(empty):
            pairs += 1
            continue
        blank, other = (source, target) if empty[0] else (target, source)
        if all(empty) or (drop_empty and None not in lines):
            dropped += 1
        elif None in lines:
            raise UserError(f"{blank} ends before line {number} of {other}. The two files must be aligned by line.")
        else:
            raise UserError(
                f"{blank}, line {number}: empty, but that line of {other} is not. "
                "Check that the files are aligned, or pass --drop-empty."
            )
    if not pairs:
        raise UserError(f"{source} and {target} hold no sentence pairs.")
    if dropped:
        logger.warning("%s: left out %d pairs with an empty line", source, dropped)
    return pairs


def _sample(paths: list[Path], pairs: int) -> Iterator[str]:
    draw = random.Random(0)
    return (line for path in paths for line in iter_lines(path) if draw.random() * pairs < _BPE_SAMPLE)


def _binarise(text: Path, subwords: Subwords, ids: Mapping[str, int], prefix: Path) -> None:
    import torch
    from fairseq.data import indexed_dataset

    builder = indexed_dataset.make_builder(f"{prefix}.bin", impl="mmap", vocab_size=len(SPECIALS) + len(ids))
    for line in iter_lines(text):
        builder.add_item(torch.tensor([*(ids.get(piece, UNK) for piece in subwords.split(line)), EOS]))
    builder.finalize(f"{prefix}.idx")
