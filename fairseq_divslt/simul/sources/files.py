"""Reads sources of words from a file: lines of text, a transcript with times, or a list of transcripts."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from pathlib import Path

from fairseq_divslt.backends.base import Unit
from fairseq_divslt.errors import UserError
from fairseq_divslt.media.transcripts import TRANSCRIPTS, Span, Transcript, is_transcript, read_transcripts
from fairseq_divslt.simul.sources.base import Source
from fairseq_divslt.simul.sources.units import is_character, line_units
from fairseq_divslt.storage.files import lists_files, read_lines, read_list
from fairseq_divslt.text.normalise import looks_unspaced

_SOUNDS = (".wav", ".flac", ".mp3", ".ogg", ".opus", ".m4a", ".sph", ".aac", ".aiff", ".wma")
_RECORDINGS = (*_SOUNDS, ".mp4", ".webm", ".mov", ".avi", ".mkv", ".m4v", ".mpg", ".wmv", ".pose", ".npy", ".pkl")


def read_sources(path: Path, read_unit: str | None = None, glosses: bool = False) -> list[Source]:
    """Return the sources in a file of text or of `glosses`.

    `read_unit` is `word` or `char`. By default, Japanese and Chinese without spaces are read by characters. In a list
    of transcripts, each line is a path from the list's folder.
    """
    transcripts = source_transcripts(path, glosses)
    if not transcripts:
        return text_sources(read_lines(path), read_unit, str(path))
    texts = (span.text for transcript in transcripts for span in transcript.spans)
    by_character = read_unit == "char" if read_unit else looks_unspaced(texts)
    sources = [timed_units(transcript.spans, by_character) for transcript in transcripts]
    if silent := [transcript.path for transcript, units in zip(transcripts, sources, strict=True) if not units]:
        raise UserError(f"{silent[0]} holds a recording without words.")
    names = (transcript.name if transcript.path == path else transcript.path.name for transcript in transcripts)
    return list(map(Source, sources, names))


def source_transcripts(path: Path, glosses: bool = False) -> list[Transcript]:
    """Return the recordings in a transcript or a list of transcripts. Prose has none."""
    if names_recordings(path):
        raise UserError(
            f"{path} is or names a recording. For speech, put a recogniser in front, as with --asr-checkpoint "
            "openai/whisper-base. Signing needs a model of video, poses or features as --mt-checkpoint."
        )
    return [transcript for file in _named_files(path) for transcript in read_transcripts(file, glosses)]


def names_recordings(path: Path) -> bool:
    """Tell whether `path` is or lists recordings, which only their model can read."""
    return any(file.suffix.lower() in _RECORDINGS for file in _named_files(path))


def _named_files(path: Path) -> list[Path]:
    if path.suffix.lower() in _RECORDINGS or is_transcript(path):
        return [path]
    return [file for _, file in read_list(path)] if lists_files(path, TRANSCRIPTS + _RECORDINGS) else []


def text_sources(lines: Sequence[str], read_unit: str | None, origin: str) -> list[Source]:
    """Return the units of each line of text. `origin` names their file in a message."""
    by_character = read_unit == "char" if read_unit else looks_unspaced(lines)
    sources = []
    for number, line in enumerate(lines, 1):
        try:
            sources.append(Source(line_units(line, by_character)))
        except UserError as error:
            raise UserError(f"{origin}, line {number}: {error}") from None
    return sources


def timed_units(spans: Sequence[Span], by_character: bool) -> list[Unit]:
    """Split a recording's `spans` into units. Those of one span share its time by their numbers of characters.

    A unit arrives when it ends or, if that is later, when its recogniser wrote it. Spans may overlap, but no unit
    arrives before the one that it follows.
    """
    units: list[Unit] = []
    arrived = 0.0
    for span in spans:
        pieces = line_units(span.text, by_character)
        edges = [0, *accumulate(len(piece.text) for piece in pieces)]
        for index, piece in enumerate(pieces):
            length = span.end - span.start
            start, end = (1000 * (span.start + length * n / edges[-1]) for n in edges[index : index + 2])
            arrived = max(arrived, round(end, 1), round(1000 * (span.written or 0), 1))
            unit = replace(piece, start=round(start, 1), time=arrived)
            if index or not units:
                units.append(unit)
            elif by_character and (is_character(unit.text) or is_character(units[-1].text)):
                units.append(replace(unit, spaced=False))
            elif span.glued:  # Whisper gives `well` and `-known` a time each
                units[-1] = replace(units[-1], text=units[-1].text + unit.text, time=arrived)
            else:
                units.append(unit)
    return units
