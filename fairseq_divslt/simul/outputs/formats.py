"""Turns a stream's events into printed lines, subtitles, or a line of SimulEval's `instances.log`."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from fairseq_divslt.backends.base import Backend
from fairseq_divslt.media.subtitles import UNSURE, Cue, readable
from fairseq_divslt.simul.outputs.events import Captions, Event, Word, WrittenSentence
from fairseq_divslt.simul.sources.base import Source

_LONGEST_WAIT = 2000  # milliseconds that a written word may wait for the rest of its phrase
_LINGER = 4.0  # seconds for which a phrase stays, if no other follows
_MOST_DELAY = 5.0  # seconds by which a phrase may come late, so that those before it can be read


class Printer:
    """Gives each source a line or, `by_sentence`, each sentence. `top` adds that many of the model's alternatives."""

    def __init__(self, backend: Backend, top: int | None, by_sentence: bool = False) -> None:
        self._backend, self._top, self._by_sentence = backend, top, by_sentence or bool(top)
        self._line_has_ended = False

    def print(self, events: Iterable[Event]) -> None:
        """Print `events`, each as soon as it comes."""
        for event in events:
            if event.text:
                print(event.text.lstrip() if self._line_has_ended else event.text, end="", flush=True)
                self._line_has_ended = False
            if event.ending and self._by_sentence:
                print(flush=True)
                self._line_has_ended = True
                alternatives = self._backend.alternatives(event.source, self._top) if self._top else ()
                for rank, text in enumerate(alternatives, 1):
                    print("", rank, text, sep="\t", flush=True)

    def end_source(self) -> None:
        """End the source's line."""
        if not self._line_has_ended:
            print(flush=True)
        self._line_has_ended = False


def live_cues(sentences: Iterable[WrittenSentence], with_compute_time: bool) -> list[Cue]:
    """Return the subtitles that a live viewer would have seen. A phrase appears once its last word is written."""
    phrases = [phrase for sentence in sentences for phrase in _phrases(sentence, with_compute_time)]
    return readable([Cue(time / 1000, time / 1000 + _LINGER, text) for time, text in phrases], _MOST_DELAY)


def _phrases(sentence: WrittenSentence, with_compute_time: bool) -> Iterator[tuple[float, str]]:
    """Yield each run of words that were written at about the same time, after the time of its last."""
    text, first, latest = "", 0.0, 0.0
    for word in sentence.words:
        time = word.done if with_compute_time else word.time
        is_mark = not (word.text[0].isspace() or word.text[0].isalnum())  # it stays with the character before it
        if text and time - first > _LONGEST_WAIT and not is_mark:
            yield latest, text.strip()
            text = ""
        text, first, latest = text + word.text, first if text else time, time
    if text:
        yield latest, text.strip() + UNSURE * sentence.last.unsure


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
