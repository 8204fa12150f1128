"""Merges the calls that threads make at the same time into one, so that live streams share a model's batches."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

_Item = TypeVar("_Item")
_Answer = TypeVar("_Answer")
_LINGER = 0.1  # of a round's duration, for which the next one waits for that round's callers


@dataclass(eq=False)
class _Call(Generic[_Item, _Answer]):
    item: _Item
    answers: list[_Answer] = field(default_factory=list)  # it stays empty if the round fails
    is_over: bool = False


class Rounds(Generic[_Item, _Answer]):
    """Answers calls in rounds, one round at a time. A caller's own thread runs a round, for all who then wait.

    Streams that have fallen behind call again at once. A round waits a moment for them, or they would split into two
    groups that take turns. A caller who is alone never waits.
    """

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._waiting: list[_Call[_Item, _Answer]] = []
        self._is_running = False
        self._expected, self._expected_until = 0, 0.0

    def answer(self, item: _Item, work: Callable[[list[_Item]], list[_Answer]]) -> _Answer:
        """Return `work([item])[0]`, which may be found together with other threads' items. All give the same `work`.

        If a round fails, its callers work alone, so that an error reaches only the one who caused it.
        """
        call: _Call[_Item, _Answer] = _Call(item)
        with self._changed:
            self._waiting.append(call)
            if len(self._waiting) == self._expected:
                self._changed.notify_all()
            self._changed.wait_for(lambda: call.is_over or not self._is_running)
            if leads := not call.is_over:
                self._is_running = True
        if leads:
            self._run_round(work)
        return call.answers[0] if call.answers else work([item])[0]

    def _run_round(self, work: Callable[[list[_Item]], list[_Answer]]) -> None:
        calls: list[_Call[_Item, _Answer]] = []
        start = time.monotonic()
        try:
            with self._changed:
                self._changed.wait_for(lambda: len(self._waiting) >= self._expected, self._expected_until - start)
                calls, self._waiting = self._waiting, []
            for call, answer in zip(calls, work([call.item for call in calls]), strict=True):
                call.answers.append(answer)
        except Exception:
            if len(calls) == 1:
                raise
        finally:
            with self._changed:
                for call in calls:
                    call.is_over = True
                now, self._is_running = time.monotonic(), False
                self._expected, self._expected_until = len(calls) + len(self._waiting), now + _LINGER * (now - start)
                self._changed.notify_all()
