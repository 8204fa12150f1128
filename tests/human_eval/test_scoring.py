import csv
import io
import itertools
import math
import random
import statistics
from pathlib import Path

import numpy as np
import openpyxl
import pytest
from human_eval.helpers import write_table
from pytest import approx

from fairseq_divslt.human_eval.agreement import krippendorff_alpha
from fairseq_divslt.human_eval.scoring import moderated
from fairseq_divslt.metrics.bootstrap import Resampler

XSTS = "score ratings.csv --protocol xsts"


def write_ratings(tests, calibration=()):
    """`tests` maps a system to each item's scores. `calibration` holds (consensus, scores)."""
    rows = [
        (system, item, f"r{rater}", score, "")
        for system, items in tests.items()
        for item, scores in enumerate(items)
        for rater, score in enumerate(scores)
    ]
    for item, (consensus, scores) in enumerate(calibration):
        rows += [("", f"c{item}", f"r{rater}", score, consensus) for rater, score in enumerate(scores)]
    return write_table(Path("ratings.csv"), "system item rater score consensus", rows)


def test_vcc2020(human, corpora):
    table = corpora / "vcc2020" / "mos_english.csv"
    report = human.json(f"score {table} --protocol mos --column rater=listener --where listener_state=Valid")
    results = {result["system"]: (result["raw"], result["items"]) for result in report["results"]}
    assert (len(results), sum(items for _, items in results.values())) == (62, 6090)
    assert results["team34_intra"] == (approx(4.900), 80)
    assert results["team34_cross"] == (approx(4.825), 120)
    assert results["ref"] == (approx(4.820), 50)
    assert any("more than once: 341" in note for note in report["notes"])


def test_medians_with_extra_raters_and_even_counts(human):
    # Medians: 4; 2 of five scores, where the first three gave 3; 3.5 of four; 2.5 of two.
    write_ratings({"a": [(4, 4, 5), (5, 3, 2, 2, 1), (3, 3, 4, 4), (2, 3)]})
    report = human.json(XSTS)
    (result,) = report["results"]
    assert (result["items"], result["raw"], result["at_least_3"], result["at_least_4"]) == (4, 3.0, 0.5, 0.25)
    assert result["calibrated"] is None
    assert "uncalibrated" in report["notes"][0]
    assert "uncalibrated" in human(XSTS)


def test_items_that_need_raters(human):
    write_ratings({"a": [(3, 3, 4), (2, 3, 4), (1, 3, 3, 3), (1, 2, 3, 4, 5), (4,)]})
    assert [(row["item"], row["needed"]) for row in human.json(XSTS)["unfinished"]] == [("1", 2), ("2", 1), ("4", 2)]
    assert [row["item"] for row in human.json("score ratings.csv --protocol mos")["unfinished"]] == ["4"]


@pytest.mark.parametrize(
    ("calibration", "bias", "shift", "moderated"),
    [
        # Medians 4 and 3 against 3 and 3: lenient. 4.5 - tanh(3.5) tanh(0.5) = 4.5 - 0.998178 * 0.462117
        ([(3, (4, 4, 5)), (3, (3, 3, 2))], 0.5, 4.0, 4.038725),
        # Medians 2 and 3 against 3.5 and 3.5: harsh. 4.5 + tanh(0.5) tanh(1) = 4.5 + 0.462117 * 0.761594
        ([(3.5, (2, 2, 3)), (3.5, (1, 3, 3, 4, 5))], -1.0, 5.5, 4.851946),
    ],
)
def test_both_calibrations(human, calibration, bias, shift, moderated):
    write_ratings({"a": [(4, 4, 5), (5, 5, 4)]}, calibration)
    for method, expected in (("shift", shift), ("moderated", moderated), ("none", None)):
        report = human.json(f"{XSTS} --calibration {method}")
        (result,) = report["results"]
        assert (result["items"], result["raw"], result["calibrated"]) == (2, 4.5, approx(expected, abs=1e-6))
        assert (report["calibration"][0]["bias"], report["method"]) == (bias, method)
    assert human.json(XSTS)["results"][0]["calibrated"] == shift


def test_moderated_stays_on_the_scale_and_keeps_the_order():
    raw = np.linspace(1, 5, 200)
    for bias in np.linspace(-4, 4, 33):
        scores = moderated(raw, bias)
        assert 1 <= scores.min() <= scores.max() <= 5
        assert (np.diff(scores) > 0).all()


def test_each_direction_has_its_own_bias(human):
    rows = [(direction, "a", 1, "r", 4, "") for direction in ("de-en", "fr-en", "ja-en")]
    rows += [("de-en", "", "c", "r", 4, 3), ("fr-en", "", "c", "r", 2, 3)]
    write_table(Path("ratings.csv"), "direction system item rater score consensus", rows)
    report = human.json(XSTS)
    assert [result["calibrated"] for result in report["results"]] == [3, 5, None]
    assert "in ja-en are uncalibrated" in report["notes"][0]
    assert any("within a point of the scale's end" in note for note in report["notes"])


def test_picking_a_system_keeps_its_calibration(human):
    rows = [(system, n, "r", 3 + n, "", "news") for system in "ab" for n in (0, 1)]
    rows += [("", "c1", "r", 4, 3, ""), ("", "c2", "s", 3, 3, "")]
    write_table(Path("ratings.csv"), "model item rater score consensus domain", rows)
    command = f"{XSTS} --column system=model"
    whole = human.json(command)["results"][0]
    for condition in ("system=a", "Model=a", "system!=b", "domain=news"):
        assert human.json(f"{command} --where {condition}")["results"][0] == whole
    for condition, calibrated in (("item=1", 3.5), ("item!=c2", 2.5), ("rater=r", 2.5)):
        assert human.json(f"{command} --where {condition}")["results"][0]["calibrated"] == calibrated
    assert "--where keeps no calibration rating" in human.json(f"{command} --where consensus=")["notes"][0]


def test_each_items_median_can_be_listed(human):
    write_ratings({"a": [(4, 4, 5), (1, 2, 3, 5)]}, [(3.5, (2, 3, 3))])
    rows = [list(row.values())[2:] for row in human.json(f"{XSTS} --table items")["items"]]
    assert rows == [[None, "c0", 3, 3, 1, 3.5], ["a", "0", 3, 4, 1, None], ["a", "1", 4, 2.5, 4, None]]
    assert human(f"{XSTS} --table items --csv").endswith(",,a,1,4,2.5,4,\n")


def test_a_plots_axis_names_its_question(human):
    write_table(Path("ratings.csv"), "system item rater score question", [("a", 1, "r", 3, "accuracy")])
    human("score ratings.csv --protocol diversity --plot scores.svg")
    assert "Accuracy with 95% interval" in Path("scores.svg").read_text()


def test_mos_is_never_calibrated(human):
    write_ratings({"a": [(4, 4, 5), (3, 3, 3)]}, [(1, (5, 5, 5))])
    report = human.json("score ratings.csv --protocol mos --calibration shift")
    assert [(r["raw"], r["calibrated"], r["shift"]) for r in report["results"]] == [(3.5, None, None)]
    write_table(Path("ratings.csv"), "system item rater score question", [("a", 1, "r", 3, "naturalness")])
    assert "must not be calibrated" in human.error(XSTS)


def test_diversity_takes_means_from_zero(human):
    write_ratings({"a": [(0, 0, 3), (5, 5, 2)]})
    assert human.json("score ratings.csv --protocol diversity")["results"][0]["raw"] == 2.5


def test_interval_matches_a_plain_bootstrap(human):
    draw = random.Random(1)
    scores, errors = [draw.randint(2, 5) for _ in range(60)], [draw.choice([-1, 0, 0, 1, 1]) for _ in range(30)]
    write_ratings({"a": [(score,) for score in scores]}, [(3, (3 + error,)) for error in errors])
    (result,) = human.json(f"{XSTS} --resamples 20000")["results"]
    draws = [sum(draw.choices(scores, k=60)) / 60 - sum(draw.choices(errors, k=30)) / 30 for _ in range(20000)]
    assert [result["ci_low"], result["ci_high"]] == approx(np.percentile(draws, [2.5, 97.5]), abs=0.02)


def test_the_interval_of_few_items_is_as_wide_as_students(human):
    scores = [2, 3, 3, 4, 3, 2, 4, 5]
    write_ratings({"a": [(score,) for score in scores]})
    (result,) = human.json(f"{XSTS} --resamples 20000")["results"]
    reach = 2.365 * statistics.stdev(scores) / math.sqrt(8)  # t for 7 degrees of freedom
    assert result["ci_high"] - result["ci_low"] == approx(2 * reach, rel=0.1)


def test_comparison_is_paired_on_shared_items(human):
    write_ratings({"a": [(2,), (3,), (4,), (5,), (5,)], "b": [(1,), (2,), (3,), (4,)]})
    (row,) = human.json(f"{XSTS} --resamples 50000")["comparisons"]
    assert [row[key] for key in ("system", "other", "items", "difference", "ci_low", "ci_high")] == [
        "a",
        "b",
        4,
        1,
        1,
        1,
    ]
    assert row["p_value"] == approx(2 / 16, abs=0.01)


def test_p_value_matches_all_sign_flips():
    differences = np.array([2, 1, 1, -1, 0, 0.5, 1, -2, 3, 1])
    sums = np.array(list(itertools.product([-1, 1], repeat=10))) @ differences
    exact = (abs(sums) >= differences.sum()).mean()
    assert Resampler(50000, 1).sign_flip_p(differences, ()) == approx(exact, abs=0.01)


def test_many_systems_are_compared_with_their_neighbours(human):
    write_ratings({f"s{n}": [(3,), (4,)] for n in range(101)})
    report = human.json(f"{XSTS} --resamples 100")
    assert len(report["comparisons"]) == 100
    assert "next in rank" in report["notes"][-1]


def test_alpha_of_krippendorffs_own_example():
    """Four observers and twelve units, from "Computing Krippendorff's Alpha-Reliability" (2011)."""
    units = ["111", "2232", "3333", "3333", "2222", "1234", "4444", "1121", "2222", "555", "11", "3"]
    counts = np.array([[unit.count(str(score)) for score in range(6)] for unit in units])
    assert krippendorff_alpha(counts) == approx((0.815, 0.849), abs=5e-4)


@pytest.mark.parametrize("seed", range(3))
def test_scores_and_alpha_match_brute_force_in_any_row_order(human, seed):
    draw = random.Random(seed)
    items = [[draw.randint(1, 5) for _ in range(draw.randint(2, 5))] for _ in range(25)]
    path = write_ratings({"a": items})
    report = human.json(XSTS)
    assert report["results"][0]["raw"] == approx(statistics.mean(map(statistics.median, items)))

    def spread(values):
        return sum((a - b) ** 2 for a, b in itertools.permutations(values, 2)) / (len(values) - 1)

    alpha = 1 - sum(map(spread, items)) / spread([score for scores in items for score in scores])
    assert report["agreement"][0]["alpha_interval"] == approx(alpha)
    header, *rows = path.read_text().splitlines()
    path.write_text("\n".join([header, *draw.sample(rows, len(rows))]))
    assert human.json(XSTS)["results"] == report["results"]


def test_rater_bias(human):
    write_ratings({"a": [(5, 3, 4)]}, [(3, (4, 3, 2))])
    raters = [(row["rater"], row["bias"], row["calibration_bias"]) for row in human.json(XSTS)["raters"]]
    assert raters == [("r0", 1.5, 1), ("r1", -0.75, 0), ("r2", -0.75, -1)]


@pytest.mark.slow
def test_calibration_nears_the_truth_and_intervals_cover_it(benchmark, tmp_path):
    figures = benchmark.measure_scenario(tmp_path, 80, "plain", ["none", "shift", "moderated"])
    systems = [figures[name] for name in ("2.3", "3.0", "3.7")]
    for method in ("shift", "moderated"):
        assert all(system[method]["error"] < system["none"]["error"] / 2 for system in systems)
        coverage = statistics.mean(system[method]["coverage"] for system in systems)
        assert math.isclose(coverage, 0.95, abs_tol=0.035)
    assert all(system["none"]["coverage"] < 0.6 for system in systems)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("a,2,r,6,", "row 3: the score '6' is not a whole number from 1 to 5"),
        ("a,2,r,0,", "row 3: the score '0'"),
        ("a,2,r,3.5,", "row 3: the score '3.5'"),
        ("a,2,r,nan,", "row 3: the score 'nan'"),
        ("a,2,r,,", "row 3: no score"),
        ("a,2,,3,", "row 3: no rater"),
        (",2,r,3,", "row 3: no system"),
        (",c,r,3,7", "row 3: the consensus '7'"),
        ("a,1,s,3,4", "row 3: item 1 has another consensus"),
    ],
)
def test_a_bad_row_is_named(human, row, message):
    Path("ratings.csv").write_text(f"system,item,rater,score,consensus\na,1,r,3,\n{row}\n")
    assert f"ratings.csv, {message}" in human.error(XSTS)


def test_a_table_as_a_spreadsheet_saves_it(human):
    rows = ["Study 1", "", "Model;Item;Rater;Score;Consensus", "NA;007;r;4,0;", "NA;7;r; 2 ;NA", ";c;r;4;3,5", ";;;;"]
    Path("ratings.csv").write_text("\r\n".join(rows), encoding="utf-8-sig")
    (result,) = human.json(f"{XSTS} --column system=model")["results"]
    assert (result["system"], result["items"], result["calibrated"]) == ("NA", 2, 2.5)
    book = openpyxl.Workbook()
    for row in (["system", "item", "rater", "score"], ["a", 1, "r", 4.0]):
        book.active.append(row)
    book.save("ratings.xlsx")
    assert human.json("score ratings.xlsx --protocol mos")["results"][0]["raw"] == 4


def test_rows_that_may_be_split_or_merged_by_mistake_are_named(human):
    write_ratings({"base": [(3,) * 6], "Base.": [(3,) * 5]})
    assert "ratings.csv, row 8: is the system 'Base.' the same as 'base'?" in human.error(XSTS)
    assert "Items with over 5 ratings: 1." in " ".join(human.json(f"{XSTS} --where system=base")["notes"])
    write_table(Path("ratings.csv"), "system item rater score", [("a", 1, "xY1", 3), ("a", 1, "Xy1", 3)])
    assert "is the rater 'Xy1' the same as 'xY1'?" in " ".join(human.json(XSTS)["notes"])


def test_bad_options(human, capsys):
    write_ratings({"a": [(3,)]})
    assert "Give --protocol" in human.error("score ratings.csv")
    assert "no row has 'b'" in human.error(f"{XSTS} --where system=b")
    assert "no header row" in human.error(f"{XSTS} --column rater=listener")
    with pytest.raises(SystemExit):
        human.error(f"{XSTS} --plot scores.doc")
    assert "must end in .png" in capsys.readouterr().err
    assert "cannot be read" in human.error("score absent.csv --protocol xsts")


def test_names_stay_text_in_every_format(human):
    write_ratings({"=1+1": [(4,), (5,)], r"\input{x}_$5%": [(2,), (3,)]})
    rows = list(csv.DictReader(io.StringIO(human(f"{XSTS} --csv"))))
    assert [(row["system"], row["raw"]) for row in rows] == [("\t=1+1", "4.5"), (r"\input{x}_$5%", "2.5")]
    assert "uncalibrated" in human.log
    latex = human(f"{XSTS} --latex --plot scores.svg")
    assert r"\textbackslash{}input\{x\}\_\$5\% & 2 & $2.50$ & $[1.00, 5.00]$" in latex
    assert "(uncalibrated)" in latex
    assert r"\input{x}_$5%" in Path("scores.svg").read_text()
    assert "$2.00$" in human(f"{XSTS} --latex --table comparisons")
