"""Parallel text to a fairseq data-bin, with a record of how it was tokenised."""

import random
import shutil
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from fairseq_divslt.corpora.text.released_text import paired_lines, starts_as_markup
from fairseq_divslt.errors import UserError, logger
from fairseq_divslt.storage.files import iter_lines
from fairseq_divslt.storage.manifests import MANIFEST, read_manifest, write_manifest
from fairseq_divslt.storage.outputs import atomic_folder
from fairseq_divslt.text.subwords import SentencePieces, Subwords, WholeWords
from fairseq_divslt.text.tokenisers import TextPipeline, build_tokeniser
from fairseq_divslt.text.vocabulary import EOS, SPECIALS, UNK, by_frequency

SUBWORD_MODEL = "sentencepiece.model"
SIDE_SUBWORD_MODEL = "sentencepiece.{}.model"  # by language, where each side has its own
_FORMAT, _VERSION = "parallel-text", 2
MARKS_PREFIXES = "marks_prefixes"  # a stored setting: a source that has not ended closes with <s> in place of </s>
_BPE_SAMPLE = 2_000_000  # pairs; SentencePiece holds its training text in memory

_Pair = Sequence[Sequence[int]]  # source and target tokens, each with its end of sentence


@dataclass(frozen=True)
class TextSettings:
    """Records a data-bin's two languages, and how the text of each was tokenised and cased."""

    source_lang: str
    target_lang: str
    source_tokeniser: str = "none"
    target_tokeniser: str = "none"
    lowercase: bool = False

    def reversed(self) -> "TextSettings":
        """Return the settings with the sides swapped, as fairseq trains either direction from one data-bin."""
        langs, tokenisers = (self.target_lang, self.source_lang), (self.target_tokeniser, self.source_tokeniser)
        return TextSettings(*langs, *tokenisers, self.lowercase)

    def pipelines(self, subwords: Subwords) -> tuple[TextPipeline, TextPipeline]:
        """Return the source's and the target's text pipelines, which both split words with `subwords`."""
        return (
            TextPipeline(build_tokeniser(self.source_tokeniser, self.source_lang), subwords, self.lowercase),
            TextPipeline(build_tokeniser(self.target_tokeniser, self.target_lang), subwords, self.lowercase),
        )


def read_settings(folder: Path) -> TextSettings | None:
    """Return how a data-bin was tokenised, or None for one that `fairseq-preprocess` made."""
    stored = stored_settings(folder)
    return TextSettings(**{key: stored[key] for key in stored.keys() - {MARKS_PREFIXES}}) if stored else None


def stored_settings(folder: Path) -> dict[str, Any]:
    """Return a data-bin's settings as plain data, with `MARKS_PREFIXES` if it is set. They are empty if it has none."""
    if not (folder / MANIFEST).exists():
        return {}
    return dict(read_manifest(folder, _FORMAT, _VERSION, "divslt simul prepare")["settings"])


def source_pipeline(folder: Path) -> TextPipeline | None:
    """Return what turns raw source text into a data-bin's pieces, or None if it has no record of that."""
    settings = read_settings(folder)
    return settings.pipelines(_subwords(folder, settings.source_lang))[0] if settings else None


def prepare_parallel(
    splits: Mapping[str, Sequence[Path]], settings: TextSettings, vocabulary: int | Path, drop_empty: bool, out: Path
) -> None:
    """Tokenise and binarise each split's (source, target) files.

    `vocabulary` is the size of a joint BPE to learn, 0 to keep whole words, or a data-bin whose vocabulary to take.
    """
    langs = settings.source_lang, settings.target_lang
    if langs[0] == langs[1]:
        raise UserError("--source-lang and --target-lang are the same, and fairseq names its files by them.")
    if isinstance(vocabulary, Path) and read_settings(vocabulary) not in (settings, settings.reversed()):
        raise UserError(f"{vocabulary} was not made by `divslt simul prepare` with these languages and tokenisers.")
    pipelines = settings.pipelines(WholeWords())
    with atomic_folder(out, _FORMAT) as folder:
        checked = {split: aligned_lines(*paths, drop_empty=drop_empty) for split, paths in splits.items()}
        text, sizes = {split: [folder / f"{split}.{lang}" for lang in langs] for split in splits}, Counter[str]()
        for split, paths in text.items():
            logger.info("tokenising %s", split)
            with paths[0].open("w", encoding="utf-8") as sources, paths[1].open("w", encoding="utf-8") as targets:
                for source, target in checked[split]:
                    print(pipelines[0].words(source), file=sources)
                    print(pipelines[1].words(target), file=targets)
                    sizes[split] += 1
        if isinstance(vocabulary, Path):
            models = SUBWORD_MODEL, *map(SIDE_SUBWORD_MODEL.format, langs)
            for name in (*models, *(f"dict.{lang}.txt" for lang in langs)):
                if name not in models or (vocabulary / name).exists():
                    shutil.copyfile(vocabulary / name, folder / name)
        else:
            _learn_vocabulary(text["train"], sizes["train"], vocabulary, langs, folder)

        subwords = [_subwords(folder, lang) for lang in langs]
        ids = [_read_dictionary(folder / f"dict.{lang}.txt") for lang in langs]
        for split, paths in text.items():
            pairs = (
                [[*(ids[side].get(p, UNK) for p in subwords[side].split(line)), EOS] for side, line in enumerate(lines)]
                for lines in zip(*map(iter_lines, paths), strict=True)
            )
            _binarise(pairs, len(SPECIALS) + max(map(len, ids)), langs, folder / split)
            for path in paths:
                path.unlink()
        _describe(folder, settings)
    logger.info("wrote %s, with %d training pairs and a joint vocabulary of %d", out, sizes["train"], len(ids[0]))


def write_data_bin(
    splits: Mapping[str, Iterable[_Pair]],
    settings: TextSettings,
    dictionaries: Sequence[Any],
    pieces: SentencePieces | None,
    out: Path,
    target_pieces: SentencePieces | None = None,
    marks_prefixes: bool = False,
) -> None:
    """Write a data-bin from pairs that are tokens already, under fairseq's source and target `dictionaries`.

    `pieces` is the subword model of both sides, or of the source if the target has its own `target_pieces`.
    """
    langs = settings.source_lang, settings.target_lang
    with atomic_folder(out, _FORMAT) as folder:
        if pieces and target_pieces:
            for lang, side in zip(langs, (pieces, target_pieces), strict=True):
                (folder / SIDE_SUBWORD_MODEL.format(lang)).write_bytes(side.model)
        elif pieces:
            (folder / SUBWORD_MODEL).write_bytes(pieces.model)
        for lang, dictionary in zip(langs, dictionaries, strict=True):
            dictionary.save(str(folder / f"dict.{lang}.txt"))
        sizes = {s: _binarise(pairs, max(map(len, dictionaries)), langs, folder / s) for s, pairs in splits.items()}
        _describe(folder, settings, marks_prefixes)
    logger.info("wrote %s, with %d training pairs", out, sizes["train"])


def aligned_lines(source: Path, target: Path, *, drop_empty: bool | None = None) -> Iterator[tuple[str, str]]:
    """Check that two files are line-aligned, and return their pairs of lines that have text on both sides.

    `drop_empty` is None for a command that has no such flag.
    """
    for path in filter(starts_as_markup, (source, target)):
        raise UserError(f"{path} is XML or SGML, not one sentence a line. Convert it with `divslt simul gather`.")
    number = dropped = 0
    for number, lines in enumerate(paired_lines(source, target), 1):
        empty = [not line.strip() for line in lines]
        if empty[0] != empty[1] and not drop_empty:
            blank, other = (source, target) if empty[0] else (target, source)
            cure = f"Check that the files are aligned{'' if drop_empty is None else ', or pass --drop-empty'}."
            raise UserError(f"{blank}, line {number}: empty, but that line of {other} is not. {cure}")
        dropped += any(empty)
    if dropped == number:
        raise UserError(f"{source} and {target} hold no sentence pairs.")
    if dropped:
        logger.warning("%s: left out %d pairs with an empty line", source, dropped)
    return (pair for pair in paired_lines(source, target) if all(map(str.strip, pair)))


def _describe(folder: Path, settings: TextSettings, marks_prefixes: bool = False) -> None:
    """Write the manifest. It has version 2 only if it holds what a reader of version 1 would misread."""
    splits_hyphens = "moses-hyphens" in (settings.source_tokeniser, settings.target_tokeniser)
    has_two_models = (folder / SIDE_SUBWORD_MODEL.format(settings.source_lang)).exists()
    stored = asdict(settings) | ({MARKS_PREFIXES: True} if marks_prefixes else {})
    version = 2 if splits_hyphens or has_two_models or marks_prefixes else 1
    write_manifest(folder, _FORMAT, version, {"settings": stored})


def _subwords(folder: Path, lang: str) -> Subwords:
    paths = folder / SIDE_SUBWORD_MODEL.format(lang), folder / SUBWORD_MODEL
    return next((SentencePieces.load(path) for path in paths if path.exists()), WholeWords())


def _learn_vocabulary(text: list[Path], pairs: int, size: int, langs: Sequence[str], folder: Path) -> None:
    if size:
        draw = random.Random(0)
        sample = (line for path in text for line in iter_lines(path) if draw.random() * pairs < _BPE_SAMPLE)
        (folder / SUBWORD_MODEL).write_bytes(SentencePieces.train(sample, size).model)
    subwords = _subwords(folder, langs[0])
    counts = Counter(piece for path in text for line in iter_lines(path) for piece in subwords.split(line))
    entries = "".join(f"{symbol} {counts[symbol]}\n" for symbol in by_frequency(counts))
    for lang in langs:
        (folder / f"dict.{lang}.txt").write_text(entries, encoding="utf-8")


def _read_dictionary(path: Path) -> dict[str, int]:
    lines = path.read_text(encoding="utf-8").split("\n")[:-1]
    return {line.rpartition(" ")[0]: index for index, line in enumerate(lines, len(SPECIALS))}


def _binarise(pairs: Iterable[_Pair], vocabulary_size: int, langs: Sequence[str], split: Path) -> int:
    """Write `pairs` as the binary files of a `split`, and return how many there were."""
    import torch
    from fairseq.data import indexed_dataset

    prefixes = [f"{split}.{langs[0]}-{langs[1]}.{lang}" for lang in langs]
    builders = [indexed_dataset.make_builder(f"{p}.bin", impl="mmap", vocab_size=vocabulary_size) for p in prefixes]
    count = 0
    for pair in pairs:
        count += 1
        for builder, tokens in zip(builders, pair, strict=True):
            builder.add_item(torch.tensor(tokens))
    for builder, prefix in zip(builders, prefixes, strict=True):
        builder.finalize(f"{prefix}.idx")
    return count
