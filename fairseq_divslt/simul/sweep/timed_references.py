"""Reads the references of timed talks, whose sentences must say when they were spoken."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from fairseq_divslt.errors import UserError
from fairseq_divslt.media.subtitles import SUBTITLE_SUFFIXES, read_subtitles
from fairseq_divslt.simul.sources.transcripts import TRANSCRIPTS, ctm_names
from fairseq_divslt.simul.sweep.sentences import Segment
from fairseq_divslt.storage.files import read_lines


def subtitle_segments(target: Path) -> list[list[Segment]] | None:
    """Return each talk's cues if `target` is a subtitle file or lists such files, and None if it holds plain text."""
    names = [] if target.suffix.lower() in SUBTITLE_SUFFIXES else _listed_names(target)
    if target.suffix.lower() not in SUBTITLE_SUFFIXES and not (
        names and all(n.lower().endswith(SUBTITLE_SUFFIXES) for n in names)
    ):
        return None
    talks = []
    for path in [target.parent / name for name in names] or [target]:
        cues = [cue for cue in read_subtitles(path) if cue.text]
        if not cues:
            raise UserError(f"{path} holds no subtitles.")
        talk: list[Segment] = []
        for cue in cues:
            _append(talk, cue.text, cue.start, cue.end - cue.start, cue.origin)
        talks.append(talk)
    return talks


def listed_segments(listing: Path, target: Path, source: Path, clips: Sequence[str] = ()) -> list[list[Segment]]:
    """Return each talk's segments, from a `listing` in MuST-C's form and a line of `target` for each of its entries.

    An entry has `wav`, which names its talk, and `offset` and `duration` in seconds. Where the files that `source`
    lists, its CTM recordings or its `clips` have the talks' names, suffixes aside, the talks are put in that order.
    """
    entries, references = _entries(listing), read_lines(target)
    if len(entries) != len(references):
        raise UserError(
            f"{listing} lists {len(entries)} segments and {target} has {len(references)} lines. Give a line for each."
        )
    talks: dict[str, list[Segment]] = {}
    for number, (entry, reference) in enumerate(zip(entries, references, strict=True), 1):
        if not reference.strip():
            raise UserError(f"{target}, line {number}: the reference is empty. Fill it in, or remove the segment.")
        place = f"{listing}, segment {number}"
        try:
            name, offset, duration = str(entry["wav"]), float(entry["offset"]), float(entry["duration"])
        except (KeyError, TypeError, ValueError):
            raise UserError(f"{place} needs a wav, and an offset and a duration in seconds.") from None
        _append(talks.setdefault(name, []), reference.strip(), offset, duration, place)

    by_stem = {Path(name).stem: talk for name, talk in talks.items()}
    if clips:
        stems = [Path(name).stem for name in clips]
    elif source.suffix.lower() == ".ctm":
        stems = [name if name in by_stem else Path(name).stem for name in ctm_names(source)]
    else:
        stems = [] if source.suffix.lower() in TRANSCRIPTS else [Path(name).stem for name in _listed_names(source)]
    if len(by_stem) < len(talks) or len(set(stems)) != len(talks) or not by_stem.keys() & stems:
        return list(talks.values())
    if missing := [stem for stem in stems if stem not in by_stem]:
        raise UserError(f"{listing} has no segment of {missing[0]}, which {source} lists. Give the two the same name.")
    return [by_stem[stem] for stem in stems]


def _append(talk: list[Segment], reference: str, offset: float, duration: float, place: str) -> None:
    """Add a segment whose times are in seconds."""
    if not (0 <= offset < math.inf and 0 < duration < math.inf):
        raise UserError(f"{place} starts at {offset:g} seconds and lasts {duration:g}. Correct its times.")
    if talk and 1000 * offset < talk[-1].offset:
        raise UserError(f"{place} starts before the one above it. Put each talk's references in the order of time.")
    talk.append(Segment(reference, 1000 * offset, 1000 * duration))


def _listed_names(path: Path) -> list[str]:
    return [line.strip() for line in read_lines(path) if line.strip()]


def _entries(listing: Path) -> list[Any]:
    try:
        entries = yaml.load("\n".join(read_lines(listing)), yaml.BaseLoader)  # which makes only text, lists and maps
    except yaml.YAMLError as error:
        raise UserError(f"{listing} is neither YAML nor JSON: {' '.join(str(error).split())}") from None
    if not isinstance(entries, list):
        raise UserError(f"{listing} holds no list. Write each segment as `- {{wav: a.wav, offset: 0, duration: 2.5}}`.")
    return entries
