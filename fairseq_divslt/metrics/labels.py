"""Precision, recall and F1 of predicted labels."""

from dataclasses import dataclass


@dataclass(frozen=True)
class LabelCounts:
    correct: int
    predicted: int
    actual: int

    @property
    def precision(self) -> float:
        return self.correct / max(1, self.predicted)

    @property
    def recall(self) -> float:
        return self.correct / max(1, self.actual)

    @property
    def f1(self) -> float:
        return 2 * self.correct / max(1, self.predicted + self.actual)
