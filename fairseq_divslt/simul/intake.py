"""An *intake* stands between a source and its sentences: it passes on what arrives, and says where a sentence ends."""

from typing import TYPE_CHECKING, Protocol, cast

from fairseq_divslt.backends.base import Backend
from fairseq_divslt.errors import UserError
from fairseq_divslt.simul.sources.clips import FrameUnit, RawUnit, ReadUnit
from fairseq_divslt.simul.sources.units import Unit
from fairseq_divslt.simul.talks.finder import Piece, SentenceFinder

if TYPE_CHECKING:
    from fairseq_divslt.backends.sign_backend import SignBackend
    from fairseq_divslt.backends.sign_checkpoint import SignCheckpoint

LONGEST_CLIP = 120_000  # milliseconds of frames that are taken as one sentence
_PAUSE = 600  # milliseconds between two glosses that end a sentence
_MOST_GLOSSES = 30  # in a sentence without such a pause


class Intake(Protocol):
    """Holds the state of one source that outlasts its sentences."""

    def read(self, unit: Unit | None, last: bool) -> list[Piece]:
        """Take the next unit, or None if the one before was the `last`, and return what can now be passed on."""


def open_intake(backend: Backend, long_form: bool) -> Intake:
    """Return the intake for a new source. Unless that is `long_form`, it is one sentence."""
    if backend.reads_frames:
        return FrameIntake(cast("SignBackend", backend).checkpoint, long_form)
    if not long_form:
        return _OneSentence()
    return _GlossPauses(backend) if backend.input == "gloss" else SentenceFinder(backend)


class _OneSentence:
    def read(self, unit: Unit | None, last: bool) -> list[Piece]:
        return [(unit, last)]


class _GlossPauses:
    """Ends a sentence of glosses before one that comes after a pause, or that would make it too long."""

    def __init__(self, backend: Backend) -> None:
        self._most = min(_MOST_GLOSSES, backend.most_source_tokens)
        self._count, self._latest = 0, 0.0

    def read(self, unit: Unit | None, last: bool) -> list[Piece]:
        pieces: list[Piece] = []
        if unit is not None:
            paused = unit.start is not None and unit.start - self._latest >= _PAUSE
            if self._count and (paused or self._count == self._most):
                pieces, self._count = [(None, True)], 0
            self._count, self._latest = self._count + 1, unit.time or 0
        return [*pieces, (unit, last)]


class FrameIntake:
    """Turns raw frames into the model's. In a `long_form` source it leaves out rest, and ends a sentence at a pause."""

    def __init__(self, checkpoint: "SignCheckpoint", long_form: bool) -> None:
        self._reader = checkpoint.reader()
        self._finder = checkpoint.finder() if long_form else None
        self._began: float | None = None

    def read(self, unit: Unit | None, last: bool) -> list[Piece]:
        """Take the next raw frame, or None if the one before was the `last`, and return the frames to translate."""
        if isinstance(unit, RawUnit):
            frames = self._reader.push(unit.raw)
        elif isinstance(unit, ReadUnit) or unit is None:
            frames = list(unit.frames) if unit else []
        else:
            raise UserError("this model reads frames, and not text.")
        if self._finder:
            found = [*map(self._finder.push, frames), *([self._finder.finish()] if last else [])]
            stretches = [(one.frames, one.ends) for one in found]
        else:
            self._check_length(unit)
            stretches = [(frames, last)]
        if last:
            self.close()
        pieces: list[Piece] = []
        for stretch, ends in stretches:
            pieces += [(FrameUnit.of(frame), False) for frame in stretch[:-1]]
            pieces += [(FrameUnit.of(stretch[-1]), ends)] if stretch else [(None, True)] * ends
        return pieces

    def close(self) -> None:
        """Free the pose estimator, if one is running."""
        self._reader.close()

    def _check_length(self, unit: Unit | None) -> None:
        if unit and unit.time is not None:
            self._began = (unit.start or 0) if self._began is None else self._began
            if unit.time - self._began > LONGEST_CLIP:
                raise too_long_for_a_sentence("the source")


def too_long_for_a_sentence(name: str) -> UserError:
    """Return the error for the clip `name`, which lasts longer than `LONGEST_CLIP`."""
    return UserError(
        f"{name} lasts over {LONGEST_CLIP // 1000} seconds, and is taken as one sentence. "
        "Add --long-form to have its sentences found."
    )
