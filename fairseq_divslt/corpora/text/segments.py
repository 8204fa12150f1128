"""Reads sentence pairs from test sets in XML or SGML, where each sentence is a <seg> element.

IWSLT, and WMT until 2020, give each side its own file. Since 2021, WMT gives one file, in which each <doc> holds a
<src> and any number of <ref> and <hyp> elements. These files are often no valid XML: they hold bare ampersands.
"""

import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

from fairseq_divslt.errors import UserError
from fairseq_divslt.storage.files import iter_lines
from fairseq_divslt.text.normalise import unescape

logger = logging.getLogger(__name__)

_START = re.compile(r"\s*<(\?xml|dataset|mteval|srcset|refset|tstset)\b", re.IGNORECASE)
_SEGMENT = re.compile(r"<seg\b([^>]*?)(?:/>|>(.*?)</seg\s*>)", re.DOTALL | re.IGNORECASE)
_SECTION = re.compile(r"<(doc|src|ref|hyp|supplemental)(\s[^<>]*)?>", re.IGNORECASE)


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


def segment_pairs(
    source: Path, target: Path, langs: Sequence[str] | None = None, translator: str | None = None
) -> Iterator[tuple[str, str]]:
    """Yield each source segment with its translation. For WMT's single file, `source` and `target` are the same.

    Where that file has several language pairs or translators, `langs` and `translator` choose among them.
    """
    sources, targets = _segments(source), _segments(target)
    if any(segment.role in ("src", "ref") for segment in (*sources, *targets)):
        yield from _match_references(source, target, sources, targets, langs, translator)
        return
    for number, pair in enumerate(zip_longest(sources, targets), 1):
        source_id, target_id = (segment.id if segment else "none" for segment in pair)
        if source_id != target_id:
            raise UserError(f"segment {number} has the id {source_id} in {source} but {target_id} in {target}.")
        yield pair[0].text, pair[1].text


def wmt_pairs(path: Path, langs: Sequence[str] | None, translator: str | None) -> Iterator[tuple[str, str]]:
    """Yield each source segment with its translation, from a WMT file that holds both. See `segment_pairs`."""
    segments = _segments(path)
    yield from _match_references(path, path, segments, segments, langs, translator)


def _match_references(
    source: Path,
    target: Path,
    sources: Sequence[_Segment],
    targets: Sequence[_Segment],
    langs: Sequence[str] | None,
    translator: str | None,
) -> Iterator[tuple[str, str]]:
    """Pair the <src> elements among `sources` with the chosen <ref> elements among `targets`."""
    sources = [segment for segment in sources if segment.role == "src"]
    references = [segment for segment in targets if segment.role == "ref"]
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
