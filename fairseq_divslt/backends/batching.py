"""Sorts requests into batches whose padding wastes little, and whose memory is bounded.

The calls that threads make at the same time are merged into one, so that live streams share those batches too.
"""

import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from fairseq_divslt.backends.base import Request, Tokens

BATCH_SCORES = {"cpu": 1 << 22, "cuda": 1 << 27}  # log-probabilities held at once
DECODER_TOKENS = 8192  # that go through the decoder at once
ENCODER_TOKENS = 2048  # that go through the encoder at once
GUESSED_TOKENS = {"cpu": 16, "cuda": 512}  # that a pass scores for about the price of reading the weights once or twice
HELD_TOKENS = 1 << 15  # source tokens whose encodings are kept while their requests are searched
_Item = TypeVar("_Item")
_Answer = TypeVar("_Answer")
_LINGER = 0.1  # of a round's duration, for which the next one waits for that round's callers


@dataclass(frozen=True)
class Search:
    """A request in the model's terms."""

    request: Request
    source: Any  # the whole input, such as its tokens
    start: Tokens  # what the decoder reads before its output
    limit: int  # the most tokens that the translation may have, the committed ones included
    last_limit: int = 0  # up to which that limit is raised for a translation that needs more

    @property
    def forced(self) -> int:
        """The number of tokens in the decoder's first pass."""
        return len(self.start) + len(self.request.committed)


def by_length(sources: Iterable[Any], most_tokens: int) -> Iterator[list[Any]]:
    """Group the `sources`, shortest first, so that a group with its padding has at most `most_tokens`."""
    group: list[Any] = []
    for source in sorted(sources, key=len):
        if group and (len(group) + 1) * len(source) > most_tokens:
            yield group
            group = []
        group.append(source)
    if group:
        yield group


def decoder_batches(searches: Sequence[Search], beam: int, device: str, vocabulary: int) -> Iterator[list[Search]]:
    """Group searches that force about as many tokens, for a model with so many tokens in its `vocabulary`."""
    most_rows = BATCH_SCORES.get(device, BATCH_SCORES["cpu"]) // vocabulary
    batch: list[Search] = []
    size = DECODER_TOKENS
    for search in sorted(searches, key=lambda search: (search.forced, len(search.source))):
        # Greedy search scores one column of a request, and holds fewer copies of the scores.
        fit = 2 * most_rows if beam == 1 else most_rows // max(beam, 1 + len(search.request.committed))
        fit = min(fit, DECODER_TOKENS // max(beam, search.forced, len(search.source) // 4))
        if batch and len(batch) >= min(size, fit):
            yield batch
            batch, size = [], DECODER_TOKENS
        batch.append(search)
        size = min(size, fit)
    if batch:
        yield batch


def guesses(batch: Sequence[Search], device: str) -> list[Tokens]:
    """Return as much of each request's guess as is worth checking. A large batch gains nothing from fewer passes."""
    most = max(0, GUESSED_TOKENS.get(device, GUESSED_TOKENS["cpu"]) // len(batch) - 1)
    return [search.request.guess[:most] for search in batch]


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
