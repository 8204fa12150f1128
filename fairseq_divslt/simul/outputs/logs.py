"""A stream's events as a line of SimulEval's `instances.log`."""

from collections.abc import Sequence
from typing import Any

from fairseq_divslt.simul.outputs.events import Captions, Event, Word
from fairseq_divslt.simul.sources.base import Source


def output_units(text: str, latency_unit: str) -> list[str]:
    """Split a translation into the words, or with `char` the characters, that each get a delay."""
    return text.split() if latency_unit == "word" else list("".join(text.split()))


def source_text(source: Source) -> str:
    """Return what stands for a source in a log: its words or, as OmniSTEval expects of a recording, its name."""
    return source.name or " ".join(unit.text for unit in source)


def logged_words(words: Sequence[Word], timed: bool) -> tuple[list[str], list[float], list[float]]:
    """Return the texts of `words`, their delays and, for a `timed` source, their delays with compute time.

    Work on a unit starts once it has arrived and the one before is done. SimulEval's rule for speech would
    instead add all the compute time since the start, which on a talk grows without bound.
    """
    return [w.text.strip() for w in words], [w.time for w in words], [w.done if timed else 0 for w in words]


def instance_record(
    index: int, source: Source, reference: str, events: Sequence[Event], latency_unit: str
) -> dict[str, Any]:
    """Return what SimulEval logs when an agent brings about these `events`. `latency_unit` is `word` or `char`."""
    words = [word for sentence in Captions(latency_unit == "word", events).finished for word in sentence.words]
    texts, delays, elapsed = logged_words(words, source.is_timed)
    return {
        "index": index,
        "prediction": (" " if latency_unit == "word" else "").join(texts),
        "delays": delays,
        "elapsed": elapsed,
        "prediction_length": len(texts),
        "reference": f"{reference}\n",
        "source": source_text(source),
        "source_length": source.length,
    }
