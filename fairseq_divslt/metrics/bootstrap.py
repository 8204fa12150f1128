"""Bootstrap intervals over test items (Koehn 2004)."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

RESAMPLES, SEED = 1000, 12345  # as in sacreBLEU, whose resamples these are
MIN_RESAMPLES = 100


@dataclass(frozen=True)
class Interval:
    """A value on the items themselves, and the middle 95% of its resamples."""

    value: float
    low: float
    high: float

    @classmethod
    def of(cls, values: np.ndarray) -> "Interval":
        """`values` holds one for each of `resample_weights`."""
        resampled = np.sort(values[1:])
        tail = len(resampled) // 40
        return cls(float(values[0]), float(resampled[tail]), float(resampled[-1 - tail]))

    def excludes_zero(self) -> bool:
        return self.low > 0 or self.high < 0


def resample_weights(items: int, resamples: int = RESAMPLES, seed: int = SEED) -> Iterator[np.ndarray]:
    """How often each item counts: once, and then as each resample draws it."""
    random = np.random.default_rng(seed)
    yield np.ones(items, dtype=np.int64)
    for _ in range(resamples):
        yield np.bincount(random.choice(items, items), minlength=items)
