"""Counts the n-grams that BLEU is computed from, for scores, validation, the reward and consensus search alike.

The counts equal sacreBLEU's with `tokenize="none"`. Counting here lets a sentence's n-grams serve every comparison
that it takes part in, and lets numpy count for many sentences at once.

A *group* is some hypotheses together with the references that they share, such as those of one clip. A hypothesis's
*statistics* are ten numbers: its length, the reference's length, its matching n-grams of each order from 1 to 4, and
all its n-grams of each order. Corpus BLEU is a function of their sums over the test set.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
from sacrebleu.metrics import BLEU

ORDER = 4
STATISTICS = 2 + 2 * ORDER
_AT_ONCE = 1 << 20  # tokens times references in one block of groups, which bounds the memory

Sentence = Sequence[str]  # tokens
Group = tuple[Sequence[Sentence], Sequence[Sentence]]  # hypotheses, and their one or more references


@dataclass(frozen=True)
class Counts:
    """The statistics and sentence BLEU of each hypothesis of one group."""

    single: np.ndarray  # (hypotheses, references, STATISTICS): against each reference alone
    scores: np.ndarray  # (hypotheses, references): the sentence BLEU of those, as `sacrebleu.sentence_bleu`
    multi: np.ndarray  # (hypotheses, STATISTICS): against all at once, with the closest length, the shorter on a tie

    @property
    def best(self) -> np.ndarray:
        """Each hypothesis's statistics against the reference with the highest sentence BLEU, the first on a tie."""
        return self.single[np.arange(len(self.single)), self.scores.round(9).argmax(1)]


def statistics(groups: Iterable[Group]) -> Iterator[Counts]:
    """Yield the counts of each of `groups`, in order. They are computed in blocks, to bound the memory."""
    block: list[Group] = []
    tokens = most_references = 0
    for hypotheses, references in groups:
        size = sum(map(len, chain(hypotheses, references))) + len(hypotheses)
        if block and (tokens + size) * max(most_references, len(references)) > _AT_ONCE:
            yield from _count_block(block)
            block, tokens, most_references = [], 0, 0
        block.append((hypotheses, references))
        tokens, most_references = tokens + size, max(most_references, len(references))
    if block:
        yield from _count_block(block)


def max_rewards(groups: Iterable[Group]) -> list[np.ndarray]:
    """Return each hypothesis's reward for Stage 2 training, from 0 to 1: its best sentence BLEU over the references."""
    return [counts.scores.max(1) / 100 for counts in statistics(groups)]


def corpus_bleu(totals: Sequence[int], order: int = ORDER) -> float:
    """Return BLEU, from 0 to 100, over n-grams of up to `order` tokens. `totals` are statistics summed over a set."""
    length, reference_length, *ngrams = map(int, totals)
    matches, counts = ngrams[:order], ngrams[ORDER : ORDER + order]
    return float(BLEU.compute_bleu(matches, counts, length, reference_length, "exp", max_ngram_order=order).score)


def usable_order(references: Iterable[Sentence]) -> int:
    """Return the longest n-gram, up to 4, that at least a tenth of the `references` are long enough to hold.

    Below 4, the usual BLEU is 0, or rests on a few sentences, however right the output is. That happens where the
    references are single words, as in isolated sign recognition. BLEU of this order is then a useful score.
    """
    lengths = sorted(map(len, references))
    return max(1, min(ORDER, lengths[len(lengths) * 9 // 10])) if lengths else ORDER


def _count_block(groups: Sequence[Group]) -> Iterator[Counts]:
    """Count for all the sentences of `groups` in one table, and then hand each group its rows."""
    hypotheses, references = ([sentence for group in groups for sentence in group[side]] for side in (0, 1))
    sizes = np.array([[len(side) for side in group] for group in groups])  # (groups, 2): hypotheses and references
    hypothesis_groups, reference_groups = (np.repeat(np.arange(len(groups)), sizes[:, side]) for side in (0, 1))
    first_references = sizes[:, 1].cumsum() - sizes[:, 1]
    columns = np.arange(len(references)) - first_references[reference_groups]  # each reference's place in its group
    count, width = len(hypotheses), int(sizes[:, 1].max())
    lengths = np.array([len(sentence) for sentence in chain(hypotheses, references)], dtype=np.int64)

    lengths_by_group = np.full((len(groups), width), np.iinfo(np.int32).max)  # an absent reference is never closest
    lengths_by_group[reference_groups, columns] = lengths[count:]
    reference_lengths, hypothesis_lengths = lengths_by_group[hypothesis_groups], lengths[:count, None]
    distances = 2 * abs(reference_lengths - hypothesis_lengths) + (reference_lengths > hypothesis_lengths)

    table = np.zeros((count, width + 1, STATISTICS), dtype=np.int64)  # the last column is for all references at once
    table[:, :, 0] = hypothesis_lengths
    table[:, :-1, 1] = reference_lengths
    table[:, -1, 1] = reference_lengths[np.arange(count), distances.argmin(1)]
    table[:, :, 2 + ORDER :] = (hypothesis_lengths - np.arange(ORDER)).clip(min=0)[:, None]

    sentence_groups = np.concatenate([hypothesis_groups, reference_groups])
    by_order = _ngram_counts([*hypotheses, *references], lengths, sentence_groups)
    for order, (sentences, ngrams, times, distinct) in enumerate(by_order):
        split = np.searchsorted(sentences, count)  # the hypotheses' entries come before the references'
        in_references = np.zeros((distinct, width + 1), dtype=np.int32)
        in_references[ngrams[split:], columns[sentences[split:] - count]] = times[split:]
        np.maximum.at(in_references[:, -1], ngrams[split:], times[split:])
        matches = np.minimum(in_references[ngrams[:split]], times[:split, None])  # BLEU's clipping
        rows, starts = np.unique(sentences[:split], return_index=True)
        table[rows, :, 2 + order] = np.add.reduceat(matches, starts)

    scores, start = _sentence_bleu(table[:, :-1]), 0
    for hypothesis_count, reference_count in sizes.tolist():
        part, start = slice(start, start + hypothesis_count), start + hypothesis_count
        yield Counts(table[part, :reference_count], scores[part, :reference_count], table[part, -1])


def _ngram_counts(sentences: Sequence[Sentence], lengths: np.ndarray, groups: np.ndarray) -> Iterator[tuple[Any, ...]]:
    """Yield the n-grams of `sentences` for each order from 1 to 4. `groups` gives each sentence's group.

    They come as three arrays, which say that a sentence (ascending) holds an id so many times, and the number of ids.
    The same words get different ids in different groups, so that a hypothesis matches only its own references. To
    that end, an n-gram's id is made from that of the n-gram one token shorter, and the empty n-gram's is its group.
    """
    token_ids: dict[str, int] = {}
    tokens = np.array([token_ids.setdefault(token, len(token_ids)) for token in chain(*sentences)], dtype=np.int64)
    sentence_of = np.repeat(np.arange(len(sentences)), lengths)  # for each token
    ends, starts, ngrams = lengths.cumsum()[sentence_of], np.arange(len(tokens)), groups[sentence_of]
    for order in range(ORDER):
        fits = starts + order < ends[starts]
        starts = starts[fits]
        distinct, ngrams = np.unique(ngrams[fits] * len(token_ids) + tokens[starts + order], return_inverse=True)
        pairs, times = np.unique(sentence_of[starts] * len(distinct) + ngrams, return_counts=True)
        pair_sentences, pair_ngrams = np.divmod(pairs, max(1, len(distinct)))
        yield pair_sentences, pair_ngrams, times.astype(np.int32), len(distinct)


def _sentence_bleu(rows: np.ndarray) -> np.ndarray:
    """Return smoothed BLEU for each row of statistics, over the orders that the hypothesis is long enough for."""
    length, reference_length, *ngrams = np.moveaxis(rows, -1, 0)
    product, smoothed = np.ones(length.shape), np.ones(length.shape)
    for matches, total in zip(ngrams[:ORDER], ngrams[ORDER:], strict=True):
        smoothed[matches == 0] /= 2  # each order without a match halves the count that stands in for none
        product *= np.where(total > 0, np.where(matches > 0, matches, smoothed) / np.maximum(total, 1), 1)
    brevity = np.minimum(1 - reference_length / np.maximum(length, 1), 0)
    return 100 * np.exp(brevity + np.log(product) / length.clip(1, ORDER)) * (ngrams[0] > 0)
