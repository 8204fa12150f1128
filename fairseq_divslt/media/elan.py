"""Reads and writes ELAN files (.eaf). A tier is one row of annotations, such as a signer's glosses."""

import mimetypes
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import pympi

from fairseq_divslt.errors import UserError
from fairseq_divslt.media.subtitles import Cue
from fairseq_divslt.storage.limits import MAX_UNPACKED
from fairseq_divslt.storage.outputs import atomic_file

_NOT_IN_XML = re.compile("[\x00-\x1f\ud800-\udfff\ufffe\uffff]")
_Span = tuple[float, float]  # milliseconds


@dataclass(frozen=True)
class Tier:
    """A tier's annotations in order of time, each with the times that ELAN shows for it."""

    name: str
    kind: str  # ELAN's "tier type", which the tiers of several signers share
    participant: str  # its own or, failing that, its parent's
    cues: list[Cue]


@dataclass(frozen=True)
class LinkedMedia:
    """A recording that an ELAN file refers to."""

    paths: list[Path]  # where it may be, the likeliest first
    offset: float  # seconds of the recording that come before the annotations' time 0


def read_elan(path: Path) -> tuple[list[Tier], list[LinkedMedia]]:
    """Return the file's tiers, and the recordings that it links."""
    if path.stat().st_size > MAX_UNPACKED:
        raise UserError(f"{path}: over the limit of {MAX_UNPACKED >> 20} MiB for an ELAN file. Split it.")
    try:
        document = pympi.Eaf(str(path.absolute()), suppress_version_warning=True)
        spans = _spans(document)
        media = [_linked(descriptor, path.parent) for descriptor in document.media_descriptors]
        return [_tier(document, name, spans, path) for name in document.tiers], media
    except OSError:
        raise
    except Exception:  # pympi raises a bare Exception, or whatever its first missing attribute causes
        raise UserError(f"{path}: it is cut short, damaged, or no ELAN file. Open it in ELAN and save it.") from None


def write_tiers(path: Path, tiers: Mapping[str, Iterable[Cue]], video: Path | None = None) -> None:
    """Save an ELAN file with these `tiers`, by name, which opens with `video`."""
    document = pympi.Eaf(author="")
    document.remove_tier("default")
    if video:
        relative = "./" + quote(Path(os.path.relpath(video.absolute(), path.absolute().parent)).as_posix())
        document.add_linked_file(video.absolute().as_uri(), relative, mimetypes.guess_type(video)[0] or "video/*")
    for name, cues in tiers.items():
        document.add_tier(name)
        for cue in cues:
            start = max(round(1000 * cue.start), 0)
            document.add_annotation(name, start, max(round(1000 * cue.end), start + 1), _NOT_IN_XML.sub(" ", cue.text))
    with atomic_file(path) as scratch:
        document.to_file(str(scratch))


def _linked(descriptor: dict[str, str], folder: Path) -> LinkedMedia:
    """The absolute address usually points into the annotator's computer, so it is tried last."""
    urls = [descriptor[key] for key in ("RELATIVE_MEDIA_URL", "MEDIA_URL") if descriptor.get(key)]
    typed = [url.removeprefix("file://").removeprefix("file:").replace("\\", "/") for url in urls]
    paths = [folder / spelling for url in typed for spelling in (url, unquote(url))]
    ordered = [*paths[:2], *(folder / path.name for path in paths), *paths[2:]]
    return LinkedMedia(list(dict.fromkeys(ordered)), int(descriptor.get("TIME_ORIGIN", 0)) / 1000)


def _tier(document: Any, name: str, spans: dict[str, _Span], path: Path) -> Tier:
    timed, referring, attributes, _ = document.tiers[name]
    texts = {key: fields[2] for key, fields in timed.items()} | {key: fields[1] for key, fields in referring.items()}
    participant, ancestor = "", name
    for _ in document.tiers:  # no line of ancestors is longer than this
        if ancestor and not participant:
            participant = document.tiers[ancestor][2].get("PARTICIPANT", "").strip()
            ancestor = document.tiers[ancestor][2].get("PARENT_REF", "")
    cues = []
    for key in sorted(texts, key=spans.__getitem__):
        start, end = (time / 1000 for time in spans[key])
        text = unicodedata.normalize("NFC", " ".join(texts[key].split()))
        cues.append(Cue(start, end, text, f"{path}, tier {name} at {start:.3f} s", participant))
    return Tier(name, attributes.get("LINGUISTIC_TYPE_REF", ""), participant, cues)


def _spans(document: Any) -> dict[str, _Span]:
    """Return every annotation's times. Those that have none of their own share their parent's span equally."""
    slots = dict(document.timeslots)
    spans: dict[str, _Span] = {}
    children: dict[str, list[list[str]]] = defaultdict(list)  # by parent, each tier's children in their order
    for timed, referring, _, _ in sorted(document.tiers.values(), key=lambda tier: _depth(document, tier)):
        _fill_untimed_slots(slots, {start: end for start, end, *_ in timed.values()})
        spans |= {key: (slots[start], slots[end]) for key, (start, end, *_) in timed.items()}
        following = {previous: key for key, (_, _, previous, _) in referring.items() if previous}
        for key, (parent, _, previous, _) in referring.items():
            if not previous:
                children[parent].append(siblings := [key])
                while siblings[-1] in following:
                    siblings.append(following.pop(siblings[-1]))
    parents = list(spans)
    for parent in parents:  # which grows as it is walked
        for siblings in children.pop(parent, []):
            spans |= dict(zip(siblings, pairwise(_divided(*spans[parent], len(siblings))), strict=True))
            parents += siblings
    return spans


def _depth(document: Any, tier: Any) -> int:
    parent = tier[2].get("PARENT_REF")
    return 1 + _depth(document, document.tiers[parent]) if parent else 0


def _fill_untimed_slots(slots: dict[str, Any], end_by_start: dict[str, str]) -> None:
    """Space the boundaries that nobody has aligned evenly between the aligned ones around them."""
    for start in [slot for slot in end_by_start if slots[slot] is not None]:
        run = [start, end_by_start[start]]
        while slots[run[-1]] is None:
            run.append(end_by_start.pop(run[-1]))
        slots.update(zip(run, _divided(slots[start], slots[run[-1]], len(run) - 1), strict=True))


def _divided(start: float, end: float, parts: int) -> list[float]:
    return [start + (end - start) * part / parts for part in range(parts + 1)]
