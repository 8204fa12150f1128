"""The pipeline's threads, and the dropping of live frames. The clock is made up, so no test waits."""

import threading

import pytest

from fairseq_divslt.media import frames
from fairseq_divslt.media.frames import RawFrame, ahead, keeping_up


def test_items_are_made_in_another_thread_and_an_error_keeps_its_place():
    def items():
        yield from [threading.get_ident()] * 20
        raise ValueError("damaged")

    found = []
    with pytest.raises(ValueError, match="damaged"):
        found += ahead(items(), 3)
    assert len(found) == 20 and threading.get_ident() not in found


def test_a_caller_who_stops_early_ends_the_source_within_the_bound():
    made, closed = [], threading.Event()

    def items():
        try:
            while True:
                yield made.append(0) or 0
        finally:
            closed.set()

    next(ahead(items(), 3))
    assert closed.wait(30) and len(made) <= 4


@pytest.mark.parametrize(
    ("waits", "kept"),
    [
        ([0.04] * 150, range(99, 150)),  # a camera
        ([0] * 80 + [0.04] * 70, range(99, 150)),  # one whose frames piled up at the start
        ([0.004] * 150, range(1, 150)),  # a file
        ([5] + [0.004] * 100 + [5] + [0.004] * 48, range(1, 150)),  # one that is slow to start, and stalls
    ],
)
def test_a_caller_who_stalls_loses_old_frames_only_if_they_are_live(waits, kept, monkeypatch, caplog):
    now, has_begun, has_ended = [0.0], threading.Event(), threading.Event()
    monkeypatch.setattr(frames, "monotonic", lambda: now[0])

    def source():
        for number, wait in enumerate(waits):
            now[0] += wait
            yield RawFrame(number / 25 + 1e-9 * -number, (number + 1) / 25, number)
            has_begun.wait(30)
        has_ended.set()

    live = keeping_up(source())
    assert next(live).content == 0
    has_begun.set()
    assert has_ended.wait(30)
    assert [raw.content for raw in live] == list(kept)
    assert ("98 frames were dropped" in caplog.text) == (len(kept) < 149)
