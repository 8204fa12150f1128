"""The one BLEU statistics routine. Scores, validation and the reward all sum what it returns.

The counts equal sacreBLEU's with `tokenize="none"`, and sacreBLEU turns them into a score. Counting here lets a
sentence's n-grams serve every comparison that it takes part in.
"""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
from sacrebleu.metrics import BLEU

ORDER = 4
STATISTICS = 2 + 2 * ORDER  # hypothesis length, reference length, matches per order, totals per order


class Sentence:
    """A tokenised sentence and its n-gram counts."""

    __slots__ = ("ngrams", "tokens")

    def __init__(self, tokens: Sequence[str]) -> None:
        self.tokens = tokens
        self.ngrams = [Counter(zip(*(tokens[i:] for i in range(n)), strict=False)) for n in range(1, ORDER + 1)]


def statistics(hypothesis: Sentence, references: Sequence[Sentence]) -> list[int]:
    """Count against all `references` at once. The reference length is the closest one, the shorter on a tie."""
    length = len(hypothesis.tokens)
    closest = min((len(reference.tokens) for reference in references), key=lambda n: (abs(n - length), n))
    matches = []
    for order, counts in enumerate(hypothesis.ngrams):
        clipped: dict[tuple[str, ...], int] = {}
        for reference in references:
            theirs = reference.ngrams[order]
            for ngram in counts.keys() & theirs.keys():
                clipped[ngram] = max(clipped.get(ngram, 0), min(counts[ngram], theirs[ngram]))
        matches.append(sum(clipped.values()))
    return [length, closest, *matches, *(max(0, length - order) for order in range(ORDER))]


def summed(rows: Iterable[Sequence[int]]) -> list[int]:
    return [sum(column) for column in zip([0] * STATISTICS, *rows, strict=True)]


def corpus_bleu(rows: Iterable[Sequence[int]]) -> float:
    """From 0 to 100."""
    return _score(summed(rows), effective_order=False)


def sentence_bleu(row: Sequence[int]) -> float:
    """From 0 to 100, as `sacrebleu.sentence_bleu`: smoothed, and over the orders that the sentence has."""
    return _score(row, effective_order=True)


def best_match(hypothesis: Sentence, references: Sequence[Sentence]) -> list[int]:
    """The statistics against the one reference with the highest sentence BLEU, the first on a tie."""
    return max((statistics(hypothesis, [reference]) for reference in references), key=sentence_bleu)


def max_reward(hypothesis: Sentence, references: Sequence[Sentence]) -> float:
    """The Stage 2 reward, from 0 to 1: the highest sentence BLEU over the references."""
    return sentence_bleu(best_match(hypothesis, references)) / 100


def sentence_bleu_matrix(sentences: Sequence[Sentence]) -> np.ndarray:
    """`sentence_bleu` of each sentence (row) with each (column) as its one reference.

    The k-th occurrence of an n-gram is a feature of its own, so that a dot product counts clipped matches.
    """
    lengths = np.array([len(sentence.tokens) for sentence in sentences])[:, None]
    log_precisions = np.zeros((len(sentences), len(sentences)))
    misses = np.zeros_like(log_precisions)  # orders without a match so far: each halves the smoothed count
    for order in range(ORDER):
        features: dict[tuple[tuple[str, ...], int], int] = {}
        columns = [
            [features.setdefault((ngram, k), len(features)) for ngram, n in s.ngrams[order].items() for k in range(n)]
            for s in sentences
        ]
        has = np.zeros((len(sentences), len(features)), dtype=np.float32)
        for row, own in zip(has, columns, strict=True):
            row[own] = 1
        matches = has @ has.T
        misses += matches == 0
        precisions = np.where(matches > 0, matches, 0.5**misses) / (lengths - order).clip(min=1)
        log_precisions += np.log(precisions) * (lengths > order)
    brevity = (1 - lengths.T / lengths.clip(min=1)).clip(max=0)
    return 100 * np.exp(brevity + log_precisions / lengths.clip(1, ORDER)) * (misses < ORDER)


def _score(row: Sequence[int], effective_order: bool) -> float:
    matches, totals = list(row[2 : 2 + ORDER]), list(row[2 + ORDER :])
    return float(
        BLEU.compute_bleu(matches, totals, row[0], row[1], smooth_method="exp", effective_order=effective_order).score
    )
