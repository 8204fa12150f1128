import random
from functools import cache
from itertools import combinations

import pytest

from fairseq_divslt.metrics.edits import count_edits, edit_distance, rouge_l


@cache
def all_alignments(found, true):
    """The (substitutions, deletions, insertions) of every alignment."""
    if not found or not true:
        return {(0, len(true), len(found))}
    paired = {(s + (found[0] != true[0]), d, i) for s, d, i in all_alignments(found[1:], true[1:])}
    deleted = {(s, d + 1, i) for s, d, i in all_alignments(found, true[1:])}
    return paired | deleted | {(s, d, i + 1) for s, d, i in all_alignments(found[1:], true)}


def subsequences(tokens):
    return {part for size in range(len(tokens) + 1) for part in combinations(tokens, size)}


def test_edits_and_rouge_are_those_of_the_best_of_all_alignments():
    draw = random.Random(0)
    for _ in range(200):
        found, true = (tuple(draw.choices(["A", "AB", "BA", "猫"], k=draw.randint(1, 6))) for _ in range(2))
        best = min(all_alignments(found, true), key=lambda edits: (sum(edits), edits[0]))
        assert (count_edits(found, true), edit_distance(found, true)) == (best, sum(best))
        common = max(map(len, subsequences(found) & subsequences(true)))
        assert rouge_l(found, [true])[0] == pytest.approx(244 * common / (len(found) + 1.44 * len(true)))


def test_best_reference_and_best_precision_with_best_recall():
    # Against the first: P = 1/2, R = 1. Against the second: P = 1, R = 1/2. F = 2.44 P R / (R + 1.44 P).
    best, multi = rouge_l(list("abcd"), [list("ab"), list("abcdefgh")])
    assert best == pytest.approx(100 * 1.22 / 1.72)
    assert multi == pytest.approx(100)


@pytest.mark.parametrize(("hypothesis", "reference"), [("", "ab"), ("ab", ""), ("ab", "cd")])
def test_nothing_in_common(hypothesis, reference):
    assert rouge_l(list(hypothesis), [list(reference)]) == (0, 0)
