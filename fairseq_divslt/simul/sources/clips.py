"""Clips as sources: a video, a folder of images, poses or features, whose units are frames."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from fairseq_divslt.errors import UserError, raise_problems
from fairseq_divslt.simul.sources.units import NamedUnits, Unit
from fairseq_divslt.storage.files import iter_lines
from fairseq_divslt.storage.lists import read_list

if TYPE_CHECKING:
    from fairseq_divslt.backends.sign_checkpoint import SignCheckpoint
    from fairseq_divslt.media.frames import Frame, RawFrame

_LISTS = ("", ".txt", ".lst", ".list", ".scp", ".source", ".src")  # any other file is itself a clip


@dataclass(frozen=True)
class RawUnit(Unit):
    """A frame as a file or a camera gives it."""

    raw: "RawFrame" = field(kw_only=True, repr=False)

    @classmethod
    def of(cls, raw: "RawFrame") -> "RawUnit":
        """Wrap `raw`, which arrives when it has been shown to its end."""
        return cls("", time=milliseconds(raw.end), start=milliseconds(raw.time), raw=raw)


@dataclass(frozen=True)
class ReadUnit(Unit):
    """A raw frame that has been turned into the model's `frames` already, once for many streams."""

    frames: "Sequence[Frame]" = field(kw_only=True, repr=False)


@dataclass(frozen=True)
class FrameUnit(Unit):
    """One of the model's frames. If the policy `needs_signs`, its `text` holds those that are recognised at it."""

    frame: "Frame" = field(kw_only=True, repr=False)

    @classmethod
    def of(cls, frame: "Frame") -> "FrameUnit":
        """Wrap `frame`."""
        return cls("", time=milliseconds(frame.end), start=milliseconds(frame.time), frame=frame)


class ClipUnits(NamedUnits):
    """The times of a clip's frames. The frames themselves stay in the file at `path` until they are `arriving`."""

    def __init__(self, path: Path, name: str, checkpoint: "SignCheckpoint") -> None:
        self.path, self.checkpoint = path, checkpoint
        frames = checkpoint.frames_of(path)
        super().__init__((Unit("", time=milliseconds(raw.end), start=milliseconds(raw.time)) for raw in frames), name)

    @property
    def has_own_times(self) -> bool:
        """Tell whether the file states its frame rate. Otherwise the times follow from the model's."""
        from fairseq_divslt.corpora.sign.file_frames import states_its_rate

        return states_its_rate(self.path)


def milliseconds(seconds: float) -> float:
    """Turn `seconds` into the time of a unit."""
    return round(1000 * seconds, 1)


def read_clips(path: Path, checkpoint: "SignCheckpoint") -> list[ClipUnits]:
    """Return the clip at `path`, or those that it lists, one a line, as paths from its own folder.

    Each is read to its end, so that damage shows before anything is translated.
    """
    if path.is_dir() or not is_list(path):
        return [ClipUnits(path, str(path), checkpoint)]
    clips, problems = [], []
    for name, file in read_list(path, "clip", "The model reads frames, not text."):
        try:
            clips.append(ClipUnits(file, name, checkpoint))
        except UserError as error:
            problems.append(f"{path}: {error}")
    raise_problems(problems)
    return clips


def is_list(path: Path) -> bool:
    """Tell whether the file at `path` is a list of clips. Keypoints come as .txt too, but start with a number."""
    if path.suffix.lower() not in _LISTS:
        return False
    if not path.is_file():  # keypoints are not read from a pipe
        return True
    first = next((line for line in iter_lines(path) if line.strip()), "")
    return not re.fullmatch(r"([-+.\de]+|nan)([\s,;]+([-+.\de]+|nan))+[\s,;]*", first.strip(), re.I)


def arriving(units: Sequence[Unit]) -> Iterable[Unit]:
    """Return what a stream is to read of a source: its units or, for a clip, its frames as they are decoded."""
    return _raw_units(units) if isinstance(units, ClipUnits) else units


def read_once(clip: ClipUnits, checkpoint: "SignCheckpoint") -> list[Unit]:
    """Return all of a clip as the model in `checkpoint` reads it, so that many streams need one pose estimator."""
    with checkpoint.reader() as reader:
        return [ReadUnit("", True, unit.time, unit.start, frames=reader.push(unit.raw)) for unit in _raw_units(clip)]


def _raw_units(clip: ClipUnits) -> Iterator[RawUnit]:
    count = 0
    for count, raw in enumerate(clip.checkpoint.frames_of(clip.path), 1):
        if count > len(clip):
            break
        yield RawUnit.of(raw)
    if count != len(clip):
        raise UserError(f"{clip.path} has changed while it was read. Run the command again once it is complete.")
