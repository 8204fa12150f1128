"""A stream's steps as a line of SimulEval's `instances.log`."""

from collections.abc import Iterator, Sequence
from typing import Any

from fairseq_divslt.simul.sources.clips import source_text
from fairseq_divslt.simul.sources.units import Unit
from fairseq_divslt.simul.stream import Step


def delay_after(units: Sequence[Unit], read: int) -> float:
    """Return the delay of text that is written after `read` units: their number, or in a timed source milliseconds."""
    time = units[read - 1].time if read else None
    return read if time is None else time


def elapsed_times(units: Sequence[Unit], steps: Sequence[Step]) -> Iterator[float]:
    """Yield the milliseconds at which each step of a timed source is done, compute time included.

    Work on a unit starts once it has arrived and the one before is done. SimulEval's rule for speech would
    instead add all the compute time since the start, which on a talk grows without bound.
    """
    done = 0.0
    for step in steps:
        done = max(done, delay_after(units, step.read)) + 1000 * step.seconds if step.done is None else step.done
        yield done


def instance_record(
    index: int, units: Sequence[Unit], reference: str, steps: Sequence[Step], latency_unit: str
) -> dict[str, Any]:
    """Return what SimulEval logs when an agent takes these `steps`. `latency_unit` is `word` or `char`."""
    by_words, timed = latency_unit == "word", bool(units) and units[0].time is not None
    output = [
        (piece, delay_after(units, step.read), elapsed if timed else 0)
        for step, elapsed in zip(steps, elapsed_times(units, steps), strict=True)
        for piece in (step.text.split() if by_words else "".join(step.text.split()))
    ]
    return {
        "index": index,
        "prediction": (" " if by_words else "").join(piece for piece, _, _ in output),
        "delays": [delay for _, delay, _ in output],
        "elapsed": [elapsed for _, _, elapsed in output],
        "prediction_length": len(output),
        "reference": f"{reference}\n",
        "source": source_text(units),
        "source_length": delay_after(units, len(units)),
    }
