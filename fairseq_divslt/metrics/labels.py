"""Computes the precision, recall and F1 of predicted labels."""

from dataclasses import dataclass


@dataclass(frozen=True)
class LabelCounts:
    """Counts how often a label was predicted correctly, how often it was predicted, and how often it was the truth."""

    correct: int
    predicted: int
    actual: int

    @property
    def precision(self) -> float:
        """Return the share of the predictions that are correct, or 0 if there are none."""
        return self.correct / max(1, self.predicted)

    @property
    def recall(self) -> float:
        """Return the share of the true labels that were predicted, or 0 if there are none."""
        return self.correct / max(1, self.actual)

    @property
    def f1(self) -> float:
        """Return the harmonic mean of precision and recall, from 0 to 1."""
        return 2 * self.correct / max(1, self.predicted + self.actual)
