"""The stream, which joins a source, a policy and a back end, and holds all the state of their translation."""

import time
from collections.abc import Generator, Sequence
from dataclasses import dataclass, field, replace

from fairseq_divslt.backends.base import Backend, Continuation, Request
from fairseq_divslt.simul.intake import FrameIntake, Intake, open_intake
from fairseq_divslt.simul.policy import Policy
from fairseq_divslt.simul.sentence import Sentence
from fairseq_divslt.simul.sources.clips import arriving
from fairseq_divslt.simul.sources.units import Unit


@dataclass(frozen=True)
class Step:
    """One chunk: after `read` units of the source, the first `translated` of them gave the new `text`.

    Of a clip, `read` counts the file's frames, and `translated` those that the model was given.
    `seconds` is the compute time since the step before. It is 0 where streams are translated together.
    In a timed source, the step is `done` at that millisecond, if each unit is worked on as soon as it can be.
    """

    read: int
    translated: int
    text: str
    ends_sentence: bool
    seconds: float = field(default=0.0, compare=False)
    done: float | None = field(default=None, compare=False)


# Work that pauses at each request, and goes on when it is sent the answer.
Exchange = Generator[Request, Continuation, list[Step]]


class Stream:
    """Translates one source after another, as their units arrive. Streams may share their back end and policy.

    A source is one sentence or, if the policy is `long_form`, a talk or a recording. Only its open `sentence` is
    kept, and in `ended` those that the latest unit brought to their end.
    """

    def __init__(self, backend: Backend, policy: Policy) -> None:
        self.backend, self.policy = backend, policy
        self._intake: Intake | None = None
        self.reset()

    @property
    def tentative(self) -> str:
        """Return the rest of the open sentence's latest draft, spaced so that it can follow the written text."""
        text = self.sentence.tentative
        return " " + text if text and self._space_is_due and self.backend.writes_spaces else text

    def reset(self) -> None:
        """Drop what has been read, and start a new source."""
        self.sentence = Sentence(self.backend, self.policy)
        self.ended: list[Sentence] = []
        if isinstance(self._intake, FrameIntake):
            self._intake.close()
        self._intake = open_intake(self.backend, self.policy.long_form)
        self._read = self._earlier = 0  # units in all, and in the sentences before the open one
        self._has_written = self._space_is_due = False
        self._seconds = 0.0  # of compute time that no step has reported yet
        self._done: float | None = None  # the millisecond at which the work on all timed units so far is done

    def read(self, unit: Unit | None, last: bool = False) -> list[Step]:
        """Take a unit, or None if the one before turns out to have been the `last`, and return the steps it led to."""
        start, exchange = time.perf_counter(), self.take(unit, last)
        try:
            request = next(exchange)
            while True:
                request = exchange.send(self.backend.extend([request])[0])
        except StopIteration as done:
            steps: list[Step] = done.value
        seconds = time.perf_counter() - start
        self._seconds += seconds
        if unit and unit.time is not None:
            self._done = max(self._done or 0, unit.time)
        if self._done is not None:
            self._done += 1000 * seconds
        if steps:
            steps[0] = replace(steps[0], seconds=self._seconds, done=self._done)
            self._seconds = 0.0
        return steps

    def read_all(self, units: Sequence[Unit]) -> list[Step]:
        """Translate a whole source, unit by unit."""
        self.reset()
        return [step for n, unit in enumerate(arriving(units), 1) for step in self.read(unit, n == len(units))]

    def take(self, unit: Unit | None, last: bool) -> Exchange:
        """Do what `read` does, but leave the back end to the caller, who can then batch many streams' requests."""
        self._read += unit is not None
        steps, self.ended = [], []
        assert self._intake
        for piece, ends in self._intake.read(unit, last):
            if request := self.sentence.ask(piece, ends):
                text = self._spaced(self.sentence.answer(request, (yield request)))
                steps.append(Step(self._read, self._earlier + self.sentence.translated, text, ends))
                self.ended += [self.sentence] * ends
            if ends and not (last and self._earlier + len(self.sentence.units) == self._read):
                self._earlier += len(self.sentence.units)
                self.sentence, self._space_is_due = Sentence(self.backend, self.policy), self._has_written
        return steps

    def _spaced(self, text: str) -> str:
        """Put a space before a sentence's first text, if another sentence has been written."""
        if not text:
            return text
        is_due, self._space_is_due, self._has_written = self._space_is_due, False, True
        return " " + text if is_due and self.backend.writes_spaces else text


def written(steps: Sequence[Step]) -> str:
    """Join the text that `steps` wrote."""
    return "".join(step.text for step in steps)
