"""Reads a test set's sources: lines of text, a transcript with times, a clip, or a list of transcripts or clips."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, cast

from fairseq_divslt.backends.base import Backend
from fairseq_divslt.errors import UserError
from fairseq_divslt.simul.sources.characters import line_units
from fairseq_divslt.simul.sources.clips import read_clips
from fairseq_divslt.simul.sources.timed import timed_units
from fairseq_divslt.simul.sources.transcripts import TRANSCRIPTS, ctm_names, read_transcript
from fairseq_divslt.simul.sources.units import NamedUnits, Unit
from fairseq_divslt.storage.files import read_lines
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
        if path.suffix.lower() in TRANSCRIPTS[1:]:  # JSON may hold keypoints
            raise UserError(f"{path} holds words, and {backend.options.checkpoint} reads {backend.input}.")
        return list(read_clips(path, cast("SignBackend", backend).checkpoint))
    if backend and backend.input == "gloss":
        read_unit = "word"  # a gloss is one unit, in Chinese too
    if path.suffix.lower() in TRANSCRIPTS:
        return _timed_sources([path], read_unit)
    lines = [] if path.suffix.lower() in _RECORDINGS else read_lines(path)
    names = [line.strip() for line in lines if line.strip()]
    if path.suffix.lower() in _RECORDINGS or (names and all(name.lower().endswith(_RECORDINGS) for name in names)):
        raise UserError(
            f"{path} is or names a recording. {NO_SPEECH} Signing needs a model of video, poses or features as "
            "--mt-checkpoint."
        )
    if names and all(name.lower().endswith(TRANSCRIPTS) for name in names):
        return _timed_sources([path.parent / name for name in names], read_unit)
    return text_sources(lines, read_unit, str(path))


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


def _timed_sources(paths: Sequence[Path], read_unit: str | None) -> list[list[Unit]]:
    recordings = [(path, spans) for path in paths for spans in read_transcript(path)]
    by_character = (
        read_unit == "char" if read_unit else looks_unspaced(span.text for _, spans in recordings for span in spans)
    )
    sources = [timed_units(spans, by_character) for _, spans in recordings]
    if silent := [path for (path, _), units in zip(recordings, sources, strict=True) if not units]:
        raise UserError(f"{silent[0]} holds a recording without words.")
    is_one_ctm = len(paths) == 1 and paths[0].suffix.lower() == ".ctm"
    return list(map(NamedUnits, sources, ctm_names(paths[0]) if is_one_ctm else [path.name for path, _ in recordings]))
