"""Writes cues as SubRip (.srt) or WebVTT (.vtt) subtitles. Their text stays text."""

import re
from collections.abc import Iterable
from pathlib import Path

import pysubs2

from fairseq_divslt.media.subtitles import Cue
from fairseq_divslt.storage.outputs import atomic_file


def format_cues(cues: Iterable[Cue], form: str) -> str:
    """Return the content of a subtitle file of the `form` "srt" or "vtt"."""
    subtitles = pysubs2.SSAFile()
    subtitles.extend(pysubs2.SSAEvent(*_milliseconds(cue), _as_text(cue.text)) for cue in cues)
    return subtitles.to_string(form)


def write_cues(path: Path, cues: Iterable[Cue]) -> None:
    """Save `cues` as SRT or VTT, as the name of `path` says."""
    with atomic_file(path) as scratch:
        scratch.write_text(format_cues(cues, path.suffix.lower()[1:]), encoding="utf-8")


def _milliseconds(cue: Cue) -> tuple[int, int]:
    start = max(round(1000 * cue.start), 0)
    return start, max(round(1000 * cue.end), start + 1)


def _as_text(text: str) -> str:
    """Keep a translation from being read as markup: a word joiner breaks what would start a tag or a time line."""
    return re.sub(r"(<|&(?=#?\w+;)|--(?=>)|\\)", "\\1\u2060", text).replace("{", "｛").replace("}", "｝")
