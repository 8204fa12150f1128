"""Segmenters see the source one word at a time, and say where its chunks end."""

from collections.abc import Callable, Collection, Sequence
from itertools import pairwise
from typing import Generic, Protocol, TypeVar

Prediction = TypeVar("Prediction", covariant=True)

# The label before a word, and its own: of the word just read with look-ahead, and else of the next one. A
# sentence's first word has none.
Labels = tuple[str | None, str | None]


class Predictor(Protocol[Prediction]):
    """A model that a segmenter consults. It has read `look_ahead` words past the place that it speaks of."""

    look_ahead: int

    def reset(self) -> None: ...

    def read(self, word: str) -> Prediction: ...


class Segmenter:
    """This base never cuts."""

    note = ""  # what was predicted at the last word, for people to read

    def reset(self) -> None:
        """Start a sentence."""

    def read(self, word: str) -> int:
        """Take the next word. Return how many of the words so far lie in finished chunks."""
        return 0


class FixedSize(Segmenter):
    """A boundary every `size` units. One that falls inside a word moves to that word's end."""

    def __init__(self, size: int, units: Callable[[str], int] = lambda word: 1) -> None:
        self._size, self._units = size, units
        self.reset()

    def reset(self) -> None:
        self._words = self._finished = self._filled = 0

    def read(self, word: str) -> int:
        self._words += 1
        boundaries, self._filled = divmod(self._filled + self._units(word), self._size)
        if boundaries:
            self._finished = self._words
        return self._finished


class ByConstituent(Segmenter):
    """Cuts before a word that has a boundary label, unless the one before has too or the chunk would be too short."""

    def __init__(self, labeller: Predictor[Labels], boundary_labels: Collection[str], min_chunk: int) -> None:
        self._labeller, self._boundary_labels, self._min_chunk = labeller, boundary_labels, min_chunk
        self.reset()

    def reset(self) -> None:
        self._labeller.reset()
        self._words = self._finished = 0

    def read(self, word: str) -> int:
        self._words += 1
        before, label = self._labeller.read(word)
        self.note = (label or "") if self._labeller.look_ahead else f"next: {label}"
        end = self._words - self._labeller.look_ahead
        starts = label in self._boundary_labels and before not in self._boundary_labels
        if starts and end - self._finished >= self._min_chunk:
            self._finished = end
        return self._finished


class ByProbability(Segmenter):
    """Meaningful Unit: cuts where the probability of a boundary passes `threshold`."""

    def __init__(self, predictor: Predictor[float | None], threshold: float) -> None:
        self._predictor, self._threshold = predictor, threshold
        self.reset()

    def reset(self) -> None:
        self._predictor.reset()
        self._words = self._finished = 0

    def read(self, word: str) -> int:
        self._words += 1
        probability, end = self._predictor.read(word), self._words - self._predictor.look_ahead
        self.note = "" if probability is None else f"{probability:.3f} after word {end}"
        if probability is not None and probability > self._threshold:
            self._finished = end
        return self._finished


class Recorded(Generic[Prediction]):
    """One sentence's predictions, made beforehand."""

    def __init__(self, predictions: Sequence[Prediction], look_ahead: int) -> None:
        self._predictions, self.look_ahead = predictions, look_ahead
        self.reset()

    def reset(self) -> None:
        self._next = iter(self._predictions)

    def read(self, word: str) -> Prediction:
        return next(self._next)


def known_labels(labels: Sequence[str]) -> Recorded[Labels]:
    """The labels that a tree gives one sentence."""
    return Recorded(list(pairwise([None, None, *labels[1:]])), look_ahead=1)


def chunks(words: Sequence[str], segmenter: Segmenter) -> list[Sequence[str]]:
    segmenter.reset()
    edges = sorted({0, *map(segmenter.read, words), len(words)})
    return [words[start:end] for start, end in pairwise(edges)]
