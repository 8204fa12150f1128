"""The one BLEU statistics routine. Scores, validation, the reward and consensus search all use what it returns.

The counts equal sacreBLEU's with `tokenize="none"`. Counting here lets a sentence's n-grams serve every comparison
that it takes part in, and lets numpy count for many sentences at once.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
from sacrebleu.metrics import BLEU

ORDER = 4
STATISTICS = 2 + 2 * ORDER  # hypothesis length, reference length, matches per order, totals per order
_AT_ONCE = 1 << 20  # tokens times references, which bounds the memory

Sentence = Sequence[str]
Group = tuple[Sequence[Sentence], Sequence[Sentence]]  # hypotheses, and the one or more references of them all


@dataclass(frozen=True)
class Counts:
    """A group's."""

    single: np.ndarray  # (hypotheses, references, STATISTICS): against each reference alone
    scores: np.ndarray  # (hypotheses, references): the sentence BLEU of those, as `sacrebleu.sentence_bleu`
    multi: np.ndarray  # (hypotheses, STATISTICS): against all at once, with the closest length, the shorter on a tie

    @property
    def best(self) -> np.ndarray:
        """(hypotheses, STATISTICS): against the reference with the highest sentence BLEU, the first on a tie."""
        return self.single[np.arange(len(self.single)), self.scores.round(9).argmax(1)]


def statistics(groups: Iterable[Group]) -> Iterator[Counts]:
    block: list[Group] = []
    tokens = widest = 0
    for group in groups:
        size = sum(map(len, chain(*group))) + len(group[0])
        if block and (tokens + size) * max(widest, len(group[1])) > _AT_ONCE:
            yield from _count(block)
            block, tokens, widest = [], 0, 0
        block.append(group)
        tokens, widest = tokens + size, max(widest, len(group[1]))
    if block:
        yield from _count(block)


def max_rewards(groups: Iterable[Group]) -> list[np.ndarray]:
    """The Stage 2 reward of each hypothesis, from 0 to 1: its highest sentence BLEU over the references."""
    return [counts.scores.max(1) / 100 for counts in statistics(groups)]


def corpus_bleu(totals: Sequence[int]) -> float:
    """From 0 to 100, of statistics that have been summed over the sentences."""
    length, reference_length, *ngrams = map(int, totals)
    return float(BLEU.compute_bleu(ngrams[:ORDER], ngrams[ORDER:], length, reference_length, "exp").score)


def _count(groups: Sequence[Group]) -> Iterator[Counts]:
    hypotheses, references = ([sentence for group in groups for sentence in group[side]] for side in (0, 1))
    sizes = np.array([[len(side) for side in group] for group in groups])
    owners = [np.repeat(np.arange(len(groups)), sizes[:, side]) for side in (0, 1)]
    slots = np.arange(len(references)) - (sizes[:, 1].cumsum() - sizes[:, 1])[owners[1]]  # within their groups
    count, width = len(hypotheses), int(sizes[:, 1].max())
    lengths = np.array([len(sentence) for sentence in chain(hypotheses, references)], dtype=np.int64)

    table = np.zeros((count, width + 1, STATISTICS), dtype=np.int64)  # the last column is for all references at once
    offered = np.full((len(groups), width), np.iinfo(np.int32).max)
    offered[owners[1], slots] = lengths[count:]
    offered, own = offered[owners[0]], lengths[:count, None]
    table[:, :, 0] = own
    table[:, :-1, 1] = offered
    table[:, -1, 1] = offered[np.arange(count), (2 * abs(offered - own) + (offered > own)).argmin(1)]
    table[:, :, 2 + ORDER :] = (own - np.arange(ORDER)).clip(min=0)[:, None]

    found = _ngram_counts([*hypotheses, *references], lengths, np.concatenate(owners))
    for order, (sentences, ngrams, times, kinds) in enumerate(found):
        split = np.searchsorted(sentences, count)
        allowed = np.zeros((kinds, width + 1), dtype=np.int32)
        allowed[ngrams[split:], slots[sentences[split:] - count]] = times[split:]
        np.maximum.at(allowed[:, -1], ngrams[split:], times[split:])
        clipped = np.minimum(allowed[ngrams[:split]], times[:split, None])
        rows, starts = np.unique(sentences[:split], return_index=True)
        table[rows, :, 2 + order] = np.add.reduceat(clipped, starts)

    scores, start = _sentence_bleu(table[:, :-1]), 0
    for height, own_width in sizes.tolist():
        part, start = slice(start, start + height), start + height
        yield Counts(table[part, :own_width], scores[part, :own_width], table[part, -1])


def _ngram_counts(
    sentences: Sequence[Sentence], lengths: np.ndarray, groups: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray, int]]:
    """For each order: which sentence, ascending, has which n-gram how many times; and how many n-grams there are.

    An n-gram's number is its own in each group.
    """
    numbers: dict[str, int] = {}
    tokens = np.array([numbers.setdefault(token, len(numbers)) for token in chain(*sentences)], dtype=np.int64)
    owners = np.repeat(np.arange(len(sentences)), lengths)
    ends, starts, ngrams = lengths.cumsum()[owners], np.arange(len(tokens)), groups[owners]
    for order in range(ORDER):
        fits = starts + order < ends[starts]
        starts = starts[fits]
        kinds, ngrams = np.unique(ngrams[fits] * len(numbers) + tokens[starts + order], return_inverse=True)
        pairs, times = np.unique(owners[starts] * len(kinds) + ngrams, return_counts=True)
        yield *np.divmod(pairs, max(1, len(kinds))), times.astype(np.int32), len(kinds)


def _sentence_bleu(rows: np.ndarray) -> np.ndarray:
    """Smoothed, and over the orders that the hypothesis has."""
    length, reference_length, *ngrams = np.moveaxis(rows, -1, 0)
    product, smoothed = np.ones(length.shape), np.ones(length.shape)
    for matches, total in zip(ngrams[:ORDER], ngrams[ORDER:], strict=True):
        smoothed[matches == 0] /= 2  # each order without a match halves the count that stands in for none
        product *= np.where(total > 0, np.where(matches > 0, matches, smoothed) / np.maximum(total, 1), 1)
    brevity = np.minimum(1 - reference_length / np.maximum(length, 1), 0)
    return 100 * np.exp(brevity + np.log(product) / length.clip(1, ORDER)) * (ngrams[0] > 0)
