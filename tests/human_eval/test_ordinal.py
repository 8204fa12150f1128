from pathlib import Path

import numpy as np
import pytest
from human_eval.helpers import write_table
from pytest import approx

ORDINAL = "score ratings.csv --protocol xsts --calibration ordinal"


def write_ratings(rows):
    write_table(Path("ratings.csv"), "system item rater score consensus", rows)


@pytest.mark.parametrize("slips", [0, 0.1])
@pytest.mark.parametrize("consensus", [(1, 2, 3, 4, 5), (2, 4), (3,)])
@pytest.mark.parametrize("truths", [(5,), (1, 1, 1, 2), (2, 5, 5), (3, 4)])
def test_raters_without_bias_keep_their_scores(human, truths, consensus, slips):
    rng = np.random.default_rng(1)
    items = [("a", truth, "") for truth in truths * 60] + [("", truth, truth) for truth in consensus * 30]
    errors = rng.choice([-1, 0, 1], (len(items), 3), p=[slips / 2, 1 - slips, slips / 2])
    write_ratings(
        (system, item, (item + turn) % 7, np.clip(truth + errors[item, turn], 1, 5), known)
        for item, (system, truth, known) in enumerate(items)
        for turn in range(3)
    )
    (result,) = human.json(f"{ORDINAL} --resamples 100")["results"]
    assert result["calibrated"] == approx(np.mean(truths), abs=slips + 1e-6)
    assert result["ci_low"] - 1e-6 <= np.mean(truths) <= result["ci_high"] + 1e-6


def test_offsets_undo_an_unlucky_share_of_raters(human):
    """Two systems are alike, but one got the lenient raters. The pool as a whole has no bias, so shift sees none."""
    rng, offsets, rows = np.random.default_rng(1), [-0.7] * 3 + [0.7] * 3, []
    for system, raters in (("unlucky", range(3)), ("lucky", range(3, 6)), ("", range(6))):
        for item, truth in enumerate(np.arange(200) % 5 + 1):
            for rater in raters:
                score = np.clip(round(truth + offsets[rater] + rng.normal(0, 0.5)), 1, 5)
                rows.append((system, item, rater, score, "" if system else truth))
    write_ratings(rows)
    report = human.json(ORDINAL)
    assert [row["calibrated"] for row in report["results"]] == approx([3, 3], abs=0.1)
    assert report["results"][0]["shift"] - report["results"][1]["shift"] > 0.9
    measured = [row["calibration_bias"] for row in report["raters"]]
    assert [row["offset"] for row in report["raters"]] == approx(measured, abs=0.02)
    assert "calibration:ordinal" in report["signature"]


def test_raters_who_differ_in_taste_widen_the_interval(human):
    widths = []
    for taste in (0, 0.6):
        rng, rows = np.random.default_rng(2), []
        for system, sign in (("a", 1), ("b", -1), ("", 0)):
            for item, truth in enumerate(np.arange(300) % 3 + 2):
                for rater in range(4):
                    score = round(truth + sign * taste * (-1) ** rater + rng.normal(0, 0.5))
                    rows.append((system, item, rater, np.clip(score, 1, 5), "" if system else truth))
        write_ratings(rows)
        result = human.json(ORDINAL)["results"][0]
        widths.append(result["ci_high"] - result["ci_low"])
    assert widths[1] > 3 * widths[0]


@pytest.mark.parametrize("seed", range(8))
def test_any_small_or_lopsided_table_gets_scores_on_the_scale(human, seed):
    rng = np.random.default_rng(seed)
    scores, items, raters = rng.choice(5, rng.integers(1, 4)) + 1, rng.choice([2, 5, 60]), rng.integers(1, 5)
    rows = [("a", item, rater, rng.choice(scores), "") for item in range(items) for rater in range(raters)]
    for item, consensus in enumerate(rng.uniform(1, 5, rng.choice([1, 3, 30])).round(1)):
        rows += [("", item, rater, rng.choice(scores), consensus) for rater in range(seed % 2, raters + seed % 2)]
    write_ratings(rows)
    (result,) = human.json(ORDINAL)["results"]
    assert 1 <= result["ci_low"] <= result["calibrated"] <= result["ci_high"] <= 5


def test_without_calibration_items_scores_stay_raw(human):
    write_ratings([("a", 1, "r", 4, ""), ("a", 2, "r", 5, "")])
    report = human.json(ORDINAL)
    assert (report["method"], report["results"][0]["calibrated"]) == ("none", None)


@pytest.mark.slow
@pytest.mark.parametrize("scenario", ["uneven", "steady"])
def test_intervals_hold_near_the_ends_too(benchmark, tmp_path, scenario):
    figures = benchmark.measure_scenario(tmp_path, 60, scenario, ["shift", "ordinal"])
    for method in ("shift", "ordinal"):
        assert np.mean([each[method]["coverage"] for each in figures.values()]) >= 0.9
        assert np.mean([figures[end][method]["coverage"] for end in ("1.3", "4.7")]) >= 0.9
    for end in (figures["1.3"], figures["4.7"]):
        assert end["ordinal"]["error"] < end["shift"]["error"]
