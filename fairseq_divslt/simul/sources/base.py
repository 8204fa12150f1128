"""What a stream asks of a source, and of the code that knows one kind of source."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from io import BufferedIOBase
from pathlib import Path
from typing import Any, ClassVar

from fairseq_divslt.backends.base import Backend, TextPrefix, Unit
from fairseq_divslt.errors import UserError
from fairseq_divslt.simul.policies.policy import Policy
from fairseq_divslt.simul.sentences.finder import Extent, Finder

_TICK, _MOST_TICKS = 100, 50  # milliseconds between the ticks of a silence, and how many: no finder waits for more


@dataclass(frozen=True)
class Tick:
    """Says that it is now `time`, in milliseconds, and that nothing has begun since the last unit."""

    time: float


class Source(list[Unit]):
    """What one stream translates, read from a file: a line, a talk or a clip. Latency is counted in its units."""

    recording: Path | None = None  # the file that a rater can play, if there is one
    damage: str | None = None  # why the file could not be read beyond the last unit, if it could not

    def __init__(self, units: Iterable[Unit] = (), name: str | None = None) -> None:
        super().__init__(units)
        self.name = name  # of a recording

    @property
    def text(self) -> str:
        """The units' text."""
        return TextPrefix.of_units(self).text

    @property
    def is_timed(self) -> bool:
        """Whether the units have times, so that delays are in milliseconds."""
        return bool(self) and self[0].time is not None

    @property
    def length(self) -> float:
        """The milliseconds at which the last unit arrives or, without times, the number of units."""
        return self[-1].time or 0 if self.is_timed else len(self)

    def arriving(self, prepare: Callable[..., Iterable[Unit]] = iter) -> Iterator[tuple[Unit | Tick, bool]]:
        """Yield what a stream is to read, and whether it is the last: each unit, and ticks in the silence before it."""
        latest = None
        for number, unit in enumerate(prepare(self.loaded()), 1):
            if latest is not None and unit.start is not None:
                ticks = min(int(round(unit.start - latest, 1) // _TICK), _MOST_TICKS)
                yield from ((Tick(latest + _TICK * count), False) for count in range(1, ticks + 1))
            yield unit, number == len(self)
            latest = unit.time

    def fingerprint(self) -> list[Any]:
        """Return, as plain data, all that a translation of the source depends on."""
        return [(unit.text, unit.spaced, unit.time, unit.start) for unit in self]

    def loaded(self) -> Iterator[Unit]:
        """Yield the units with their values, which a large source leaves in its file until now."""
        return iter(self)


def are_timed(sources: Iterable[Source]) -> bool:
    """Tell whether a file's `sources` have times. Only one without may hold an empty source."""
    return any(source.is_timed for source in sources)


@dataclass(frozen=True)
class Delivery:
    """What has come through a pipe, as the arguments of `Stream.push`. If it fails, only its `line` is given up."""

    given: Any
    time: float | None = None
    complete: bool = True
    last: bool = False
    line: int | None = None


# Turns what a caller gives, with its time and whether it is complete, into the units that are now whole.
Receiver = Callable[[Any, float | None, bool], list[Unit]]


class SourceKind:
    """Knows how the input of a `backend` arrives. A subclass serves every back end whose `input` is in its `inputs`.

    Only `read_file` must be written. By default a source is one sentence, and live input is given as `Unit`s.
    """

    inputs: ClassVar[Sequence[str]] = ()
    by_input: ClassVar[dict[str, type["SourceKind"]]] = {}
    name = "input"  # what the live page calls it
    counted = "units"  # what a message calls the units
    pipe_flags: ClassVar[Sequence[str]] = ()  # the options of `divslt simul live` that `piped` takes
    picture_rate: float | None = None  # the pictures a second that it takes from a camera, if it takes any
    sample_rate: int | None = None  # the samples a second that it takes from a microphone, if it takes any
    grows_chunks = False  # in real time, a chunk grows while the machine is behind
    most_held = 1 << 62  # the units of a sweep's sources that may be `held` at once

    def __init_subclass__(cls) -> None:
        cls.by_input.update(dict.fromkeys(vars(cls).get("inputs", ()), cls))

    def __init__(self, backend: Backend) -> None:
        self.backend, self.is_continuous = backend, backend.is_continuous or bool(backend.recogniser)

    def read_file(self, path: Path, read_unit: str | None = None) -> list[Source]:
        """Return the sources that the file at `path` holds or lists."""
        raise NotImplementedError

    def read_argument(self, text: str, read_unit: str | None = None) -> list[Source]:
        """Return the sources that `text` on a command line stands for."""
        if not Path(text).exists():
            raise UserError(f"{self.backend.options.checkpoint} reads {self.backend.input}, and there is no {text}.")
        return self.read_file(Path(text), read_unit)

    def check(self, sources: Sequence[Source], origin: Path, policy: Policy) -> None:
        """Refuse `sources`, from the file `origin`, that would not be translated rightly, before any work."""
        policy.check_times(are_timed(sources))

    def check_typed(self, word: str) -> None:
        """Refuse a typed `word` that the model could only guess at, while its writer can still mend it."""

    def is_long(self, source: Source) -> bool:
        """Tell whether `source` is a whole talk or recording."""
        return False

    def finder(self, extent: Extent, model: Any = None) -> Finder:
        """Return what finds the sentences of one source, with the `model` of --sentence-checkpoint if there is one."""
        return Finder()

    def prepared(self, units: Iterable[Unit]) -> Iterator[Unit]:
        """Yield the `units` of one source, with any work done that other threads can do while a stream translates."""
        return iter(units)

    def held(self, source: Source) -> Source:
        """Return `source` with the work done that every stream would repeat, for a sweep."""
        return Source(self.prepared(source.loaded()), source.name)

    def receiver(self, policy: Policy) -> Receiver:
        """Return what turns the live input of one source into units."""
        return lambda given, time, complete: [given]

    def piped(self, pipe: BufferedIOBase, policy: Policy, flags: Mapping[str, Any]) -> Iterator[Delivery]:
        """Yield what comes through `pipe`, as it arrives. `flags` holds the values of `pipe_flags`."""
        raise UserError(f"{self.backend.input} cannot be piped in. Give a file to `divslt simul translate`.")
