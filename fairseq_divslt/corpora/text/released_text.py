"""Gathers the sentence pairs of parallel corpora, as WMT and IWSLT release them, into two line-aligned files.

In their test sets, each sentence is a <seg> element. IWSLT, and WMT until 2020, give each side its own file. Since
2021, WMT gives one file, in which each <doc> holds a <src> and any number of <ref> and <hyp> elements. These files are
often no valid XML: they hold bare ampersands.
"""

import heapq
import random
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

from fairseq_divslt.errors import UserError, logger
from fairseq_divslt.storage.files import iter_lines
from fairseq_divslt.storage.outputs import atomic_files
from fairseq_divslt.text.normalise import unescape

Pair = tuple[str, str]
_TEXT_TAG = re.compile(r"</?(?:title|description)>")
_OTHER_TAG = re.compile(r"\s*</?(?:doc|url|keywords|speaker|talkid|reviewer|translator|transcript|date)\b[^>]*>")
_START = re.compile(r"\s*<(\?xml|dataset|mteval|srcset|refset|tstset)\b", re.IGNORECASE)
_SEGMENT = re.compile(r"<seg\b([^>]*?)(?:/>|>(.*?)</seg\s*>)", re.DOTALL | re.IGNORECASE)
_SECTION = re.compile(r"<(doc|src|ref|hyp|supplemental)(\s[^<>]*)?>", re.IGNORECASE)


def file_pairs(
    source: Path, target: Path, langs: Sequence[str] | None = None, translator: str | None = None
) -> Iterator[Pair]:
    """Yield the pairs of two files: XML or SGML with <seg> elements, IWSLT's `train.tags.*`, or plain text.

    `langs` and `translator` choose within WMT's XML, which holds both sides and is given as both files.
    """
    name = source.name.lower().removesuffix(".gz")
    if name.endswith((".xml", ".sgm", ".sgml")) or starts_as_markup(source):
        yield from _segment_pairs(source, target, langs, translator)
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


def gather(corpora: Sequence[tuple[Path, Iterable[Pair]]], sample: int | None, source: Path, target: Path) -> None:
    """Write the pairs that have two sides, or a seeded `sample` of them, in order and with plain spaces."""
    pairs: Iterable[Pair] = (pair for path, corpus in corpora for pair in _with_two_sides(path, corpus))
    with (
        atomic_files([source, target], [path for path, _ in corpora]) as (one, other),
        one.open("w", encoding="utf-8") as sources,
        other.open("w", encoding="utf-8") as targets,
    ):
        if sample:
            draw = random.Random(0)
            pairs = [pair for _, pair in sorted(heapq.nsmallest(sample, enumerate(pairs), key=lambda _: draw.random()))]
        for pair in pairs:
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


@dataclass(frozen=True)
class _Segment:
    id: str
    text: str
    document: str
    role: str  # src, ref, hyp or supplemental; "doc" or "" in a file of one side
    lang: str
    translator: str


def starts_as_markup(path: Path) -> bool:
    """Whether the file begins as such a test set does, whatever its name."""
    with closing(iter_lines(path)) as lines:
        return bool(_START.match(next(lines, "")))


def _segment_pairs(source: Path, target: Path, langs: Sequence[str] | None, translator: str | None) -> Iterator[Pair]:
    """Yield each source segment with its translation."""
    sources, targets = _segments(source), _segments(target)
    if any(segment.role in ("src", "ref") for segment in (*sources, *targets)):
        yield from wmt_pairs(source, target, langs, translator)
        return
    for number, pair in enumerate(zip_longest(sources, targets), 1):
        source_id, target_id = (segment.id if segment else "none" for segment in pair)
        if source_id != target_id:
            raise UserError(f"segment {number} has the id {source_id} in {source} but {target_id} in {target}.")
        yield pair[0].text, pair[1].text


def wmt_pairs(source: Path, target: Path, langs: Sequence[str] | None, translator: str | None) -> Iterator[Pair]:
    """Pair the <src> elements of `source` with the <ref> elements of `target`, which is usually the same file.

    Where it has several language pairs or translators, `langs` and `translator` choose among them.
    """
    sources = [segment for segment in _segments(source) if segment.role == "src"]
    references = [segment for segment in _segments(target) if segment.role == "ref"]
    if not sources or not references:
        path, tag = (target, "ref") if sources else (source, "src")
        raise UserError(f"{path} has no <{tag}> element. Give WMT's file that holds both sources and references.")
    source_langs = {segment.document: segment.lang for segment in sources}
    offered = sorted({f"{source_langs.get(segment.document, '?')} {segment.lang}" for segment in references})
    if " ".join(langs) not in offered if langs else len(offered) > 1:
        raise UserError(f"{target} has these language pairs: {', '.join(offered)}. Choose one with --langs.")
    source_lang, _, target_lang = (" ".join(langs) if langs else offered[0]).partition(" ")
    references = [s for s in references if (source_langs.get(s.document), s.lang) == (source_lang, target_lang)]

    translators = sorted({segment.translator for segment in references})
    if translator and translator not in translators:
        raise UserError(f"{target} has no --translator {translator}. It has: {', '.join(translators)}.")
    chosen: dict[str, str] = {}  # each document's translator
    for segment in sorted(references, key=lambda segment: segment.translator):
        chosen.setdefault(segment.document, translator or segment.translator)
    if not translator and any(segment.translator != chosen[segment.document] for segment in references):
        names = ", ".join(translators)
        logger.warning("%s: of the translators %s, the first is taken. --translator chooses another", target, names)

    texts = {(s.document, s.id): s.text for s in references if s.translator == chosen[s.document]}
    for segment in sources:
        if segment.lang == source_lang:  # test suites have no reference: the caller counts such pairs, and drops them
            yield segment.text, texts.pop((segment.document, segment.id), "")
    for document, name in texts:
        raise UserError(f"{target}: segment {name} of the document {document} has no source in {source}.")


def _segments(path: Path) -> list[_Segment]:
    segments: list[_Segment] = []
    document = role = attributes = ""
    for part in re.split(r"(?i)(?=<seg\b)", "\n".join(iter_lines(path))):
        match = _SEGMENT.match(part)
        if match:
            lang, translator = _attribute(attributes, "lang"), _attribute(attributes, "translator")
            text = unescape(match[2] or "")
            segments.append(_Segment(_attribute(match[1], "id"), text, document, role, lang, translator))
        elif re.match(r"(?i)<seg\b", part):
            raise UserError(f"{path}: segment {len(segments) + 1} is not closed. The file may be cut short.")
        for section in _SECTION.finditer(part, match.end() if match else 0):
            role, attributes = section[1].lower(), section[2] or ""
            if role == "doc":
                document = _attribute(attributes, "id")
    return segments


def _attribute(attributes: str, name: str) -> str:
    found = re.search(rf"""\b{name}\s*=\s*(?:"([^"]*)"|'([^']*)'|([^"'\s]*))""", attributes)
    return "".join(found.groups("")) if found else ""
