"""The bootstrap over test items (Koehn 2004), for automatic scores and human ratings alike.

A resample draws as many items as there are, with replacement. `resample_weights` serves any score, such as corpus
BLEU. `Resampler` is a short cut for a plain mean.
"""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

RESAMPLES, SEED = 1000, 12345  # as in sacreBLEU, whose resamples these are
MIN_RESAMPLES, MAX_RESAMPLES = 100, 100_000


def central_interval(draws: np.ndarray, interpolate: bool = False) -> tuple[float, float]:
    """Return the bounds of the middle 95% of `draws`.

    They are two of the draws, as in sacreBLEU, or with `interpolate` the percentiles that numpy gives.
    """
    if interpolate:
        low, high = np.percentile(draws, [2.5, 97.5])
    else:
        tail = len(draws) // 40
        low, high = np.sort(draws)[[tail, -1 - tail]]
    return float(low), float(high)


@dataclass(frozen=True)
class Interval:
    """A score on the items themselves, with the bounds of the middle 95% of its resamples."""

    value: float
    low: float
    high: float

    @classmethod
    def of(cls, values: np.ndarray) -> "Interval":
        """Summarise `values`, which holds a score for each weighting that `resample_weights` yields."""
        return cls(float(values[0]), *central_interval(values[1:]))

    def excludes_zero(self) -> bool:
        """Whether the whole interval lies on one side of 0, which marks a difference as significant."""
        return self.low > 0 or self.high < 0

    def shown(self, difference: bool = False) -> str:
        """Write it for a table. A `difference` gets signs, and a star if it is significant."""
        value, low, high = (f"{number:{'+' * difference}.2f}" for number in (self.value, self.low, self.high))
        return f"{'*' * (difference and self.excludes_zero())}{value} [{low}, {high}]"


def paired_p_value(differences: np.ndarray) -> float:
    """Return the p-value of sacreBLEU's `--paired-bs`, from a score's difference on the items and on each resample.

    Equal scores get 1, where sacreBLEU would call them different.
    """
    observed, resampled = abs(differences[0]), abs(differences[1:])
    as_large = np.count_nonzero(resampled - resampled.mean() >= observed) if observed else len(resampled)
    return float(as_large + 1) / (len(resampled) + 1)


def resample_weights(items: int, resamples: int = RESAMPLES, seed: int = SEED) -> Iterator[np.ndarray]:
    """Yield how many times each item counts: first once each, for the test set itself, and then in each resample."""
    random = np.random.default_rng(seed)
    yield np.ones(items, dtype=np.int64)
    for _ in range(resamples):
        yield np.bincount(random.choice(items, items), minlength=items)


@dataclass(frozen=True)
class Resampler:
    """Resamples the mean of item scores that take few distinct values, as ratings do.

    Drawing how often each value comes up is the same as drawing the items, and its cost does not grow with their
    number. Each draw is seeded by its `key`, so a system's interval does not depend on what else is in the table.
    """

    resamples: int
    seed: int

    def means(self, values: np.ndarray, key: tuple[str, ...]) -> np.ndarray:
        """Return the mean of each resample of `values`, with shape (resamples,)."""
        distinct, counts = np.unique(values.round(9), return_counts=True)
        drawn = self._generator(key).multinomial(len(values), counts / len(values), self.resamples)
        return drawn @ distinct / len(values)

    def sign_flip_p(self, differences: np.ndarray, key: tuple[str, ...]) -> float:
        """Return how often the mean difference is this far from 0 when each pair's two scores are swapped at random."""
        sizes, counts = np.unique(np.abs(differences[differences != 0]).round(9), return_counts=True)
        positive = self._generator(key).binomial(counts, 0.5, (self.resamples, len(counts)))
        as_far = np.abs((2 * positive - counts) @ sizes) >= abs(differences.sum()) - 1e-6
        return float(as_far.sum() + 1) / (self.resamples + 1)

    def _generator(self, key: tuple[str, ...]) -> np.random.Generator:
        return np.random.default_rng([self.seed, zlib.crc32("\0".join(key).encode())])
