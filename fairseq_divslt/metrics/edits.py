"""Compares two sentences token by token, for the word error rate and for ROUGE-L."""

from collections.abc import Sequence

from rapidfuzz.distance import LCSseq, Levenshtein

_BETA = 1.2  # by which ROUGE-L weighs recall over precision


def edit_distance(first: Sequence[str], second: Sequence[str]) -> int:
    """Return the fewest insertions, deletions and substitutions of tokens that turn `first` into `second`."""
    return Levenshtein.distance(first, second)


def count_edits(found: Sequence[str], true: Sequence[str]) -> tuple[int, int, int]:
    """Return the substitutions, deletions and insertions that turn `true` into `found`.

    Of the alignments with the fewest edits, it is the one with the fewest substitutions, and so the most matches.
    """
    unit = len(found) + len(true) + 1  # an edit costs this much, and a substitution 1 more
    edits, substitutions = divmod(Levenshtein.distance(true, found, weights=(unit, unit, unit + 1)), unit)
    deletions = (edits - substitutions + len(true) - len(found)) // 2
    return substitutions, deletions, edits - substitutions - deletions


def rouge_l(hypothesis: Sequence[str], references: Sequence[Sequence[str]]) -> tuple[float, float]:
    """Return two scores from 0 to 100: F with the best reference, and F from the best precision and the best recall."""
    common = [LCSseq.similarity(hypothesis, reference) for reference in references]
    precisions = [length / max(1, len(hypothesis)) for length in common]
    recalls = [length / max(1, len(reference)) for length, reference in zip(common, references, strict=True)]
    return max(map(_f_score, precisions, recalls)), _f_score(max(precisions), max(recalls))


def _f_score(precision: float, recall: float) -> float:
    return 100 * (1 + _BETA**2) * precision * recall / (recall + _BETA**2 * precision) if precision else 0.0
