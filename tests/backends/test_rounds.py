"""Threads' calls are merged, and each gets its own answer or its own error."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from fairseq_divslt.backends.batching import Rounds


def behind_a_slow_round(items, work):
    """Call with each item while a first round is held up, and return the futures and the batches that `work` got."""
    rounds, batches, has_started = Rounds(), [], threading.Event()

    def held(batch):
        batches.append(sorted(batch))
        if not has_started.is_set():
            has_started.set()
            while len(rounds._waiting) < len(items):
                time.sleep(0.001)
            return batch
        return work(batch)

    with ThreadPoolExecutor(len(items) + 1) as threads:
        threads.submit(rounds.answer, 99, held)
        has_started.wait()
        return [threads.submit(rounds.answer, item, held) for item in items], batches


def test_calls_that_arrive_during_a_round_share_the_next():
    futures, batches = behind_a_slow_round(range(5), lambda batch: [10 * item for item in batch])
    assert [future.result() for future in futures] == [0, 10, 20, 30, 40]
    assert batches == [[99], [0, 1, 2, 3, 4]]


def test_an_error_reaches_only_the_caller_who_caused_it():
    futures, _ = behind_a_slow_round(range(4), lambda batch: [12 // item for item in batch])
    assert isinstance(futures[0].exception(), ZeroDivisionError)
    assert [future.result() for future in futures[1:]] == [12, 6, 4]


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_a_failed_call_is_not_repeated_and_blocks_no_later_one(error):
    rounds, tries = Rounds(), []

    def fail(batch):
        tries.append(batch)
        raise error

    with pytest.raises(error):
        rounds.answer(1, fail)
    assert tries == [[1]] and rounds.answer(2, list) == 2


def test_many_threads_each_get_their_own_answers():
    rounds = Rounds()
    with ThreadPoolExecutor(8) as threads:
        found = threads.map(lambda item: rounds.answer(item, lambda batch: [-each for each in batch]), range(400))
    assert list(found) == [-item for item in range(400)]
