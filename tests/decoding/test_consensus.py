import math
import random
from collections import Counter
from statistics import fmean

import pytest
import sacrebleu
import torch
from tiny import Sign, TableDecoder, sign_corpus, table_lprobs

from fairseq_divslt.decoding.generator import ConsensusGenerator, ConsensusSettings, choose
from fairseq_divslt.decoding.sampling import sample
from fairseq_divslt.decoding.search import BeamSettings, Hypothesis
from fairseq_divslt.text.vocabulary import EOS


@pytest.mark.parametrize("diversity", [0.0, 0.15, 1.0])
@pytest.mark.parametrize("seed", range(5))
def test_the_picks_are_those_of_the_definition_under_sacrebleu(seed, diversity):
    draw = random.Random(seed)
    drawn = draw.choices([" ".join(draw.choices("abcd", k=draw.randint(3, 9))) for _ in range(10)], k=20)

    def mean_bleu(text, others):
        return fmean(sacrebleu.sentence_bleu(text, [other]).score for other in others) if others else 0

    counts, expected = Counter(drawn), []
    for _ in range(4):
        rest = [text for text in counts if text not in expected]
        expected.append(max(rest, key=lambda text: mean_bleu(text, drawn) - diversity * mean_bleu(text, expected)))
    picks = choose([text.split() for text in counts], list(counts.values()), 4, diversity)
    assert [list(counts)[pick] for pick in picks] == expected


def test_seeded_samples_follow_the_model_without_its_rare_tokens():
    kept = [p if p >= 0.05 else 0 for p in map(math.exp, table_lprobs(4, [], 12))]
    assert 2 < sum(map(bool, kept)) < 10
    first = sample(TableDecoder([4], 12), 200, 1, least_probability=0.05, seed=1).flatten()
    assert first.bincount(minlength=12).tolist() == pytest.approx([200 * p / sum(kept) for p in kept], abs=2)


def consensus(sign, samples=300, **options):
    settings = {"consensus": ConsensusSettings(0.2, samples), "to_tokens": str.split}
    return ConsensusGenerator(BeamSettings(3), sign.task.spec.vocabulary.decode, top=3, **settings, **options)


@pytest.mark.fairseq
def test_a_clip_gets_the_same_picks_alone_and_in_a_batch_with_the_models_own_scores(tmp_path):
    sign = Sign(sign_corpus(tmp_path))
    generator = consensus(sign, temperature=3.0, max_length_b=6)
    for index, together in enumerate(generator.generate([sign.model], sign.batch())):
        source = sign.batch([index])["net_input"]
        (alone,) = generator.generate([sign.model], {"net_input": source})
        assert [h["tokens"].tolist() for h in alone] == [h["tokens"].tolist() for h in together]
        for tokens, score in ((h["tokens"], h["score"]) for h in together):
            logits = sign.model(source["src_tokens"], source["src_lengths"], tokens.roll(1)[None])[0][0]
            assert score == pytest.approx(-torch.nn.functional.cross_entropy(logits / 3, tokens).item(), abs=1e-4)


@pytest.mark.fairseq
def test_too_few_different_samples_are_made_up_by_beam_search(tmp_path):
    sign = Sign(sign_corpus(tmp_path))
    generator = consensus(sign, samples=1, max_length_b=6)
    for hypotheses in generator.generate([sign.model], sign.batch()):
        assert len({generator.to_text(h["tokens"].tolist()) for h in hypotheses}) == 3


def test_a_beam_hypothesis_can_win_without_being_drawn_and_casts_no_vote():
    def text(tokens):
        return " ".join(map(str, tokens[:-1]))

    settings = {"consensus": ConsensusSettings(0), "to_tokens": str.split}
    generator = ConsensusGenerator(BeamSettings(), text, **settings)
    middle = [*range(10, 22), EOS]
    drawn = [[*middle[:place], 50 + place, *middle[place + 1 :]] for place in range(12)]  # each differs in a word
    far = [Hypothesis([*range(30, 42), last, EOS], [], 0) for last in range(60, 90)]
    assert generator._pick(drawn, [*far, Hypothesis(middle, [], 0)], 20) == [middle]
