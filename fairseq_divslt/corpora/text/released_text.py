"""Gathers the sentence pairs of parallel corpora, as WMT and IWSLT release them, into two line-aligned files."""

import heapq
import logging
import random
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest
from pathlib import Path

from fairseq_divslt.corpora.text.segments import segment_pairs, starts_as_markup
from fairseq_divslt.errors import UserError
from fairseq_divslt.storage.files import iter_lines
from fairseq_divslt.storage.outputs import atomic_files
from fairseq_divslt.text.normalise import unescape

logger = logging.getLogger(__name__)

Pair = tuple[str, str]
_TEXT_TAG = re.compile(r"</?(?:title|description)>")
_OTHER_TAG = re.compile(r"\s*</?(?:doc|url|keywords|speaker|talkid|reviewer|translator|transcript|date)\b[^>]*>")


def file_pairs(
    source: Path, target: Path, langs: Sequence[str] | None = None, translator: str | None = None
) -> Iterator[Pair]:
    """Yield the pairs of two files: XML or SGML with <seg> elements, IWSLT's `train.tags.*`, or plain text.

    `langs` and `translator` choose within WMT's XML, which holds both sides and is given as both files.
    """
    name = source.name.lower().removesuffix(".gz")
    if name.endswith((".xml", ".sgm", ".sgml")) or starts_as_markup(source):
        yield from segment_pairs(source, target, langs, translator)
        return
    tag_lines = 0
    for number, (first, second) in enumerate(paired_lines(source, target), 1):
        if ".tags." not in name:
            yield first, second
        elif bool(_OTHER_TAG.match(first)) != bool(_OTHER_TAG.match(second)):
            raise UserError(f"line {number} is a tag in only one of {source} and {target}: they are not aligned.")
        elif _OTHER_TAG.match(first):
            tag_lines += 1
        else:
            yield unescape(_TEXT_TAG.sub("", first)), unescape(_TEXT_TAG.sub("", second))
    if tag_lines:
        logger.info("%s: passed over %d tag lines", source, tag_lines)


def paired_lines(source: Path, target: Path) -> Iterator[Pair]:
    """Yield the lines of two files side by side. One may be the longer only by empty lines."""
    for number, (first, second) in enumerate(zip_longest(iter_lines(source), iter_lines(target)), 1):
        if None in (first, second) and (first or second or "").strip():
            short, long = (source, target) if first is None else (target, source)
            raise UserError(f"{short} ends before line {number} of {long}. The two files must be aligned by line.")
        yield first or "", second or ""


def column_pairs(path: Path, columns: Sequence[int]) -> Iterator[Pair]:
    """Yield the pairs in two columns, counted from 1, of a file with tabs between its columns and no quoting."""
    for number, line in enumerate(iter_lines(path), 1):
        cells = line.split("\t") if line.strip() else [""] * max(columns)
        if len(cells) < max(columns):
            raise UserError(f"{path}, line {number}: has {len(cells)} tab-separated columns, not {max(columns)}.")
        yield cells[columns[0] - 1], cells[columns[1] - 1]


def gather(corpora: Iterable[tuple[Path, Iterable[Pair]]], sample: int | None, source: Path, target: Path) -> None:
    """Write the pairs that have two sides, or a seeded `sample` of them, in order and with plain spaces."""
    if source.resolve() == target.resolve():
        raise UserError("--out needs two different files.")
    pairs: Iterable[Pair] = (pair for path, corpus in corpora for pair in _with_two_sides(path, corpus))
    with (
        atomic_files([source, target]) as (one, other),
        one.open("w", encoding="utf-8") as sources,
        other.open("w", encoding="utf-8") as targets,
    ):
        for pair in _sample(pairs, sample) if sample else pairs:
            print(pair[0], file=sources)
            print(pair[1], file=targets)


def _with_two_sides(path: Path, pairs: Iterable[Pair]) -> Iterator[Pair]:
    kept = dropped = copies = 0
    for pair in pairs:
        source, target = (" ".join(side.split()) for side in pair)
        if source and target:
            kept, copies = kept + 1, copies + (source == target)
            yield source, target
        else:
            dropped += 1
    if not kept:
        raise UserError(f"{path} holds no sentence pairs.")
    if copies == kept:
        raise UserError(f"{path}: each target is a copy of its source. Name a file, or a column, for each side.")
    logger.info("%s: %d pairs, and %d left out for an empty side", path, kept, dropped)


def _sample(pairs: Iterable[Pair], size: int) -> list[Pair]:
    draw = random.Random(0)
    chosen = heapq.nsmallest(size, enumerate(pairs), key=lambda _: draw.random())
    return [pair for _, pair in sorted(chosen)]
