"""Computes the ROUGE-L of one sentence against several references."""

from collections.abc import Sequence

from fairseq_divslt.metrics.edits import token_places

BETA = 1.2


def longest_common_subsequence(first: Sequence[str], second: Sequence[str]) -> int:
    """Return the length of the longest subsequence that two sentences share.

    A whole row of the usual table is held in the bits of one integer (Hyyrö 2004).
    """
    first, second = sorted((first, second), key=len)
    places = token_places(first)
    row = everything = (1 << len(first)) - 1
    for token in second:
        matched = row & places.get(token, 0)
        row = ((row + matched) | (row - matched)) & everything
    return len(first) - row.bit_count()


def rouge_l(hypothesis: Sequence[str], references: Sequence[Sequence[str]]) -> tuple[float, float]:
    """Return two scores from 0 to 100: F with the best reference, and F from the best precision and the best recall."""
    common = [longest_common_subsequence(hypothesis, reference) for reference in references]
    precisions = [length / max(1, len(hypothesis)) for length in common]
    recalls = [length / max(1, len(reference)) for length, reference in zip(common, references, strict=True)]
    return max(map(_f_score, precisions, recalls)), _f_score(max(precisions), max(recalls))


def _f_score(precision: float, recall: float) -> float:
    return 100 * (1 + BETA**2) * precision * recall / (recall + BETA**2 * precision) if precision else 0.0
