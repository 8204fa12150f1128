"""Reads and writes ELAN files (.eaf). A tier is one row of annotations, such as a signer's glosses.

Files are read as plain XML, since pympi, which writes them, rejects many that the format's schema allows.
"""

import mimetypes
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from graphlib import TopologicalSorter
from itertools import pairwise
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pympi
from lxml import etree

from fairseq_divslt.errors import UserError
from fairseq_divslt.media.subtitles import Cue
from fairseq_divslt.storage.limits import MAX_UNPACKED
from fairseq_divslt.storage.outputs import atomic_file

_NOT_IN_XML = re.compile("[\x00-\x1f\ud800-\udfff\ufffe\uffff]")
_MILLISECONDS = {"milliseconds": 1, "PAL-frames": 40, "NTSC-frames": 1001 / 30}  # in each of the schema's units
_Span = tuple[float, float]  # milliseconds


@dataclass(frozen=True, eq=False)
class Tier:
    """A tier's annotations in order of time, each with the times that ELAN shows for it."""

    name: str
    kind: str  # ELAN's "tier type", which the tiers of several signers share
    participant: str  # its own or, failing that, its parent's
    cues: list[Cue]
    untimed: tuple[str, ...] = ()  # the texts of the annotations that nobody has aligned, which are not among `cues`
    video: str = ""  # a pattern for the name of the video that shows the participant, if the user has given one
    crop: str = ""  # likewise, the part of its picture that does

    def check_timed(self, path: Path) -> None:
        """Refuse a tier of the file `path` whose text cannot all be placed in time."""
        if self.untimed:
            raise UserError(f"{path}, tier {self.name}: {self.untimed[0]!r} has no times. Align it in ELAN.")


@dataclass(frozen=True)
class LinkedMedia:
    """A recording that an ELAN file refers to."""

    paths: list[Path]  # where it may be, the likeliest first
    offset: float = 0  # seconds of the recording that come before the annotations' time 0
    address: str = ""  # as the file has it


def read_elan(path: Path) -> tuple[list[Tier], list[LinkedMedia]]:
    """Return the file's tiers, and the recordings that it links."""
    if path.stat().st_size > MAX_UNPACKED:
        raise UserError(f"{path}: over the limit of {MAX_UNPACKED >> 20} MiB for an ELAN file. Split it.")
    try:
        document = etree.fromstring(path.read_bytes(), etree.XMLParser(remove_comments=True))
        (header,) = document.findall("HEADER")
        links = header.findall("MEDIA_DESCRIPTOR") or [{"MEDIA_URL": header.get("MEDIA_FILE")}]  # the oldest form
        media = [linked for link in links if (linked := _linked(link, path.parent)).paths]
        return _tiers(document, _MILLISECONDS[header.get("TIME_UNITS", "milliseconds")], path), media
    except (etree.XMLSyntaxError, KeyError, ValueError):
        raise UserError(f"{path}: it is cut short, damaged, or no ELAN file. Open it in ELAN and save it.") from None


def write_tiers(path: Path, tiers: Mapping[str, Iterable[Cue]], video: Path | None = None) -> None:
    """Save an ELAN file with these `tiers`, by name, which opens with `video`."""
    document = pympi.Eaf(author="")
    document.remove_tier("default")
    if video:  # ELAN takes what follows `file://` for a plain path, and decodes no percent signs
        video = video.parent.resolve() / video.name
        relative = Path(os.path.relpath(video, path.parent.resolve())).as_posix()
        urls = f"file:///{video.as_posix().lstrip('/')}", relative if relative.startswith("../") else f"./{relative}"
        document.add_linked_file(*(_NOT_IN_XML.sub(" ", u) for u in urls), mimetypes.guess_type(video)[0] or "video/*")
    for name, cues in tiers.items():
        document.add_tier(name)
        for cue in cues:
            start = max(round(1000 * cue.start), 0)
            document.add_annotation(name, start, max(round(1000 * cue.end), start + 1), _NOT_IN_XML.sub(" ", cue.text))
    with atomic_file(path) as scratch:
        document.to_file(str(scratch))


def list_tiers(tiers: Iterable[Tier]) -> str:
    """Name each of the `tiers` with its number of annotations, for a message. Tiers of one name count as one."""
    counts: dict[str, int] = defaultdict(int)
    for tier in tiers:
        counts[tier.name] += len(tier.cues)
    return ", ".join(f"{name!r} ({count} annotations)" for name, count in counts.items()) or "(there is none)"


def _linked(descriptor: Any, folder: Path) -> LinkedMedia:
    """The absolute address usually points into the annotator's computer, so it is tried last."""
    urls = [url for key in ("RELATIVE_MEDIA_URL", "MEDIA_URL") if (url := descriptor.get(key))]
    typed = [url.removeprefix("file://").removeprefix("file:").replace("\\", "/") for url in urls]
    paths = [folder / spelling for url in typed for spelling in (url, unquote(url))]
    ordered = dict.fromkeys([*paths[:2], *(folder / path.name for path in paths), *paths[2:]])
    offset = int(descriptor.get("TIME_ORIGIN") or 0) / 1000
    return LinkedMedia([path for path in ordered if path.suffix], offset, descriptor.get("MEDIA_URL") or "")


def _tiers(document: Any, unit: float, path: Path) -> list[Tier]:
    """Return the tiers in the file's order. They are read parents first, since a tier takes times from its parent."""
    aligned = document.iterfind("TIME_ORDER/TIME_SLOT[@TIME_VALUE]")
    slots = {slot.get("TIME_SLOT_ID"): unit * int(slot.get("TIME_VALUE")) for slot in aligned}
    elements = {element.attrib["TIER_ID"]: element for element in document.iterfind("TIER")}
    parents = {name: {element.get("PARENT_REF")} & elements.keys() for name, element in elements.items()}
    spans: dict[str, _Span] = {}  # by the annotation's id
    tiers: dict[str, Tier] = {}
    for name in TopologicalSorter(parents).static_order():
        element = elements[name]
        spans |= _own_spans(element, slots) | _shared_spans(element, spans)
        inherited = next((tiers[parent].participant for parent in parents[name]), "")
        participant = element.get("PARTICIPANT", "").strip() or inherited
        cues, untimed = [], []
        for annotation in element.iterfind("ANNOTATION/*"):
            text = unicodedata.normalize("NFC", " ".join(annotation.findtext("ANNOTATION_VALUE", "").split()))
            if span := spans.get(annotation.get("ANNOTATION_ID")):
                start, end = (time / 1000 for time in span)
                cues.append(Cue(start, end, text, f"{path}, tier {name} at {start:.3f} s", participant))
            elif text:
                untimed.append(text)
        cues.sort(key=lambda cue: (cue.start, cue.end))
        tiers[name] = Tier(name, element.get("LINGUISTIC_TYPE_REF", ""), participant, cues, tuple(untimed))
    return [tiers[name] for name in elements]


def _own_spans(tier: Any, slots: dict[str, float]) -> dict[str, _Span]:
    """Return the times of the annotations that lie between two time slots.

    Within a run of adjoining annotations, slots that nobody has aligned are spaced evenly, and added to `slots`.
    """
    aligned = tier.iterfind("ANNOTATION/ALIGNABLE_ANNOTATION")
    bounds = {one.attrib["ANNOTATION_ID"]: (one.get("TIME_SLOT_REF1"), one.get("TIME_SLOT_REF2")) for one in aligned}
    end_by_start = dict(bounds.values())
    for start in [slot for slot in end_by_start if slot in slots]:
        run = [start, end_by_start[start]]
        while run[-1] not in slots and run[-1] in end_by_start:
            run.append(end_by_start.pop(run[-1]))
        if run[-1] in slots:
            slots.update(zip(run, _divided(slots[start], slots[run[-1]], len(run) - 1), strict=True))
    return {key: (slots[start], slots[end]) for key, (start, end) in bounds.items() if start in slots and end in slots}


def _shared_spans(tier: Any, spans: Mapping[str, _Span]) -> dict[str, _Span]:
    """Return the times of the annotations that refer to a parent. Those in a row share its span equally."""
    referring = tier.findall("ANNOTATION/REF_ANNOTATION")
    following = {one.get("PREVIOUS_ANNOTATION"): one.attrib["ANNOTATION_ID"] for one in referring}
    shared: dict[str, _Span] = {}
    for first in referring:
        if not first.get("PREVIOUS_ANNOTATION") and (span := spans.get(first.get("ANNOTATION_REF"))):
            row = [first.get("ANNOTATION_ID")]
            while row[-1] in following:
                row.append(following.pop(row[-1]))
            shared.update(zip(row, pairwise(_divided(*span, len(row))), strict=True))
    return shared


def _divided(start: float, end: float, parts: int) -> list[float]:
    return [start + (end - start) * part / parts for part in range(parts + 1)]
