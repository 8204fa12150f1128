"""Chooses which sentences of a split are translated, and in which blocks."""

import logging
import random
from collections.abc import Iterator

logger = logging.getLogger(__name__)

_BLOCK = 2048  # sentences translated together


def sampled_blocks(split: str, count: int, most: int | None) -> Iterator[list[int]]:
    """Yield, in order, the indices of a seeded sample of at `most` of `count` sentences, and log the progress."""
    chosen = sorted(random.Random(0).sample(range(count), min(most or count, count)))
    for start in range(0, len(chosen), _BLOCK):
        logger.info("%s: %d of %d sentences translated", split, start, len(chosen))
        yield chosen[start : start + _BLOCK]
