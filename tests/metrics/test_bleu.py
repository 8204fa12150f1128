import random

import numpy as np
import pytest
import sacrebleu

from fairseq_divslt.metrics import bleu


def texts(draw, count, shortest):
    return [" ".join(draw.choices("abcd", k=draw.randint(shortest, 9))) for _ in range(count)]


def sentences(lines):
    return [line.split() for line in lines]


@pytest.mark.parametrize("seed", range(20))
def test_corpus_bleu_is_sacrebleus(seed):
    draw = random.Random(seed)
    hypotheses, references = texts(draw, 6, 0), [texts(draw, 3, 1) for _ in range(6)]
    groups = [(sentences([one]), sentences(own)) for one, own in zip(hypotheses, references, strict=True)]
    rows = sum(counts.multi[0] for counts in bleu.statistics(groups))
    expected = sacrebleu.corpus_bleu(hypotheses, list(zip(*references, strict=True)), tokenize="none")
    assert bleu.corpus_bleu(rows) == pytest.approx(expected.score)


@pytest.mark.parametrize("at_once", [1, 300, 1 << 20])
def test_the_reward_is_the_best_sentence_bleu_over_the_references_in_blocks_of_any_size(monkeypatch, at_once):
    monkeypatch.setattr(bleu, "_AT_ONCE", at_once)
    draw = random.Random(0)
    groups = [
        ([""], [""]),
        *((texts(draw, draw.randint(1, 4), 0), texts(draw, draw.randint(1, 4), 1)) for _ in range(99)),
    ]
    found = bleu.max_rewards((sentences(hypotheses), sentences(references)) for hypotheses, references in groups)
    for (hypotheses, references), rewards in zip(groups, found, strict=True):
        best = [max(sacrebleu.sentence_bleu(h, [r], tokenize="none").score for r in references) for h in hypotheses]
        assert 100 * rewards == pytest.approx(best)


def test_the_matrix_holds_sacrebleus_sentence_scores():
    lines = ["", "x", "x y z", *texts(random.Random(0), 40, 1)]
    expected = [[sacrebleu.sentence_bleu(one, [other], tokenize="none").score for other in lines] for one in lines]
    np.testing.assert_allclose(next(bleu.statistics([(sentences(lines),) * 2])).scores, expected, atol=1e-6)


def test_each_order_gives_sacrebleus_score():
    hypotheses, references = ["a b c d e", "b a c", "d"], ["a b c d d", "b a c c", "e"]
    groups = [([one.split()], [other.split()]) for one, other in zip(hypotheses, references, strict=True)]
    totals = sum(counts.multi[0] for counts in bleu.statistics(groups))
    for order in range(1, 5):
        expected = sacrebleu.BLEU(tokenize="none", max_ngram_order=order).corpus_score(hypotheses, [references])
        assert bleu.corpus_bleu(totals, order) == pytest.approx(expected.score)


def test_one_word_references_are_scored_by_their_accuracy():
    references = [["house"]] * 19 + [["a", "long", "sign", "name"]]
    assert bleu.usable_order(references) == 1
    assert bleu.usable_order([["a"] * length for length in (1, 2, 3, 9)]) == 4
    groups = [([["house" if number < 7 else "tree"]], [["house"]]) for number in range(10)]
    totals = sum(counts.multi[0] for counts in bleu.statistics(groups))
    assert (bleu.corpus_bleu(totals), bleu.corpus_bleu(totals, 1)) == (0, pytest.approx(70))
