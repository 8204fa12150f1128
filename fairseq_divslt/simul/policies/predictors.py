"""What a segmenter asks of a model that predicts where to cut."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any, Generic, TypeVar

if TYPE_CHECKING:
    import torch

Prediction = TypeVar("Prediction")

# The constituent labels of two words in a row. With look-ahead the second is the word just read, and without it
# the next one. A sentence's first word has no label.
LabelPair = tuple[str | None, str | None]


class Predictor(ABC, Generic[Prediction]):
    """Reads a sentence word by word. The caller holds the state, so any number of sentences can share a predictor."""

    policy: str  # the --segmenter that it serves
    look_ahead: int  # how many words it has read past the place that a prediction speaks of
    labels: Sequence[str] = ()  # the constituent labels that it knows

    @abstractmethod
    def start(self) -> Hashable:
        """Return the state before a sentence's first word."""

    @abstractmethod
    def read(self, state: Any, word: str) -> tuple[Prediction, Hashable]:
        """Return the prediction on reading `word` in `state`, and the state after it."""

    def to(self, device: "torch.device") -> None:
        """Move the weights to `device`."""

    def for_batch(self, sentences: Sequence[Sequence[str]]) -> "Predictor[Prediction]":
        """Return a predictor that gives the same answers, and is faster where many streams read these `sentences`."""
        return self

    def is_foreign(self, words: Sequence[str], lang: str | None) -> bool:
        """Tell whether a source with these `words`, which may be known to be in `lang`, is in another language."""
        return False

    def read_sentence(self, words: Sequence[str]) -> list[Prediction]:
        """Return the prediction at each of a sentence's `words`."""
        predictions, state = [], self.start()
        for word in words:
            prediction, state = self.read(state, word)
            predictions.append(prediction)
        return predictions
