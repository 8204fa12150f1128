"""Reads a test set's sources: lines of text, a transcript with times, a clip, or a list of transcripts or clips."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, cast

from fairseq_divslt.backends.base import Backend
from fairseq_divslt.errors import UserError
from fairseq_divslt.media.subtitles import SUBTITLE_SUFFIXES
from fairseq_divslt.media.transcripts import TRANSCRIPTS, Transcript, is_transcript, read_transcripts
from fairseq_divslt.simul.sources.characters import line_units
from fairseq_divslt.simul.sources.clips import read_clips
from fairseq_divslt.simul.sources.timed import timed_units
from fairseq_divslt.simul.sources.units import NamedUnits, Unit
from fairseq_divslt.storage.files import read_lines
from fairseq_divslt.storage.lists import lists_files, read_list
from fairseq_divslt.text.writing import looks_unspaced

if TYPE_CHECKING:
    from fairseq_divslt.backends.sign_backend import SignBackend

_RECORDINGS: tuple[str, ...] = (".pose", ".npy", ".pkl", ".avi", ".mkv")
_RECORDINGS += (".wav", ".flac", ".mp3", ".ogg", ".opus", ".m4a", ".sph", ".mp4", ".webm", ".mov")
NO_SPEECH = "Speech is not recognised here: give its text, or its timed words as Whisper's JSON, CTM or subtitles."


def read_sources(path: Path, read_unit: str | None = None, backend: Backend | None = None) -> list[list[Unit]]:
    """Return the units of each source in a file. A source is what one stream translates.

    `read_unit` is `word` or `char`. By default, Japanese and Chinese without spaces are read by characters. In a list
    of transcripts or clips, each line is a path from the list's folder. Clips need the `backend` that reads them.
    """
    if backend and backend.reads_frames:
        if path.suffix.lower() in (".ctm", *SUBTITLE_SUFFIXES):  # JSON and tables may hold keypoints
            raise UserError(f"{path} holds words, and {backend.options.checkpoint} reads {backend.input}.")
        return list(read_clips(path, cast("SignBackend", backend).checkpoint))
    glosses = backend is not None and backend.input == "gloss"
    if glosses:
        read_unit = "word"  # a gloss is one unit, in Chinese too
    transcripts = source_transcripts(path, glosses)
    if not transcripts:
        return text_sources(read_lines(path), read_unit, str(path))
    texts = (span.text for transcript in transcripts for span in transcript.spans)
    by_character = read_unit == "char" if read_unit else looks_unspaced(texts)
    sources = [timed_units(transcript.spans, by_character) for transcript in transcripts]
    if silent := [transcript.path for transcript, units in zip(transcripts, sources, strict=True) if not units]:
        raise UserError(f"{silent[0]} holds a recording without words.")
    names = (transcript.name if transcript.path == path else transcript.path.name for transcript in transcripts)
    return list(map(NamedUnits, sources, names))


def source_transcripts(path: Path, glosses: bool = False) -> list[Transcript]:
    """Return the recordings in a transcript or a list of transcripts. Prose has none."""
    if path.suffix.lower() in _RECORDINGS or is_transcript(path):
        files = [path]
    else:
        files = [file for _, file in read_list(path)] if lists_files(path, TRANSCRIPTS + _RECORDINGS) else []
    if any(file.suffix.lower() in _RECORDINGS for file in files):
        raise UserError(
            f"{path} is or names a recording. {NO_SPEECH} Signing needs a model of video, poses or features as "
            "--mt-checkpoint."
        )
    return [transcript for file in files for transcript in read_transcripts(file, glosses)]


def text_sources(lines: Sequence[str], read_unit: str | None, origin: str) -> list[list[Unit]]:
    """Return the units of each line of text. `origin` names their file in a message."""
    by_character = read_unit == "char" if read_unit else looks_unspaced(lines)
    sources = []
    for number, line in enumerate(lines, 1):
        try:
            sources.append(line_units(line, by_character))
        except UserError as error:
            raise UserError(f"{origin}, line {number}: {error}") from None
    return sources


def is_timed(sources: Sequence[Sequence[Unit]]) -> bool:
    """Tell whether the units of `sources` have times, so that their delays are in milliseconds."""
    return any(units[0].time is not None for units in sources if units)
