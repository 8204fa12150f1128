"""Prints a stream's text as it is written."""

from collections.abc import Iterable

from fairseq_divslt.backends.base import Backend
from fairseq_divslt.simul.outputs.events import Event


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
                for rank, text in enumerate(
                    self._backend.alternatives(event.source, self._top) if self._top else (), 1
                ):
                    print("", rank, text, sep="\t", flush=True)

    def end_source(self) -> None:
        """End the source's line."""
        if not self._line_has_ended:
            print(flush=True)
        self._line_has_ended = False
