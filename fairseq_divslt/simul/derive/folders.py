"""Writes the folders that a translation model's own output makes: for fine-tuning it, and for Meaningful Units."""

import logging
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from fairseq_divslt.backends.base import Tokens, check_lengths
from fairseq_divslt.backends.fairseq_backend import FairseqBackend
from fairseq_divslt.corpora.text.parallel import aligned_lines, write_data_bin
from fairseq_divslt.corpora.text.unit_corpus import Units, write_units
from fairseq_divslt.errors import UserError
from fairseq_divslt.simul.derive.extraction import Words, aligned_prefixes, meaningful_units
from fairseq_divslt.simul.derive.monotonic import monotonic_translations
from fairseq_divslt.storage.files import iter_lines
from fairseq_divslt.text.subwords import SentencePieces
from fairseq_divslt.text.vocabulary import EOS

logger = logging.getLogger(__name__)

_BLOCK = 2048  # sentences translated together
Pairs = Mapping[str, Sequence[Path]]  # by split: a source file and a target file
_Derive = Callable[[Sequence[Words], Sequence[Tokens]], Iterator[tuple[Words, Tokens]]]


def prepare_units(
    translator: FairseqBackend, splits: Mapping[str, Path], nbest: int, most: int | None, out: Path
) -> None:
    def units(split: str, sentences: list[list[str]]) -> Iterator[Units]:
        cuts = places = 0
        for block in _blocks(split, len(sentences), most):
            for found in meaningful_units(translator, [sentences[index] for index in block], nbest):
                cuts, places = cuts + len(found) - 1, places + sum(map(len, found)) - 1
                yield found
        logger.info("%s: a unit ends at %d of the %d places between words", split, cuts, places)

    read = {split: [line.split() for line in iter_lines(path)] for split, path in splits.items()}
    for split, path in splits.items():
        check_lengths(translator, map(" ".join, read[split]), path)
        if not any(read[split]):
            raise UserError(f"{path} holds no sentences.")
    write_units({split: units(split, list(filter(None, lines))) for split, lines in read.items()}, out)


def prepare_prefixes(translator: FairseqBackend, splits: Pairs, per_sentence: int, most: int | None, out: Path) -> None:
    draw = random.Random(0)

    def derive(sentences: Sequence[Words], references: Sequence[Tokens]) -> Iterator[tuple[Words, Tokens]]:
        for words, prefixes in zip(sentences, aligned_prefixes(translator, sentences, references), strict=True):
            for index in sorted(draw.sample(range(len(prefixes)), min(per_sentence, len(prefixes)))):
                yield words[: index + 1], prefixes[index]

    _add_pairs(translator, splits, derive, most, out)


def prepare_monotonic(translator: FairseqBackend, splits: Pairs, most: int | None, out: Path) -> None:
    def derive(sentences: Sequence[Words], references: Sequence[Tokens]) -> Iterator[tuple[Words, Tokens]]:
        return zip(sentences, monotonic_translations(translator, sentences), strict=True)

    _add_pairs(translator, splits, derive, most, out)


def _add_pairs(translator: FairseqBackend, splits: Pairs, derive: _Derive, most: int | None, out: Path) -> None:
    """A data-bin of all the given pairs, and of those derived from at `most` so many of them."""
    model = translator.model
    if out.resolve() == model.folder.resolve():
        raise UserError(f"{out} is the model's own data-bin. Name a new folder for the output.")

    def pairs(split: str, lines: list[tuple[str, str]]) -> Iterator[tuple[Tokens, Tokens]]:
        sentences = [tuple(source.split()) for source, _ in lines]
        references = [model.target_tokens(target) for _, target in lines]
        for words, reference in zip(sentences, references, strict=True):
            yield model.source_tokens(" ".join(words)), (*reference, EOS)
        for block in _blocks(split, len(lines), most):
            for prefix, target in derive([sentences[n] for n in block], [references[n] for n in block]):
                yield model.source_tokens(" ".join(prefix)), (*target, EOS)

    read = {split: list(aligned_lines(*paths)) for split, paths in splits.items()}
    for paths in splits.values():
        check_lengths(translator, iter_lines(paths[0]), paths[0])
    subwords = model.source.subwords
    write_data_bin(
        {split: pairs(split, lines) for split, lines in read.items()},
        model.settings,
        (model.source_dictionary, model.target_dictionary),
        subwords if isinstance(subwords, SentencePieces) else None,
        out,
    )


def _blocks(split: str, count: int, most: int | None) -> Iterator[list[int]]:
    """The indices of a seeded sample of at `most` sentences, in order."""
    chosen = sorted(random.Random(0).sample(range(count), min(most or count, count)))
    for start in range(0, len(chosen), _BLOCK):
        logger.info("%s: %d of %d sentences translated", split, start, len(chosen))
        yield chosen[start : start + _BLOCK]
