"""Reads transcripts that have times: Whisper's JSON, CTM, and subtitles."""

import json
import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fairseq_divslt.errors import UserError
from fairseq_divslt.media.subtitles import read_subtitles
from fairseq_divslt.storage.files import iter_lines

logger = logging.getLogger(__name__)

TRANSCRIPTS = (".json", ".ctm", ".srt", ".vtt")
_NO_SPEECH = re.compile(r"<(eps|sil|s|/s|noise|spoken_noise)>|\[(noise|laughter|music|silence|applause)\]|!sil", re.I)


@dataclass(frozen=True)
class Span:
    """One or more words that were spoken from `start` to `end`, in seconds. `origin` names their place in the file.

    `glued` says that the text goes on from the span before, with no space between them.
    """

    text: str
    start: float
    end: float
    origin: str
    glued: bool = False


def read_transcript(path: Path) -> list[list[Span]]:
    """Return the spans of each recording in a transcript, in the file's order. Only CTM holds several recordings."""
    suffix = path.suffix.lower()
    if suffix == ".ctm":
        return _read_ctm(path)
    if suffix == ".json":
        return [_read_whisper(path)]
    return [[Span(cue.text, cue.start, cue.end, cue.origin) for cue in read_subtitles(path, in_file_order=True)]]


def ctm_names(path: Path) -> list[str]:
    """Return the name of each recording that `read_transcript` finds in a CTM file, in the same order."""
    return [fields[0] for fields in dict.fromkeys(tuple(line.split()[:2]) for _, line in _ctm_lines(path))]


def _ctm_lines(path: Path) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(iter_lines(path), 1):
        if line.strip() and not line.lstrip().startswith((";;", "#")):
            yield number, line


def _read_ctm(path: Path) -> list[list[Span]]:
    recordings: dict[tuple[str, str], list[Span]] = {}
    sounds = 0
    for number, line in _ctm_lines(path):
        try:
            name, channel, start, duration, word, *_ = line.split()
            begins, lasts = (float(time.replace(",", ".")) for time in (start, duration))
        except ValueError:
            raise UserError(
                f"{path}, line {number}: write RECORDING CHANNEL START DURATION WORD, in seconds."
            ) from None
        is_sound = bool(_NO_SPEECH.fullmatch(word))
        sounds += is_sound
        span = Span("" if is_sound else word, begins, begins + lasts, f"{path}, line {number}")
        recordings.setdefault((name, channel), []).append(span)
    if sounds:
        logger.info("%s: %d marks of silence or noise are not translated", path, sounds)
    return list(recordings.values()) or [[]]


def _read_whisper(path: Path) -> list[Span]:
    try:
        entries = list(_whisper_entries(json.loads("\n".join(iter_lines(path)))))
        has_spaces = any(text.startswith(" ") for text, *_ in entries)  # then a word without one goes on from the last
        spans: list[Span] = []
        for number, (text, start, end) in enumerate(entries, 1):
            start = (spans[-1].end if spans else 0) if start is None else start  # WhisperX leaves numerals untimed
            times = float(start), float(start if end is None else end)
            spans.append(Span(text, *times, f"{path}, entry {number}", has_spaces and not text.startswith(" ")))
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise UserError(
            f"{path} cannot be read as Whisper's JSON ({error!r}). Transcribe with --output_format json "
            "--word_timestamps True."
        ) from None
    if entries and all(start is None for _, start, _ in entries):
        raise UserError(f"{path} has no times. Transcribe with --word_timestamps True.")
    return spans


def _whisper_entries(document: Any) -> Iterator[tuple[str, Any, Any]]:
    """Yield the text, start and end of each word, or of each segment that has no timed words."""
    if isinstance(document, list):
        document = {"segments": document}
    if "chunks" in document:  # transformers' pipeline
        yield from ((chunk["text"], *chunk["timestamp"]) for chunk in document["chunks"])
    elif "transcription" in document:  # whisper.cpp, in milliseconds
        for segment in document["transcription"]:
            yield segment["text"], segment["offsets"]["from"] / 1000, segment["offsets"]["to"] / 1000
    else:
        segments = [document] if document.get("words") else document["segments"]
        words = (word for segment in segments for word in segment.get("words") or ())
        space = " " if any(_text_of(word).startswith(" ") for word in words) else ""
        for segment in segments:
            if segment.get("words"):
                yield from ((_text_of(word), word.get("start"), word.get("end")) for word in segment["words"])
            else:  # it starts a word, and is spaced as the words are: WhisperX spaces some segments, but no word
                text = segment["word"] if "word" in segment else space + segment["text"].lstrip()
                yield text, segment.get("start"), segment.get("end")


def _text_of(word: Any) -> str:
    text: str = word["word"] if "word" in word else word["text"]
    return text
