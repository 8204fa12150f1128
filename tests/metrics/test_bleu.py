import random

import numpy as np
import pytest
import sacrebleu

from fairseq_divslt.metrics import bleu


def texts(draw, count, shortest):
    return [" ".join(draw.choices("abcd", k=draw.randint(shortest, 9))) for _ in range(count)]


def sentences(lines):
    return [bleu.Sentence(line.split()) for line in lines]


@pytest.mark.parametrize("seed", range(20))
def test_corpus_bleu_is_sacrebleus(seed):
    draw = random.Random(seed)
    hypotheses, references = texts(draw, 6, 0), [texts(draw, 3, 1) for _ in range(6)]
    rows = map(bleu.statistics, sentences(hypotheses), map(sentences, references))
    expected = sacrebleu.corpus_bleu(hypotheses, list(zip(*references, strict=True)), tokenize="none")
    assert bleu.corpus_bleu(rows) == pytest.approx(expected.score)


def test_the_reward_is_the_best_sentence_bleu_over_the_references():
    draw = random.Random(0)
    for hypothesis in texts(draw, 300, 0):
        references = texts(draw, draw.randint(1, 4), 1)
        best = max(sacrebleu.sentence_bleu(hypothesis, [one], tokenize="none").score for one in references)
        assert bleu.max_reward(*sentences([hypothesis]), sentences(references)) == pytest.approx(best / 100)


def test_the_matrix_holds_sacrebleus_sentence_scores():
    lines = ["", "x", "x y z", *texts(random.Random(0), 40, 1)]
    expected = [[sacrebleu.sentence_bleu(one, [other], tokenize="none").score for other in lines] for one in lines]
    np.testing.assert_allclose(bleu.sentence_bleu_matrix(sentences(lines)), expected, atol=1e-6)
