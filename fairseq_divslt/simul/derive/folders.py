"""Writes data on which to fine-tune a translator: parallel text, with pairs made from its own output."""

import json
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from fairseq_divslt.backends.base import Backend, Tokens, check_lengths
from fairseq_divslt.backends.fairseq.backend import FairseqBackend, TranslationModel
from fairseq_divslt.backends.fairseq.checkpoint import PLAIN
from fairseq_divslt.corpora.text.parallel import aligned_lines, write_data_bin
from fairseq_divslt.errors import UserError, logger
from fairseq_divslt.simul.derive.extraction import Words, aligned_prefixes, sampled_blocks
from fairseq_divslt.simul.derive.monotonic import monotonic_translations
from fairseq_divslt.simul.sentences.stops import CLOSERS
from fairseq_divslt.storage.files import iter_lines
from fairseq_divslt.storage.manifests import write_manifest
from fairseq_divslt.storage.outputs import atomic_folder, check_output_folder
from fairseq_divslt.text.normalise import STOPS
from fairseq_divslt.text.subwords import SentencePieces, WholeWords
from fairseq_divslt.text.vocabulary import BOS, EOS, UNK

_MOST_UNKNOWN = 0.3  # of the references' tokens; more shows that they were split with the wrong subword model
_PLAIN_PAIRS = "plain-pairs"
Pairs = Mapping[str, Sequence[Path]]  # by split: a source file and a target file
_Derive = Callable[[Sequence[Words], Sequence[Tokens]], Iterator[tuple[Words, Tokens]]]


def prepare_prefixes(
    translator: Backend,
    splits: Pairs,
    per_sentence: int,
    most: int | None,
    out: Path,
    mark: bool | None = None,
    hold_stop: bool = False,
) -> None:
    """Write to `out` the pairs of `splits`, and `per_sentence` aligned prefixes of each of at most `most` of them.

    With `mark`, a prefix closes with <s> in place of </s>, so that the model can tell it from a whole sentence. By
    default that is done if most of the training sources lack a final stop, which would tell it the same.
    For a model that is not fairseq's, the pairs are plain text, in lines of JSON.
    """
    draw = random.Random(0)

    def derive(sentences: Sequence[Words], references: Sequence[Any]) -> Iterator[tuple[Words, Any]]:
        for words, prefixes in zip(
            sentences, aligned_prefixes(translator, sentences, references, hold_stop), strict=True
        ):
            for index in sorted(draw.sample(range(len(prefixes)), min(per_sentence, len(prefixes)))):
                yield words[: index + 1], prefixes[index]

    if isinstance(translator, FairseqBackend):
        _add_pairs(translator, splits, derive, most, out, mark)
        return
    if mark:
        raise UserError("plain pairs have no mark for an unfinished source. Leave out --mark-prefixes.")
    with atomic_folder(out, _PLAIN_PAIRS, translator.files()) as folder:
        for split, paths in splits.items():
            check_lengths(translator, iter_lines(paths[0]), paths[0])
            pairs = list(aligned_lines(*paths))
            for block in sampled_blocks(split, len(pairs), most):
                derived = derive([pairs[n][0].split() for n in block], [pairs[n][1] for n in block])
                pairs += [(" ".join(words), target) for words, target in derived]
            rows = (json.dumps({"source": source, "target": target}, ensure_ascii=False) for source, target in pairs)
            (folder / f"{split}.jsonl").write_text("".join(row + "\n" for row in rows), encoding="utf-8")
        write_manifest(folder, _PLAIN_PAIRS, 1, {})


def prepare_monotonic(translator: FairseqBackend, splits: Pairs, most: int | None, out: Path) -> None:
    """Write to `out` the pairs of `splits`, and a monotonic translation of each of up to `most` sources."""
    if len(translator.model.networks) > 1:
        raise UserError("monotonic translations follow one model's attention. Give one checkpoint, not an ensemble.")

    def derive(sentences: Sequence[Words], references: Sequence[Tokens]) -> Iterator[tuple[Words, Tokens]]:
        return zip(sentences, monotonic_translations(translator, sentences), strict=True)

    _add_pairs(translator, splits, derive, most, out)


def _add_pairs(
    translator: FairseqBackend, splits: Pairs, derive: _Derive, most: int | None, out: Path, mark: bool | None = False
) -> None:
    """Write a data-bin of all the given pairs, and of those derived from at most `most` of them."""
    model = translator.model
    if model.task != PLAIN:
        raise UserError(f"{model.name} is multilingual, and this data is for fairseq's plain translation task.")
    check_output_folder(out, inputs=translator.files())

    def pairs(split: str, lines: list[tuple[str, str]]) -> Iterator[tuple[Tokens, Tokens]]:
        sentences = [tuple(source.split()) for source, _ in lines]
        references = [model.target_tokens(target) for _, target in lines]
        for words, reference in zip(sentences, references, strict=True):
            yield model.source_tokens(" ".join(words)), (*reference, EOS)
        for block in sampled_blocks(split, len(lines), most):
            for prefix, target in derive([sentences[n] for n in block], [references[n] for n in block]):
                yield (*model.source_tokens(" ".join(prefix))[:-1], BOS if mark else EOS), (*target, EOS)

    read = {split: list(aligned_lines(*paths)) for split, paths in splits.items()}
    for paths in splits.values():
        check_lengths(translator, iter_lines(paths[0]), paths[0])
    _check_references(model, [target for _, target in read["train"][:1000]], splits["train"][1])
    if mark is None and (mark := _mostly_lack_stops([source for source, _ in read["train"]])):
        logger.info("most sources end without a stop, so prefixes are marked as unfinished")
    source, target = (side.subwords for side in (model.source, model.target))
    write_data_bin(
        {split: pairs(split, lines) for split, lines in read.items()},
        model.settings,
        (model.source_dictionary, model.target_dictionary),
        source if isinstance(source, SentencePieces) else None,
        out,
        target if isinstance(target, SentencePieces) and target is not source else None,
        bool(mark),
    )


def _mostly_lack_stops(sources: Sequence[str]) -> bool:
    return 2 * sum(source.rstrip(CLOSERS + " \t").endswith(tuple(STOPS)) for source in sources) < len(sources)


def _check_references(model: TranslationModel, references: Sequence[str], path: Path) -> None:
    """Refuse references whose pieces are mostly unknown: the model would be fine-tuned to write `<unk>`."""
    tokens = [token for reference in references for token in model.target_tokens(reference)]
    if not isinstance(model.target.subwords, WholeWords) and tokens.count(UNK) > _MOST_UNKNOWN * len(tokens):
        raise UserError(
            f"{tokens.count(UNK) / len(tokens):.0%} of the pieces of {path} are not in the model's target dictionary. "
            "If each side has a subword model of its own, give --mt-target-sentencepiece or --mt-target-bpe-codes."
        )
