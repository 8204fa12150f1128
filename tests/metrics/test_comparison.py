import random

import numpy as np
import pytest
from sacrebleu.metrics import BLEU

from fairseq_divslt.metrics.comparison import SEED, compare
from fairseq_divslt.metrics.diverse import gather


def corrupt(rng, references, share):
    return [
        [" ".join("x" if rng.random() < share else word for word in texts[0].split()) for _ in range(2)]
        for texts in references
    ]


@pytest.fixture
def references():
    rng = random.Random(0)
    return [[" ".join(rng.choices("abcdefgh", k=rng.randint(5, 12))) for _ in range(2)] for _ in range(30)]


def compared(references, *systems, **options):
    return compare(dict(enumerate(gather(systems, references, "en"))), **options)


def test_the_interval_is_sacrebleus(references, monkeypatch):
    monkeypatch.setenv("SACREBLEU_SEED", str(SEED))
    system = corrupt(random.Random(1), references, 0.3)
    streams = list(zip(*references, strict=True))
    theirs = BLEU(tokenize="none").corpus_score([texts[0] for texts in system], streams, n_bootstrap=1000)
    (ours,) = compared(references, system)
    interval = ours.intervals["bleu_mr"]
    assert (interval.value, (interval.high - interval.low) / 2) == pytest.approx((theirs.score, theirs._ci), abs=1e-4)
    assert ours.signature.endswith("|bs:1000|seed:12345")


def test_differences_against_rescoring_each_resample(references):
    references, rng = references[:8], random.Random(2)
    systems = corrupt(rng, references, 0.4), corrupt(rng, references, 0.2)
    resamples = [
        [
            compared([references[i] for i in drawn], [system[i] for i in drawn], resamples=0)[0].scores
            for system in systems
        ]
        for drawn in np.random.default_rng(7).choice(8, (100, 8))
    ]
    baseline, other = compared(references, *systems, resamples=100, seed=7)
    assert not baseline.differences
    assert len(other.differences) == 16
    for key, interval in other.differences.items():
        differences = sorted(second[key] - first[key] for first, second in resamples)
        assert (interval.low, interval.high) == pytest.approx((differences[2], differences[-3]))
        assert interval.value == pytest.approx(other.scores[key] - baseline.scores[key])


def test_pairing_finds_a_small_steady_gain_and_none_in_a_copy(references):
    system = corrupt(random.Random(3), references, 0.4)
    better = [[text.replace("x", "", clip % 3 == 0) for text in texts] for clip, texts in enumerate(system)]
    first, gain, copy = compared(references, system, better, system, resamples=200)
    assert gain.intervals["rouge_bm"].low < first.scores["rouge_bm"] < gain.scores["rouge_bm"]
    assert gain.differences["rouge_bm"].excludes_zero()
    assert {(interval.low, interval.high) for interval in copy.differences.values()} == {(0, 0)}
    assert not copy.differences["pwb"].excludes_zero()
