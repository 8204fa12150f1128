from dataclasses import astuple
from pathlib import Path

import numpy as np
from human_eval.helpers import write_table
from pytest import approx

from fairseq_divslt.human_eval.agreement import check_raters_of
from fairseq_divslt.human_eval.ratings import read_ratings


def checks(rows):
    path = write_table(Path("ratings.csv"), "system item rater score consensus seconds", rows)
    return check_raters_of(read_ratings(path, "xsts").frame)


def test_figures_worked_by_hand(human):
    scores = {"p": (1, 5, 4, 2), "q": (3, 3, 3, 3), "r": (2, 4, 4, 1)}  # the last two items have the consensus 3
    rows = [
        ("a" * (item < 2), item, rater, score, "" if item < 2 else 3, ("10", "2,5", "30", "soon")[item])
        for rater, given in scores.items()
        for item, score in enumerate(given)
    ]
    p, q, r = (np.array(given) for given in scores.values())
    assert [astuple(check)[1:] for check in checks(rows)] == [
        ("q", 4, 0, (1.5 + 1.5 + 1 + 1.5) / 4, None, 10, ""),
        ("p", 4, 1, (1.5 + 1.5 + 0.5 + 0) / 4, approx(np.corrcoef(p, q + r)[0, 1]), 10, ""),
        ("r", 4, 1.5, (0 + 0 + 0.5 + 1.5) / 4, approx(np.corrcoef(r, p + q)[0, 1]), 10, ""),
    ]


def test_each_kind_of_carelessness_is_named(human):
    rng, rows = np.random.default_rng(1), []
    for item, truth in enumerate(np.arange(120) % 5 + 1):
        scores = {f"careful{n}": np.clip(round(truth + rng.normal(0, 0.6)), 1, 5) for n in range(5)}
        scores |= {"hasty": scores["careful0"], "random": rng.integers(1, 6), "constant": 3}
        scores |= {"newcomer": 6 - truth} if item < 2 else {}
        for rater, score in scores.items():
            system, consensus = ("a", "") if item % 2 else ("", truth)
            rows.append((system, item, rater, score, consensus, 2 if rater == "hasty" else 9))
    found = checks(rows)
    assert (found[0].rater, found[-1].rater) == ("random", "newcomer")
    assert {check.rater: check.flag for check in found if check.flag} == {
        "random": "misses calibration, disagrees, unrelated",
        "constant": "misses calibration, disagrees, unrelated",
        "hasty": "fast",
    }


def test_a_running_campaign_is_checked(human):
    site = human.text_site(1)

    def disagreements():
        return [(check["rater"], check["disagreement"]) for check in human.json("status study.db")["checks"]]

    assert disagreements() == []
    site.raters[0].rate(4)
    assert disagreements() == [("rater-1", None)]
    site.raters[1].rate(4)
    site.raters[2].rate(1)
    assert disagreements() == [
        ("rater-3", 3),
        ("rater-1", 1.5),
        ("rater-2", 1.5),
    ]


def test_a_random_clicker_among_twelve_is_ranked_worst(benchmark, tmp_path):
    figures = benchmark.measure_clicker(tmp_path, pools=40)
    assert figures["ranked_worst"] >= 0.95
    assert figures["others_flagged"] < 0.05
