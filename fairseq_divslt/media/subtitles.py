"""Reads SubRip (.srt) and WebVTT (.vtt) subtitles as cues: stretches of time, each with its text."""

import html
import re
from dataclasses import dataclass
from pathlib import Path

import pysubs2

from fairseq_divslt.errors import UserError, raise_problems
from fairseq_divslt.storage.files import read_lines

SUBTITLE_SUFFIXES = (".srt", ".vtt")

_TIMING_LINE = re.compile(r"\s*\d+:\d\S*\s*(-+ ?>|[–—→]|\d+:\d+:\d)|\s*-?\d\S*\s*-->")  # sound or mistyped
_VOICE = re.compile(r"<v(?:\.\S+)?\s+([^>]+)>")
# Tags of style, WebVTT's times of single words, and SubStation's overrides such as {\an8}
_MARKUP = re.compile(r"</?(?:[ibusvc]|font|lang|ruby|rt|span|em|strong)\b[^<>]*>|<[\d:.]+>|\{\\[^}]*\}", re.IGNORECASE)


@dataclass(frozen=True)
class Cue:
    """A stretch of a recording, in seconds, with plain text on one line."""

    start: float
    end: float
    text: str
    origin: str = ""  # the file and the cue, for messages
    speaker: str = ""


def read_subtitles(path: Path, in_file_order: bool = False) -> list[Cue]:
    """Return the cues of an SRT or VTT file in order of time, or else `in_file_order`, those without text too.

    pysubs2 would take a cue with mistyped times, or WebVTT's comments, for text of the cue before. So the file is
    divided into cues here, and pysubs2 reads each one's times.
    """
    lines = read_lines(path)
    is_vtt = path.suffix.lower() == ".vtt" or next(filter(str.strip, lines), "").lstrip().startswith("WEBVTT")
    starts = [number for number, line in enumerate(lines) if _TIMING_LINE.match(line)]
    if not starts:
        raise UserError(f"{path}: no subtitles in it. A cue begins with a line like 00:00:01,000 --> 00:00:02,500.")
    is_numbered = starts[0] > 0 and "".join(lines[: starts[0]]).strip()[-1:].isdecimal()
    cues, problems = [], []
    for count, (first, following) in enumerate(zip(starts, [*starts[1:], None], strict=True), 1):
        timing, *body = lines[first:following]
        events = pysubs2.SSAFile.from_string(timing, "srt") or pysubs2.SSAFile.from_string(timing, "vtt")
        if not events or timing.lstrip().startswith("-") or events[0].end < events[0].start:
            fault = "ends before it starts" if events and events[0].end < events[0].start else "is no pair of times"
            problems.append(
                f"{path}, line {first + 1}: {timing.strip()!r} {fault}. Write it like 00:00:01,000 --> 00:00:02,500."
            )
            continue
        marked_up = " ".join(_text_lines(body, is_vtt, is_numbered and following is not None))
        text = " ".join(html.unescape(_MARKUP.sub("", re.sub(r"<br ?/?>|\\N", " ", marked_up))).split())
        speaker = voice[1].strip() if (voice := _VOICE.search(marked_up)) else ""
        cues.append(Cue(events[0].start / 1000, events[0].end / 1000, text, f"{path}, cue {count}", speaker))
    raise_problems(problems)
    return cues if in_file_order else sorted(cues, key=lambda cue: cue.start)


def _text_lines(body: list[str], is_vtt: bool, ends_in_number: bool) -> list[str]:
    """Return a cue's text from the lines up to the next cue's times, among which is that cue's number or name."""
    if is_vtt:
        return body[: body.index("")] if "" in body else body
    while body and not body[-1].strip():
        body = body[:-1]
    return body[:-1] if body and ends_in_number and body[-1].strip().isdecimal() else body
