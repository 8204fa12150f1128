"""Writes cues as SubRip (.srt) or WebVTT (.vtt) subtitles, or as the tiers of an ELAN file. Their text stays text."""

import mimetypes
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from urllib.parse import quote

import pympi
import pysubs2

from fairseq_divslt.media.subtitles import Cue
from fairseq_divslt.storage.outputs import atomic_file

_NOT_IN_XML = re.compile("[\x00-\x1f\ud800-\udfff\ufffe\uffff]")


def format_cues(cues: Iterable[Cue], form: str) -> str:
    """Return the content of a subtitle file of the `form` "srt" or "vtt"."""
    subtitles = pysubs2.SSAFile()
    subtitles.extend(pysubs2.SSAEvent(*_milliseconds(cue), _as_text(cue.text)) for cue in cues)
    return subtitles.to_string(form)


def write_cues(path: Path, cues: Iterable[Cue]) -> None:
    """Save `cues` as SRT or VTT, as the name of `path` says."""
    with atomic_file(path) as scratch:
        scratch.write_text(format_cues(cues, path.suffix.lower()[1:]), encoding="utf-8")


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
            document.add_annotation(name, *_milliseconds(cue), _NOT_IN_XML.sub(" ", cue.text))
    with atomic_file(path) as scratch:
        document.to_file(str(scratch))


def _milliseconds(cue: Cue) -> tuple[int, int]:
    start = max(round(1000 * cue.start), 0)
    return start, max(round(1000 * cue.end), start + 1)


def _as_text(text: str) -> str:
    """Keep a translation from being read as markup: a word joiner breaks what would start a tag or a time line."""
    return re.sub(r"(<|&(?=#?\w+;)|--(?=>)|\\)", "\\1\u2060", text).replace("{", "｛").replace("}", "｝")
