"""The calibration of confidence, against made-up validation splits whose true curve is known."""

from pathlib import Path

import numpy as np
import pytest

from fairseq_divslt.tasks.confidence import calibrate, confidence, overlap
from fairseq_divslt.translation import SignTranslator


@pytest.mark.parametrize(
    ("model", "clip"), [("two-stream", "clip"), ("streaming", "one.npy"), ("nslt", "A B"), ("pretrained", "A B")]
)
def test_without_the_lead_a_signal_is_the_score_of_the_search(model, clip, monkeypatch):
    monkeypatch.chdir(Path(__file__).parents[1] / "released/2")
    monkeypatch.setattr("fairseq_divslt.tasks.confidence._LEAD", 0)
    monkeypatch.setattr("fairseq_divslt.backends.sign.is_looping", lambda _: False)
    translator = SignTranslator(f"{model}.pt")
    assert translator.translate([clip], top=1)[0][0].confidence is None
    translator._sign._calibration = {"signals": [0, 1], "values": [0, 1], "least": 0}
    for one in translator.translate([clip], top=2)[0]:
        assert one.confidence == pytest.approx(np.exp(one.score), abs=1e-4)
    monkeypatch.setattr("fairseq_divslt.backends.sign.is_looping", lambda _: True)
    assert translator.translate([clip], top=1)[0][0].unsure


def test_overlap_is_with_the_closest_reference():
    assert overlap(["a", "b", "b"], [["c"], ["b", "a", "c", "d", "e"], []]) == pytest.approx(2 * 2 / (3 + 5))


def test_confidence_is_the_share_that_is_right_however_the_signals_crowd():
    random = np.random.default_rng(0)
    ranks = random.random(4000)
    right = random.random(4000) < 1 / (1 + np.exp(1 - 6 * ranks))
    signals = 0.9 - (1 - ranks) ** 3 / 2
    curve = calibrate(list(zip(signals, right, strict=True)))
    found, unsure = np.array([confidence(curve, signal) for signal in signals]).T
    for fifth in range(5):
        within = ranks // 0.2 == fifth
        assert found[within].mean() == pytest.approx(right[within].mean(), abs=0.03)
    assert unsure[right].mean() == pytest.approx(0.25, abs=0.01)
    assert confidence(curve, 0.01)[0] < 0.01


@pytest.mark.parametrize("right", [0, 1])
def test_a_split_that_is_all_right_or_all_wrong_and_one_too_small(right):
    judged = [(0.5 + n / 100, right) for n in range(18)]
    assert confidence(calibrate([*judged, (np.nan, 0)]), 0.6) == (
        pytest.approx(0.05 + 0.9 * right, abs=0.01),
        not right,
    )
    assert calibrate(judged[:9]) is None
