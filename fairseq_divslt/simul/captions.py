"""Turns a timed stream's steps into subtitles, which show no word before it was written."""

import math
import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path

from fairseq_divslt.errors import UserError
from fairseq_divslt.media.subtitle_writing import write_cues
from fairseq_divslt.media.subtitles import Cue
from fairseq_divslt.simul.logs import delay_after, elapsed_times
from fairseq_divslt.simul.sources.files import is_timed
from fairseq_divslt.simul.sources.units import Unit
from fairseq_divslt.simul.stream import Step
from fairseq_divslt.storage.outputs import check_output_file

_FORMATS = (".srt", ".vtt")
_LONGEST = 84  # characters in a cue: two lines of 42
_LONGEST_WAIT = 2000  # milliseconds that a written word may wait for the rest of its cue
_READING, _SHORTEST, _LINGER = 50, 700, 4000  # milliseconds: to read a character; the least and the usual time shown


def check_subtitles(path: Path, sources: Sequence[Sequence[Unit]], origin: Path) -> None:
    """Refuse, before any work, to write subtitles to `path` for the `sources` of the file `origin`."""
    if path.suffix.lower() not in _FORMATS:
        raise UserError(f"--subtitles {path} must end in {' or '.join(_FORMATS)}.")
    if not is_timed(sources):
        raise UserError(
            f"{origin} has no times. Subtitles need Whisper's JSON, CTM, subtitles or a clip as their source."
        )
    if len(sources) > 1:
        raise UserError(f"{origin} holds {len(sources)} recordings, and subtitles are for one. Give them one by one.")
    check_output_file(path)


def write_subtitles(units: Sequence[Unit], steps: Sequence[Step], with_compute_time: bool, path: Path) -> None:
    """Save the text that `steps` wrote for a timed source as SRT or VTT.

    A cue appears once its last word is written and the cue before has been shown long enough to be seen.
    """
    times = list(elapsed_times(units, steps)) if with_compute_time else [delay_after(units, s.read) for s in steps]
    shown: list[tuple[int, str]] = []
    for time, text in _cues(steps, times):
        shown.append((max(round(time), shown[-1][0] + _SHORTEST if shown else 0), text))
    cues = [
        Cue(start=start / 1000, end=min(start + max(_LINGER, _READING * len(text)), following) / 1000, text=text)
        for (start, text), (following, _) in pairwise([*shown, (math.inf, "")])
    ]
    write_cues(path, cues)


def _cues(steps: Sequence[Step], times: Sequence[float]) -> Iterator[tuple[float, str]]:
    """Yield each cue's text with the time of its last word. A cue lies within one sentence."""
    text, first, last = "", 0.0, 0.0
    for step, time in zip(steps, times, strict=True):
        for piece in _pieces(step.text):
            starts_word = piece[0] == " " or piece[0].isalnum()  # a comma stays with the word before it
            if text and starts_word and (len((text + piece).strip()) > _LONGEST or time - first > _LONGEST_WAIT):
                yield last, text.strip()
                text = ""
            text, first, last = text + piece, first if text else time, time
        if text and step.ends_sentence:
            yield last, text.strip()
            text = ""


def _pieces(text: str) -> list[str]:
    """Split `text` before its spaces. A long stretch without any is split too."""
    return re.findall(rf"\s*\S{{1,{_LONGEST // 2}}}", text)
