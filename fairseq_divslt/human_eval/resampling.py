"""Bootstrap and randomisation draws.

Item scores take few distinct values. Drawing how often each value comes up is the same as drawing the items, and its
cost does not grow with their number.
"""

import zlib
from dataclasses import dataclass

import numpy as np

MAX_RESAMPLES = 100_000


@dataclass(frozen=True)
class Resampler:
    """Each draw is seeded by its `key`, so a system's interval does not depend on what else is in the table."""

    resamples: int
    seed: int

    def means(self, values: np.ndarray, key: tuple[str, ...]) -> np.ndarray:
        """(resamples,): the means of samples of `values`, drawn with replacement."""
        distinct, counts = np.unique(values.round(9), return_counts=True)
        drawn = self._generator(key).multinomial(len(values), counts / len(values), self.resamples)
        return drawn @ distinct / len(values)

    def sign_flip_p(self, differences: np.ndarray, key: tuple[str, ...]) -> float:
        """How often the mean is as far from 0 as it is here, if each pair's two scores are swapped at random."""
        sizes, counts = np.unique(np.abs(differences[differences != 0]).round(9), return_counts=True)
        positive = self._generator(key).binomial(counts, 0.5, (self.resamples, len(counts)))
        as_far = np.abs((2 * positive - counts) @ sizes) >= abs(differences.sum()) - 1e-6
        return float(as_far.sum() + 1) / (self.resamples + 1)

    def _generator(self, key: tuple[str, ...]) -> np.random.Generator:
        return np.random.default_rng([self.seed, zlib.crc32("\0".join(key).encode())])


def interval(draws: np.ndarray) -> tuple[float, float]:
    """The central 95%, interpolated. `metrics.bootstrap` takes whole draws, to give sacreBLEU's own intervals."""
    low, high = np.percentile(draws, [2.5, 97.5])
    return float(low), float(high)
