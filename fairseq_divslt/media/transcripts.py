"""Reads transcripts that have times: subtitles, CTM, recognisers' JSON, tables, and timed lines.

A file is known by its name or else by its first lines, so that none of these is taken for prose.
"""

import math
import re
import statistics
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, islice, pairwise
from pathlib import Path
from typing import Any

from rapidfuzz.distance import Levenshtein

from fairseq_divslt.errors import UserError, logger
from fairseq_divslt.media.subtitles import SUBTITLE_SUFFIXES, is_subtitles, read_subtitles, without_sounds
from fairseq_divslt.storage.files import iter_lines, read_json_values
from fairseq_divslt.storage.tables import read_table

TRANSCRIPTS = (".json", ".jsonl", ".ctm", ".tsv", ".csv", ".xlsx", *SUBTITLE_SUFFIXES)
_UNREAD = (".ass", ".ssa", ".sbv", ".ttml", ".dfxp", ".lrc", ".stm", ".eaf", ".textgrid")

_NUMBER = r"\d+(?:[.,]\d+)?"
_CLOCK = r"\d+:[\d:]+[.,]\d+"
_CTM_LINE = re.compile(r"\s*\S+\s+\w\w?\s+(?=(\S+\s+)?\d*[.,]\d)[\d.,]+\s+[\d.,]+\s+\S+(\s+[\d.,]+)?\s*$")
_HEADER = re.compile(r"(?=(.*[\t,;|])?\W*(start|begin))(.*[\t,;|])\W*end[\w ()]{0,10}\W*([\t,;|]|$)", re.IGNORECASE)
_TIMED_LINES = [
    # whisper_streaming's: when the text was written, its start and its end. A second space starts a new word.
    re.compile(rf"\s*(?P<written>{_NUMBER})\s+(?P<start>{_NUMBER})\s+(?P<end>{_NUMBER})(?:\s|$)(?P<text>.*)"),
    re.compile(rf"\s*(?P<start>{_NUMBER})\s+(?P<end>{_NUMBER})(?:\s|$)(?P<text>.*)"),  # also Audacity's labels
    # As Whisper prints its segments while it works
    re.compile(rf"\s*\[(?P<start>{_CLOCK}|{_NUMBER})s? -+> (?P<end>{_CLOCK}|{_NUMBER})s?\]\s*(?P<text>.*)"),
]
_CTM_SOUND = re.compile(r"<(eps|sil|s|/s|noise|spoken_noise)>|\[(noise|laughter|music|silence|applause)\]|!sil", re.I)
_SLOWEST = 15  # seconds a character. Speech takes about 0.06, so times that give more than this are milliseconds.
_ROUNDING = 1e-3  # seconds


@dataclass(frozen=True)
class Span:
    """One or more words that were spoken from `start` to `end`, in seconds. `origin` names their place in the file.

    `glued` says that the text goes on from the span before, with no space between them. `written` is when a streaming
    recogniser gave the text, if the file says so.
    """

    text: str
    start: float
    end: float
    origin: str
    glued: bool = False
    written: float | None = None


@dataclass(frozen=True)
class Transcript:
    """The spans of one recording, in the order of the file at `path`. `name` is the recording's, or else the file's."""

    path: Path
    name: str
    spans: list[Span]


def is_transcript(path: Path) -> bool:
    """Tell whether a file is meant as a transcript with times. If it is not, it is prose or a list."""
    return _reader(path) is not None


def read_transcripts(path: Path, glosses: bool = False) -> list[Transcript]:
    """Return the recordings in a file, of which only CTM holds several.

    Notes such as `[Music]` are left out, unless the file holds `glosses`, whose brackets are notation.
    """
    if not (read := _reader(path)):
        raise UserError(f"{path} has no times. Give subtitles, CTM, or Whisper's JSON or TSV.")
    transcripts = read(path, glosses)
    for transcript in transcripts:
        _check_times(transcript.spans)
    return transcripts


def _reader(path: Path) -> Callable[[Path, bool], list[Transcript]] | None:
    suffix = Path(path.name.lower().removesuffix(".gz").removesuffix(".txt")).suffix
    if suffix in _UNREAD:
        raise UserError(f"{path}: {suffix} files are not read. Export it as SRT or VTT.")
    if suffix == ".xlsx":
        return _read_table
    top = [line[:1000] for _, line in islice(_filled_lines(path), 20)]
    if suffix in (".json", ".jsonl") or re.match(r'\s*(\[\s*)?\{\s*"', "".join(top)):
        return _read_json
    if suffix in SUBTITLE_SUFFIXES or is_subtitles(path):
        return _read_subtitles
    if suffix == ".ctm" or 2 * sum(bool(_CTM_LINE.match(line)) for line in top) > len(top):
        return _read_ctm
    header = next((index for index, line in enumerate(top) if _HEADER.match(line)), None)
    if header is not None and re.search(r"(?im)[\t,;|]\W*(text|word)\W*$|\d\W*[\t,;|]\W*\d", "\n".join(top[header:])):
        return _read_table
    return _read_timed_lines if _timed_line(top) else None


def _filled_lines(path: Path) -> Iterator[tuple[str, str]]:
    """Yield the place and the text of each line that is neither empty nor a comment."""
    for number, line in enumerate(iter_lines(path), 1):
        if line.strip() and not line.lstrip().startswith((";;", "#")):
            yield f"{path}, line {number}", line


def _read_subtitles(path: Path, glosses: bool) -> list[Transcript]:
    cues = read_subtitles(path, in_file_order=True, glosses=glosses)
    return [Transcript(path, path.name, [Span(cue.text, cue.start, cue.end, cue.origin) for cue in cues])]


def _read_ctm(path: Path, glosses: bool) -> list[Transcript]:
    recordings: dict[tuple[str, str], list[Span]] = {}
    sounds = 0
    for origin, line in _filled_lines(path):
        try:
            name, channel, start, duration, word, *_ = line.split()
        except ValueError:
            raise UserError(f"{origin}: write RECORDING CHANNEL START DURATION WORD, in seconds.") from None
        is_sound, begins = bool(_CTM_SOUND.fullmatch(word)), _time(start, origin)
        sounds += is_sound
        span = Span("" if is_sound else word, begins, begins + _time(duration, origin), origin)
        recordings.setdefault((name, channel), []).append(span)
    if sounds:
        logger.info("%s: %d marks of silence or noise are not translated", path, sounds)
    transcripts = [replace(_transcript(path, spans, glosses), name=name) for (name, _), spans in recordings.items()]
    return transcripts or [Transcript(path, path.name, [])]


def _read_table(path: Path, glosses: bool) -> list[Transcript]:
    table = read_table(path, ["start", "end"], ["text", "word"], multiline=["text"])
    if not (column := next((name for name in ("text", "word") if name in table.columns), None)):
        raise UserError(f"{path} has times, and no column named text. Add or rename it.")
    spans = [Span(row[column], _time(row["start"], at), _time(row["end"], at), at) for at, row in table.rows()]
    return [_transcript(path, spans, glosses)]


def _timed_line(top: Sequence[str]) -> re.Pattern[str] | None:
    """Return the form of timed line that most of a file's `top` lines have, if they are not prose about numbers."""
    for pattern in _TIMED_LINES:
        found = [line for line in map(pattern.match, top) if line and _time(line["start"]) <= _time(line["end"])]
        has_words = any(character.isalpha() for line in found for character in line["text"])
        is_clear = len(found) > 2 or any(re.search(r"[.,\t]", line[0][: line.end("end")]) for line in found)
        if 2 * len(found) > len(top) and has_words and is_clear:
            return pattern
    return None


def _read_timed_lines(path: Path, glosses: bool) -> list[Transcript]:
    lines = list(_filled_lines(path))
    pattern = _timed_line([line[:1000] for _, line in lines[:20]])
    spans = []
    for origin, line in lines:
        if not (pattern and (found := pattern.match(line))):
            raise UserError(f"{origin}: it lacks the times that the other lines start with. Add them, or remove it.")
        written = _time(found["written"]) if "written" in pattern.groupindex else None
        spans.append(Span(found["text"], _time(found["start"]), _time(found["end"]), origin, written=written))
    marks_words = 2 * sum(span.text[:1].isspace() for span in spans) > len(spans)
    return [_transcript(path, _glued(spans) if marks_words else spans, glosses)]


def _read_json(path: Path, glosses: bool) -> list[Transcript]:
    values = read_json_values(path)
    try:
        spans = [replace(span, origin=f"{path}, entry {n}") for n, span in enumerate(_json_entries(values), 1)]
    except (ValueError, TypeError, KeyError, AttributeError, OverflowError) as error:
        raise UserError(
            f"{path} cannot be read as Whisper's JSON ({error!r}). Transcribe with --output_format json "
            "--word_timestamps True."
        ) from None
    if spans and all(math.isnan(span.start) for span in spans):
        raise UserError(f"{path} has no times. Transcribe with --word_timestamps True.")
    for index, span in enumerate(spans):  # WhisperX leaves numerals untimed
        start = (spans[index - 1].end if index else 0.0) if math.isnan(span.start) else span.start
        spans[index] = replace(span, start=start, end=start if math.isnan(span.end) else span.end)
    return [_transcript(path, spans, glosses)]


def _json_entries(values: list[Any]) -> Iterator[Span]:
    """Yield each timed word, and each segment that has no timed words. A time that is missing is NaN."""
    if all(isinstance(value, dict) and ("word" in value or "emission_time" in value) for value in values):
        yield from _glued(_entry(value) for value in values if "word" in value or "text" in value)
        return  # these were single words, or the pieces that a streaming recogniser wrote
    for value in values:
        if isinstance(value, list):
            yield from _json_entries(value)
        elif "chunks" in value:  # transformers' pipeline
            yield from _glued(_span(chunk["text"], *chunk["timestamp"]) for chunk in value["chunks"])
        elif "transcription" in value:  # whisper.cpp
            parts = ((part["text"], part["offsets"]) for part in value["transcription"])
            yield from _glued(_span(text, ms["from"] / 1000, ms["to"] / 1000) for text, ms in parts)
        elif value.get("words"):
            text = " ".join(segment.get("text", "") for segment in value.get("segments") or [value])
            yield from _punctuated(_glued(map(_entry, value["words"])), text)
        elif "segments" in value:
            yield from _json_entries(value["segments"])
        else:
            yield _entry(value)


def _entry(entry: Any) -> Span:
    text = entry["word"] if "word" in entry else entry["text"]
    return _span(text, entry.get("start"), entry.get("end"), entry.get("emission_time"))


def _span(text: Any, start: Any, end: Any, written: Any = None) -> Span:
    if not isinstance(text, str):
        raise TypeError(f"{str(text)[:40]} is no text")
    begins, ends = (math.nan if time is None else float(time) for time in (start, end))
    return Span(text, begins, ends, "", written=None if written is None else float(written))


def _glued(pieces: Iterable[Span]) -> list[Span]:
    """Mark the pieces that go on from the one before. Where a space starts a word, these are the ones without."""
    spans = list(pieces)
    has_spaces = any(span.text[:1].isspace() for span in spans)
    return [replace(span, glued=has_spaces and not span.text[:1].isspace()) for span in spans]


def _punctuated(words: list[Span], text: str) -> list[Span]:
    """Give timed `words` their spelling in `text` if they lack its punctuation, as those of OpenAI's API do."""

    def marks(written: str) -> int:
        return sum(not (character.isalnum() or character.isspace()) for character in written)

    def letters(written: str) -> str:
        return "".join(character.lower()[0] for character in written if character.isalnum())

    places = [index for index, character in enumerate(text) if character.isalnum()]
    if not places or marks(text) <= sum(marks(word.text) for word in words):
        return words
    timed = [letters(word.text) for word in words]
    partners: list[int] = []  # for each letter of the words, the letter of the text that it is aligned with
    for step in Levenshtein.opcodes("".join(timed), letters(text), score_hint=64):
        partners += [min(step.dest_start + n, step.dest_end) for n in range(step.src_end - step.src_start)]
    partners.append(len(places))
    cuts = [0]
    for offset in accumulate(map(len, timed[:-1])):
        letter = partners[offset]
        if 0 < letter < len(places):  # a word starts at the space before it, and so has its opening quote
            space = text.rfind(" ", places[letter - 1], places[letter])
            cuts.append(space if space >= 0 else places[letter])
        else:
            cuts.append(len(text) if letter else 0)
    spans = []
    for word, own, (start, end) in zip(words, timed, pairwise([*cuts, len(text)]), strict=True):
        is_missing, glued = start == end and bool(own), start > 0 and text[start : start + 1] != " "
        spans.append(word if is_missing else replace(word, text=text[start:end], glued=glued))
    return spans


def _time(text: str, origin: str = "") -> float:
    """Return the number in `text`, as any spreadsheet spells it, or the seconds of a time such as 01:02.5."""
    plain = re.sub(r"\s|[.,](?=\d{3}[.,])", "", unicodedata.normalize("NFKC", text))  # without marks of thousands
    try:
        return sum(float(part) * 60**n for n, part in enumerate(reversed(plain.replace(",", ".").split(":", 2))))
    except ValueError:
        raise UserError(f"{origin}: {text[:40]!r} is no time. Write seconds, as in 2.5.") from None


def _transcript(path: Path, spans: list[Span], glosses: bool) -> Transcript:
    """Bring the times of `spans` into seconds, and leave out what is not speech."""
    paces = [(span.end - span.start) / len(text) for span in spans if (text := span.text.strip())]
    if not any(paces):  # only starts are given
        paces = [(after.start - span.start) / max(len(span.text), 1) for span, after in pairwise(spans)]
    if statistics.median([pace for pace in paces if pace > 0] or [0]) > _SLOWEST:
        logger.info("%s: its times are read as milliseconds", path)
        spans = [replace(s, start=s.start / 1e3, end=s.end / 1e3, written=s.written and s.written / 1e3) for s in spans]
    return Transcript(path, path.name, spans if glosses else _without_sounds(spans, path))


def _without_sounds(spans: list[Span], path: Path) -> list[Span]:
    """Leave out notes such as `[Music]`, also those that a recogniser has timed piece by piece."""
    texts = [span.text for span in spans]
    for first in [index for index, text in enumerate(texts) if text.count("[") > text.count("]")]:
        last = next((index for index in range(first, min(first + 8, len(texts))) if "]" in texts[index]), first)
        for index in range(first + 1, last + 1):
            texts[first], texts[index] = texts[first] + " " * (not spans[index].glued) + texts[index], ""
    return [replace(span, text=text) for span, text in zip(spans, without_sounds(texts, path), strict=True)]


def _check_times(spans: Sequence[Span]) -> None:
    latest = 0.0
    for span in spans:
        if not all(map(math.isfinite, (span.start, span.end, span.written or 0))) or span.start < 0:
            raise UserError(f"{span.origin}: {span.start:g} to {span.end:g} are no times in a recording.")
        if span.end < span.start or span.start < latest - _ROUNDING:
            earlier, later = (span.end, span.start) if span.end < span.start else (span.start, latest)
            cure = "Correct them, or give each recording a file of its own."
            raise UserError(f"{span.origin}: the times run backwards, from {later:g} to {earlier:g} seconds. {cure}")
        latest = span.start
