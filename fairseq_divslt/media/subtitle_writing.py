"""Fits text into cues by the rules of broadcast subtitles, and writes them as SubRip (.srt) or WebVTT (.vtt)."""

import math
import re
import textwrap
from collections.abc import Iterable, Sequence
from itertools import accumulate

import pysubs2

from fairseq_divslt.media.subtitles import Cue

SUBTITLE_SUFFIXES = (".srt", ".vtt")
_LINE, _LINES = 42, 2  # the characters in a line, and the lines in a cue
_READING_SPEED = 20  # characters a second
_SHORTEST = 1.0  # seconds for which even one word is shown
_SHARING = 8  # the cues that give up time, each its share, where there is too little


def readable(phrases: Sequence[Cue], most_delay: float = 0.0) -> list[Cue]:
    """Split `phrases` into cues of two short lines, which do not overlap, and stay long enough wherever there is time.

    No text is shown before its share of its phrase's time has come. A phrase may start up to `most_delay` seconds late.
    """
    phrases = sorted((phrase for phrase in phrases if phrase.text.strip()), key=lambda phrase: phrase.start)
    cues: list[Cue] = []  # each at the time of its own text
    deadlines: list[float] = []
    for number, phrase in enumerate(phrases, 1):
        texts = _split(phrase.text)
        end = min(phrase.end, phrases[number].start if number < len(phrases) else math.inf)
        edges = list(accumulate(map(len, texts), initial=0))
        times = [phrase.start + (end - phrase.start) * edge / edges[-1] for edge in edges[:-1]]
        cues += map(Cue, times, [*times[1:], phrase.end], texts)
        deadlines += [phrase.start + most_delay, *[math.inf] * (len(texts) - 1)]
    needs = [max(len(cue.text) / _READING_SPEED, _SHORTEST) for cue in cues]
    starts = _schedule([cue.start for cue in cues], deadlines, needs)
    return [
        Cue(start, min(max(cue.end, start + need), following), cue.text)
        for cue, need, start, following in zip(cues, needs, starts, [*starts[1:], math.inf], strict=False)
    ]


def _split(text: str) -> list[str]:
    """Break `text` into as few cues as will hold it, with lines of about equal length."""

    def lines(width: int) -> list[str]:
        return textwrap.wrap(" ".join(text.split()), width, break_on_hyphens=False)

    fewest = len(lines(_LINE))
    allowed = fewest if fewest == 1 else math.ceil(fewest / _LINES) * _LINES
    narrowest = max((len(word) for word in text.split() if len(word) <= _LINE), default=1)
    balanced = next(found for width in range(narrowest, _LINE + 1) if len(found := lines(width)) <= allowed)
    return ["\n".join(balanced[first : first + _LINES]) for first in range(0, len(balanced), _LINES)]


def _schedule(earliest: Sequence[float], deadlines: Sequence[float], needs: Sequence[float]) -> list[float]:
    """Start each cue once the one before has had the time that it `needs`, as far as its own bounds allow."""
    starts: list[float] = []
    first = 0  # of the cues that follow each other without a gap
    for index, deadline in enumerate(deadlines):
        ready = starts[-1] + needs[index - 1] if starts else -math.inf
        if ready <= earliest[index]:
            first = index
        elif ready > deadline:
            first = max(first, index - _SHARING)
            shares = list(accumulate(needs[first:index]))
            for other, share in enumerate(shares[:-1], first + 1):
                fair = starts[first] + (deadline - starts[first]) * share / shares[-1]
                starts[other] = max(min(starts[other], fair), earliest[other])
        starts.append(max(min(ready, deadline), earliest[index]))
    return starts


def format_cues(cues: Iterable[Cue], form: str) -> str:
    """Return the content of a subtitle file of the `form` "srt" or "vtt". The cues' text stays text."""
    subtitles, end = pysubs2.SSAFile(), 0
    for cue in cues:
        start = max(round(1000 * cue.start), end)
        end = max(round(1000 * cue.end), start + 1)
        subtitles.append(pysubs2.SSAEvent(start, end, r"\N".join(map(_as_text, cue.text.splitlines()))))
    return subtitles.to_string(form)


def _as_text(text: str) -> str:
    """Keep a translation from being read as markup: a word joiner breaks what would start a tag or a time line."""
    return re.sub(r"(<|&(?=#?\w+;)|--(?=>)|\\)", "\\1\u2060", text).replace("{", "｛").replace("}", "｝")
