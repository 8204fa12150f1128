"""Segmenters see the source one word at a time, and say where its chunks end."""

from collections.abc import Callable, Collection, Sequence
from itertools import pairwise
from typing import Protocol


class Segmenter(Protocol):
    def reset(self) -> None:
        """Start a sentence."""

    def read(self, word: str) -> int:
        """Take the next word. Return how many of the words so far lie in finished chunks."""


class Labeller(Protocol):
    look_ahead: int

    def reset(self) -> None: ...

    def read(self, word: str) -> tuple[str | None, str | None]:
        """The label before a word, and its own: of this word with look-ahead, and else of the next one.

        A sentence's first word has no label.
        """


class WholeSentence:
    def reset(self) -> None:
        pass

    def read(self, word: str) -> int:
        return 0


class FixedSize:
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


class ByConstituent:
    """Cuts before a word that has a boundary label, unless the one before has too or the chunk would be too short."""

    def __init__(self, labeller: Labeller, boundary_labels: Collection[str], min_chunk: int) -> None:
        self._labeller, self._boundary_labels, self._min_chunk = labeller, boundary_labels, min_chunk
        self.reset()

    def reset(self) -> None:
        self._labeller.reset()
        self._words = self._finished = 0

    def read(self, word: str) -> int:
        self._words += 1
        before, label = self._labeller.read(word)
        end = self._words - self._labeller.look_ahead
        starts = label in self._boundary_labels and before not in self._boundary_labels
        if starts and end - self._finished >= self._min_chunk:
            self._finished = end
        return self._finished


class KnownLabels:
    """The labels that a tree gives one sentence."""

    look_ahead = 1

    def __init__(self, labels: Sequence[str]) -> None:
        self._labels = labels
        self.reset()

    def reset(self) -> None:
        self._pairs = pairwise([None, None, *self._labels[1:]])

    def read(self, word: str) -> tuple[str | None, str | None]:
        return next(self._pairs)


def chunks(words: Sequence[str], segmenter: Segmenter) -> list[Sequence[str]]:
    segmenter.reset()
    edges = sorted({0, *map(segmenter.read, words), len(words)})
    return [words[start:end] for start, end in pairwise(edges)]
