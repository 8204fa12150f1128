import random
from itertools import combinations

import pytest

from fairseq_divslt.metrics.rouge import longest_common_subsequence, rouge_l


def subsequences(tokens):
    return {part for size in range(len(tokens) + 1) for part in combinations(tokens, size)}


def test_longest_common_subsequence_against_brute_force():
    rng = random.Random(0)
    for _ in range(300):
        first, second = (rng.choices("abc", k=rng.randrange(8)) for _ in range(2))
        assert longest_common_subsequence(first, second) == max(map(len, subsequences(first) & subsequences(second)))


def test_sentences_longer_than_a_machine_word():
    words = [str(number) for number in range(200)]
    assert longest_common_subsequence(words, words[::2]) == 100


def test_best_reference_and_best_precision_with_best_recall():
    # Against the first: P = 1/2, R = 1. Against the second: P = 1, R = 1/2. F = 2.44 P R / (R + 1.44 P).
    best, multi = rouge_l(list("abcd"), [list("ab"), list("abcdefgh")])
    assert best == pytest.approx(100 * 1.22 / 1.72)
    assert multi == pytest.approx(100)


@pytest.mark.parametrize(("hypothesis", "reference"), [("", "ab"), ("ab", ""), ("ab", "cd")])
def test_nothing_in_common(hypothesis, reference):
    assert rouge_l(list(hypothesis), [list(reference)]) == (0, 0)
