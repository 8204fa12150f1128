"""Reads and writes SubRip (.srt) and WebVTT (.vtt) subtitles, as cues: stretches of time with what is said in them.

Reading keeps each text once, however often it is shown. Writing fits text into cues by the rules of broadcasters.
"""

import html
import math
import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, islice, pairwise
from pathlib import Path

import pysubs2

from fairseq_divslt.errors import UserError, logger, raise_problems
from fairseq_divslt.storage.files import iter_lines

SUBTITLE_SUFFIXES = (".srt", ".vtt")
UNSURE = " [?]"  # follows a sentence of which the model is unsure

_EXAMPLE = "00:00:01,000 --> 00:00:02,500"
_TIME = r"(?:(\d{1,4}):)?(\d\d?):(\d\d?)[.,](\d{1,3})\d*"
_TIMES = re.compile(rf"(?:\d+\s+)?{_TIME}\s*(?:[-–—]+ ?>|[-–—→]|\s)\s*{_TIME}(?:\s+[\w-]+:\S+)*(?:\s+(.*))?")
_TIMES_WITH_ARROW = re.compile(r"-?\d+:\d+[:.,]\d\S*\s*-->|.*-->\s*\d+:\d+[:.,]\d")  # sound or mistyped
_LIKE_TIMES = re.compile(r"\W*\d+[:.,;]\d+[:.,;]\d.*\d[:.,;]\d|.*-->")  # text, unless it stands where times should
_COMMENT = re.compile(r"(NOTE|WEBVTT)(\s|$)|(STYLE|REGION)$")

_INVISIBLE = re.compile("[\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069\ufeff]")  # marks of direction or byte order
_VOICE = re.compile(r"<v(?:\.[^\s<>]+)?\s+([^<>]+)>")
_MARKUP = re.compile(
    r"<r[tp]\b[^<>]*>[^<]*"  # ruby: a reading that is shown above the text
    r"|</?(?:[ibusvcp]|font|lang|ruby|r[btp]|span|em|strong)\b[^<>]*>"
    r"|<[\d:.]+>"  # WebVTT's times of single words
    r"|\{\\[^{}]*\}",  # SubStation's overrides, such as {\an8}
    re.IGNORECASE,
)
_HIGHLIGHT_END = re.compile(r"</(?:[ubc]|font|span)>", re.IGNORECASE)
_SOUNDS = (
    "applause|applauding|cheers|cheering|laughter|laughs|laughing|sighs|coughs|music|silence|noise|inaudible|"
    "applaus|beifall|lachen|gelächter|musik|applaudissements|rires|musique|aplausos|risas|música|"
    "拍手|笑|笑い|音楽|掌声|笑声|音乐"
)
_NO_SPEECH = re.compile(
    r"(?<![a-z0-9])\[[^\[\]]{1,80}\](?![a-z0-9])"  # by convention, square brackets hold a sound or the speaker's name
    rf"|[(（【*]\s*(?:{_SOUNDS})\.?\s*[)）】*]"  # round ones may hold speech too
    rf"|^\s*\((?:\w+ (?:{_SOUNDS})|(?:{_SOUNDS}) \w+)\)\s*$"
    r"|[♪♫♬]+|(?<!\S)>>+",  # singing, and a change of speaker
    re.IGNORECASE | re.MULTILINE,
)
_INSTANT = 0.05  # seconds: too short for a cue to be read, or for a gap between two to be seen
_MOST_ROLLING = 4  # lines on the screen

_LINE, _LINES = 42, 2  # the characters in a line that we write, and the lines in a cue
_READING_SPEED = 20  # characters a second
_SHORTEST = 1.0  # seconds for which even one word is shown
_SHARING = 8  # the cues that give up time, each its share, where there is too little


@dataclass(frozen=True)
class Cue:
    """A stretch of a recording, in seconds, with plain text on one line."""

    start: float
    end: float
    text: str
    origin: str = ""  # the file and the cue, for messages
    speaker: str = ""


@dataclass
class _Screen:
    """A cue as it is shown, which may repeat text from the one before."""

    start: float
    end: float
    lines: list[str]
    origin: str
    speaker: str
    highlighted: int  # how many characters come before the end of its highlight, or 0 if it has none


def is_subtitles(path: Path) -> bool:
    """Tell whether a file holds subtitles, by its name or else by its first lines."""
    if path.suffix.lower() in SUBTITLE_SUFFIXES:
        return True
    top = islice(filter(None, _clean_lines(path)), 6)
    timed = (line for line in top if not line.startswith("["))  # Whisper prints its segments with times in brackets
    return any(line.startswith("WEBVTT") or _TIMES_WITH_ARROW.match(line) or _is_only_times(line) for line in timed)


def read_subtitles(path: Path, in_file_order: bool = False, glosses: bool = False) -> list[Cue]:
    """Return the cues of an SRT or VTT file in order of time, or else `in_file_order`, those without text too.

    Text that is shown in several cues is kept once. Notes such as `[Music]` are left out, unless the file holds
    `glosses`, whose brackets are notation.
    """
    screens = _screens(path)
    shown = sum(len(screen.lines) for screen in screens)
    screens = _without_rolling(_without_redrawing(screens))
    if repeats := shown - sum(len(screen.lines) for screen in screens):
        logger.info("%s: %d lines that only stay on the screen from the cue before are read once", path, repeats)
    texts = ["\n".join(screen.lines) for screen in screens]
    if not glosses:
        texts = without_sounds(texts, path)
    cues = [
        Cue(screen.start, screen.end, " ".join(text.split()), screen.origin, screen.speaker)
        for screen, text in zip(screens, texts, strict=True)
    ]
    return cues if in_file_order else sorted(cues, key=lambda cue: cue.start)


def without_sounds(texts: Sequence[str], path: Path) -> list[str]:
    """Return the `texts` of the file at `path` without notes on what is not speech, such as `[Music]`."""
    kept = [_NO_SPEECH.sub("", text) for text in texts]
    if changed := [text for text, rest in zip(texts, kept, strict=True) if text != rest]:
        example = next(_NO_SPEECH.finditer(changed[0]))[0].strip()
        logger.info("%s: notes such as %s are not speech, and are left out in %d places", path, example, len(changed))
    return [rest if rest == text or any(map(str.isalnum, rest)) else "" for text, rest in zip(texts, kept, strict=True)]


def _clean_lines(path: Path) -> Iterator[str]:
    return (_INVISIBLE.sub("", part).strip() for line in iter_lines(path) for part in line.split("\r"))


def _screens(path: Path) -> list[_Screen]:
    """Divide a file into its cues. pysubs2 would take mistyped times, or comments, for text of the cue before."""
    lines = list(_clean_lines(path))
    starts: list[int] = []
    has_text = True  # whether any has come since the last times
    for index, line in enumerate(lines):
        is_after_break = not index or not lines[index - 1] or lines[index - 1].isdecimal()
        is_meant = is_after_break and (_is_only_times(line) or (has_text and _LIKE_TIMES.match(line)))
        if is_meant or _TIMES_WITH_ARROW.match(line):
            starts.append(index)
            has_text = False
        elif line:
            has_text = True
    if not starts:
        raise UserError(f"{path}: no subtitles in it. A cue begins with a line like {_EXAMPLE}.")
    is_numbered = "".join(lines[: starts[0]])[-1:].isdecimal()
    screens, problems = [], []
    for count, (first, following) in enumerate(zip(starts, [*starts[1:], None], strict=True), 1):
        timing, *body = lines[first:following]
        if times := _TIMES.fullmatch(timing):
            start, end = (pysubs2.time.timestamp_to_ms(times.groups("0")[n : n + 4]) / 1000 for n in (0, 4))
        if not times or end < start:
            fault = "ends before it starts" if times else "is no pair of times"
            problems.append(f"{path}, line {first + 1}: {timing[:80]!r} {fault}. Write it like {_EXAMPLE}.")
            continue
        body = _without_comments(body if following is None else _without_label(body, is_numbered))
        marked_up = re.sub(r"(?i:<br ?/?>)|\\N", "\n", "\n".join([times[9] or "", *body]))
        voice, highlight = _VOICE.search(marked_up), _HIGHLIGHT_END.search(marked_up)
        highlighted = len("".join(_plain(marked_up[: highlight.start()]))) if highlight else 0
        speaker = voice[1].strip() if voice else ""
        screens.append(_Screen(start, end, _plain(marked_up), f"{path}, cue {count}", speaker, highlighted))
    raise_problems(problems)
    return screens


def _is_only_times(line: str) -> bool:
    return bool((times := _TIMES.fullmatch(line)) and not times[9])


def _without_label(body: list[str], is_numbered: bool) -> list[str]:
    """Take the next cue's number or name off the lines that lie between two cues' times."""
    last = max((index for index, line in enumerate(body) if line), default=-1)
    stands_apart, touches_times = last > 0 and not body[last - 1], last == len(body) - 1 >= 0
    if is_numbered and last >= 0 and body[last].isdecimal():
        return body[:last] if stands_apart or touches_times else body
    return body[:last] if stands_apart and touches_times else body


def _without_comments(body: list[str]) -> list[str]:
    """Drop WebVTT's comments and styles, each of which lasts from one empty line to the next."""
    text, *blocks = "\n".join(["", *body]).split("\n\n")
    return [text, *(block for block in blocks if not _COMMENT.match(block.lstrip("\n").partition("\n")[0]))]


def _plain(marked_up: str) -> list[str]:
    """Return the lines of a cue that have text, without their markup."""
    text = _INVISIBLE.sub("", html.unescape(_MARKUP.sub("", marked_up)))
    return [" ".join(line.split()) for line in text.split("\n") if line.strip()]


def _without_redrawing(screens: list[_Screen]) -> list[_Screen]:
    """Join the cues that show one text again and again, while a highlight moves through it or it grows by a word.

    A text that someone repeats stays, since its highlight starts anew. Growth counts only where most cues grow.
    """
    is_painted = _is_usual([_grows(before, screen) for before, screen in pairwise(screens)])
    kept = screens[:1]
    for screen in screens[1:]:
        before = kept[-1]
        length = len("".join(before.lines))
        if before.highlighted:
            moves_on = before.highlighted < (screen.highlighted or length)
        else:
            moves_on = 0 < screen.highlighted < length
        if (moves_on and screen.lines == before.lines) or (is_painted and _grows(before, screen)):
            before.lines, before.end = screen.lines, max(before.end, screen.end)
            before.highlighted = screen.highlighted or before.highlighted
        else:
            kept.append(screen)
    return kept


def _grows(before: _Screen, screen: _Screen) -> bool:
    """Tell whether a cue directly follows the one `before`, and only adds to its last line."""
    if not before.lines or screen.lines[:-1] != before.lines[:-1] or screen.lines in ([], before.lines):
        return False
    return screen.start - before.end < _INSTANT and screen.lines[-1].startswith(before.lines[-1])


def _without_rolling(screens: list[_Screen]) -> list[_Screen]:
    """Keep each line once where captions roll, as YouTube's do: a line moves up, and the next comes beneath it.

    That counts only where most cues roll, since elsewhere a line that comes again has been said again.
    """
    carried = [_carried_lines(before, screen) for before, screen in pairwise(screens)]
    if not _is_usual([count > 0 for count, screen in zip(carried, screens[1:], strict=True) if screen.lines]):
        return screens
    for count, screen in zip(carried, screens[1:], strict=True):
        screen.lines = screen.lines[count:]
    return [screen for screen in screens if screen.lines]


def _carried_lines(before: _Screen, screen: _Screen) -> int:
    """Count the lines at the top of a cue that were at the bottom of the one `before`, if captions roll."""
    lines, is_flash = screen.lines, screen.end - screen.start < _INSTANT
    counts = [count for count in range(1, min(len(lines), _MOST_ROLLING) + 1) if lines[:count] == before.lines[-count:]]
    if is_flash or not counts:  # YouTube shows a line alone for 10 ms as it moves up
        return max(counts, default=0)
    if counts[0] < len(lines):  # a cue that is shown for longer brings a new line if it can
        return max(count for count in counts if count < len(lines))
    return len(lines) if len(lines) < len(before.lines) else 0


def _is_usual(cases: Sequence[bool]) -> bool:
    return sum(cases) >= max(2, len(cases) / 2)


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
    timed = zip(cues, needs, starts, [*starts[1:], math.inf], strict=False)
    return [Cue(start, min(max(cue.end, start + need), following), cue.text) for cue, need, start, following in timed]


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
