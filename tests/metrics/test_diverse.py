import math
import random
from itertools import permutations
from statistics import fmean
from types import SimpleNamespace

import numpy as np
import pytest
import sacrebleu

from fairseq_divslt.metrics import diverse
from fairseq_divslt.metrics.comparison import compare
from fairseq_divslt.metrics.diverse import SemanticMetric, gather


def scores_of(counts):
    (system,) = compare({"": counts}, 0)
    return SimpleNamespace(
        **system.scores, ranks=[SimpleNamespace(**r) for r in system.ranks], signature=system.signature
    )


def score(hypotheses, *arguments, **options):
    return scores_of(gather([hypotheses], *arguments, **options)[0])


def pairwise_bleu(clips):
    return diverse.pairwise_bleu([text.split() for text in texts] for texts in clips)


def random_texts(rng, counts):
    return [[" ".join(rng.choices("abcd", k=rng.randint(1, 9))) for _ in range(count)] for count in counts]


def corpus_bleu(hypotheses, references):
    width = max(map(len, references))
    streams = zip(*(texts + [None] * (width - len(texts)) for texts in references), strict=True)
    return sacrebleu.corpus_bleu(hypotheses, [list(stream) for stream in streams], tokenize="none").score


@pytest.mark.parametrize("seed", range(5))
def test_bleu_metrics_against_sacrebleu(seed):
    rng = random.Random(seed)
    hypotheses, references = random_texts(rng, [3] * 25), random_texts(rng, rng.choices([1, 2, 4], k=25))
    hypotheses[3][0] = ""
    ranks = [list(rank) for rank in zip(*hypotheses, strict=True)]

    def best(text, answers):
        return [max(answers, key=lambda answer: sacrebleu.sentence_bleu(text, [answer], tokenize="none").score)]

    multi = [corpus_bleu(rank, references) for rank in ranks]
    matched = [corpus_bleu(rank, list(map(best, rank, references))) for rank in ranks]
    pwb = fmean(corpus_bleu(first, [[text] for text in second]) for first, second in permutations(ranks, 2))

    scores = score(hypotheses, references, "en")
    assert [rank.bleu_mr for rank in scores.ranks] == pytest.approx(multi)
    assert [rank.bleu_bm for rank in scores.ranks] == pytest.approx(matched)
    assert (scores.bleu_mr, scores.bleu_bm) == pytest.approx((multi[0], matched[0]))
    assert (scores.mrfb, scores.rfb_bm, scores.pwb) == pytest.approx((fmean(multi), fmean(matched), pwb))
    assert pairwise_bleu(hypotheses) == pytest.approx(pwb)


def test_a_case_worked_by_hand():
    scores = score([["a b c d e", "v w x y z"]], [["a b c d x", "x b c d e"]], "en")
    assert scores.bleu_mr == pytest.approx(100)  # every n-gram is in one reference or the other
    assert scores.bleu_bm == pytest.approx(100 * (4 / 5 * 3 / 4 * 2 / 3 * 1 / 2) ** 0.25)
    assert (scores.rouge_bm, scores.rouge_mr) == pytest.approx((80, 80))
    assert scores.ranks[1].rouge_bm == pytest.approx(20)
    assert scores.pwb == 0


def test_case_and_punctuation_count_only_when_asked():
    texts = [["morgen scheint die sonne wieder"]], [["Morgen scheint, die Sonne wieder!"]]
    normalised, raw = score(*texts, "de"), score(*texts, "de", False)
    assert (normalised.bleu_bm, raw.rouge_bm) == pytest.approx((100, 20))
    assert normalised.signature.startswith("top:1|nrefs:1|lang:de|norm:lower+nopunct|unit:word|")
    assert "|norm:none|" in raw.signature
    assert "pwb" not in vars(normalised)


def test_chinese_is_scored_by_characters_however_it_is_spaced():
    scores = score([["今 天 天气 很好"]], [["今天，天气很好啊。"]], "zh")
    assert scores.bleu_mr == pytest.approx(100 * math.exp(1 - 7 / 6))


def test_a_clip_counts_in_pwb_for_the_ranks_that_it_has():
    same, other = "a b c d", "w x y z"
    assert pairwise_bleu([[same, same, other], [same, same], [same]]) == pytest.approx(100 / 3)
    assert pairwise_bleu([[same]]) is None


def test_weights_are_repeats_of_clips():
    rng = random.Random(1)
    hypotheses, references = random_texts(rng, [2] * 12), random_texts(rng, [3] * 12)
    drawn = rng.choices(range(12), k=12)
    expected = score([hypotheses[clip] for clip in drawn], [references[clip] for clip in drawn], "en")
    metrics = gather([hypotheses], references, "en")[0].metrics(np.bincount(drawn, minlength=12))
    assert len(metrics) == 16
    assert metrics == pytest.approx({key: getattr(expected, key) for key in metrics})


def test_semantic_metrics_by_hand_with_each_pair_rated_once():
    table = {("r", "a"): 0.8, ("s", "a"): 0.4, ("r", "b"): 0.1, ("s", "b"): 0.3, ("t", "a"): 0.5, ("t", "c"): 0.9}
    calls = []

    def rate(pairs):
        calls.append(pairs)
        return [table[pair] for pair in pairs]

    systems = [[["a", "b"], ["A!", "c"]], [["b", "a"], ["c", "a"]]]
    first, second = gather(systems, [["R.", "s"], ["t"]], "en", semantic=[SemanticMetric("bleurt", "table", rate)])
    scores = scores_of(first)
    assert (scores.bleurt_bm, scores.bleurt_mr) == pytest.approx(((80 + 50) / 2, (60 + 50) / 2))
    assert (scores.rfbrt_bm, scores.mrfbrt) == pytest.approx(((65 + 60) / 2, (55 + 55) / 2))
    assert scores_of(second).bleurt_bm == pytest.approx(60)
    assert calls == [sorted(table)]
    assert "sim_bm" not in vars(scores)
    assert "|nrefs:1-2|" in scores.signature
    assert "|bleurt:table|" in scores.signature


def test_a_semantic_model_reads_chinese_without_spaces():
    metric = SemanticMetric("sim", "equal", lambda pairs: [pair == ("你好吗", "你好吗") for pair in pairs])
    assert score([["你 好 吗"]], [["你好，吗？"]], "zh", semantic=[metric]).sim_bm == 100
