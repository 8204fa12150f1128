"""A stream's steps as a line of SimulEval's `instances.log`."""

from collections.abc import Iterator, Sequence
from typing import Any

from fairseq_divslt.simul.sources.units import NamedUnits, Unit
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


def output_units(text: str, latency_unit: str) -> list[str]:
    """Split a translation into the words, or with `char` the characters, that each get a delay."""
    return text.split() if latency_unit == "word" else list("".join(text.split()))


def source_text(units: Sequence[Unit]) -> str:
    """Return what stands for a source in a log: its words or, as OmniSTEval expects of a recording, its name."""
    return units.name if isinstance(units, NamedUnits) else " ".join(unit.text for unit in units)


def instance_record(
    index: int, units: Sequence[Unit], reference: str, steps: Sequence[Step], latency_unit: str
) -> dict[str, Any]:
    """Return what SimulEval logs when an agent takes these `steps`. `latency_unit` is `word` or `char`."""
    timed = bool(units) and units[0].time is not None
    output = [
        (piece, delay_after(units, step.read), elapsed if timed else 0)
        for step, elapsed in zip(steps, elapsed_times(units, steps), strict=True)
        for piece in output_units(step.text, latency_unit)
    ]
    return {
        "index": index,
        "prediction": (" " if latency_unit == "word" else "").join(piece for piece, _, _ in output),
        "delays": [delay for _, delay, _ in output],
        "elapsed": [elapsed for _, _, elapsed in output],
        "prediction_length": len(output),
        "reference": f"{reference}\n",
        "source": source_text(units),
        "source_length": delay_after(units, len(units)),
    }
