"""What a stream asks of a sentence finder."""

from enum import Enum, auto
from functools import lru_cache
from pathlib import Path
from typing import Any

from fairseq_divslt.backends.base import Unit
from fairseq_divslt.errors import UserError

LONG_PAUSE = 3000  # milliseconds of silence that end a sentence of words or glosses, wherever it stands
SHORT_PAUSE = 600  # milliseconds that end one where nothing else tells, or a stop has been read


class Extent(Enum):
    """What is known of a source before it is read."""

    SENTENCE = auto()  # the user says that it is one sentence
    SHORT = auto()  # it is about as long as a sentence, like a line of a test set
    LIVE = auto()  # nothing is known
    LONG = auto()  # it is a talk or a recording


class Ending(Enum):
    """Why a sentence ends."""

    FOUND = auto()  # at a stop or a pause, or where its source does
    LENGTH = auto()  # no end was found before it grew too long for the model


# A unit to add to the open sentence, or None; and why that sentence then ends, or None if it goes on.
Piece = tuple[Unit | None, Ending | None]


class Finder:
    """Stands between one source and its sentences. This base class takes the whole source for one sentence.

    A finder may hold units back, leave out those that hold nothing, or turn them into others.
    """

    is_behind = False  # the stream sets this while the machine is behind its source

    def read(self, unit: Unit | None, last: bool) -> list[Piece]:
        """Take the next unit, or None if the one before was the `last`, and return what can now be passed on."""
        return [(unit, Ending.FOUND if last else None)]

    def tick(self, time: float) -> list[Piece]:
        """Learn that nothing has begun from the last unit until `time`, and return what can now be passed on."""
        return []

    def close(self) -> None:
        """Free what the finder holds. It is not used again."""


def silence_after(unit: Unit | None, time: float) -> tuple[bool, bool]:
    """Tell whether a short pause, and whether a long one, lies between `unit` and a tick at `time`.

    Only a source that says when its units start can show a short one: in any other, a word may be under way.
    """
    silence = 0 if unit is None or unit.time is None else round(time - unit.time, 1)
    return silence >= (LONG_PAUSE if unit is None or unit.start is None else SHORT_PAUSE), silence >= LONG_PAUSE


def load_sentence_model(path: Path, backend: Any = None, skeleton: Any = None) -> Any:
    """Load a model of sentence ends, and refuse it unless it suits `backend`, or else poses of `skeleton`, or text."""
    from fairseq_divslt.corpora.sentence_corpus import Arms

    model = _load(path.resolve(), path.is_file() and path.stat().st_mtime_ns)
    if spec := getattr(backend, "spec", None):
        skeleton = (spec.poses or spec).skeleton
    if hasattr(model, "form") != bool(skeleton) or (backend and not skeleton and backend.input != "text"):
        raise UserError(f"{path} finds sentences in {'poses' if hasattr(model, 'form') else 'text'}, and this is none.")
    if skeleton and model.form.tolist() != Arms(skeleton).form:
        raise UserError(f"{path} was trained on poses that differ in their fingers or depth. Train it on these.")
    return model


@lru_cache(4)  # every setting of a sweep asks for it
def _load(path: Path, version: int) -> Any:
    from fairseq_divslt.compat.checkpoints import Checkpoint

    if (checkpoint := Checkpoint(path)).task_config._name != "sentence_end_prediction":
        raise UserError(f"{path} was not trained with --task sentence_end_prediction.")
    return checkpoint.build()[0]
