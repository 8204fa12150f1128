"""The commands on sentences, with a back end that copies its source."""

import json
import os

import pytest
from simul_runs import instances

from fairseq_divslt.storage.tables import read_table

LINES = ["One two three four five six seven eight.", "Nine ten eleven twelve.", "Red green blue black white grey."]
FILES = "--source text --target text"
SWEEP = f"sweep {FILES} --out out --mt-checkpoint copier --policy Fixed '--chunk-size 1-3'"


@pytest.fixture(autouse=True)
def text(simul):
    simul.write("text", *LINES)


@pytest.mark.parametrize(
    ("flags", "setting"),
    [
        ("--max-dal 1.5", "chunk-size 1"),
        ("--max-first-word 0.5", None),
        ("--max-yaal 1.2 --max-al 9", "chunk-size 1"),
        ("--max-laal 9 --max-dal 0.9", None),
    ],
)
def test_each_latency_can_bound_the_best_setting(simul, flags, setting):
    best = simul(f"{SWEEP} {flags}")["best"]
    assert (best and best["setting"]) == setting


def test_the_table_keeps_its_first_columns_and_the_printed_one_names_the_unit(simul):
    printed = simul.printed(f"{SWEEP} --max-dal 2")
    scores = [
        key + end for key in ("bleu", "chrf", "al", "laal", "length_ratio") for end in ("", "_ci_low", "_ci_high")
    ]
    header = (simul.folder / "out/results.tsv").read_text("utf-8-sig").splitlines()[0].split("\t")
    assert header[:18] == ["policy", "setting", *scores, "folder"]
    table = read_table(simul.folder / "out/results.tsv", ["yaal", "dal"]).columns
    assert (table["yaal"][0], list(map(float, table["dal"]))) == ("", [6, 1, 2, 3])
    assert "Lag is in source words." in printed and "Best with DAL up to 2: Fixed --chunk-size 1" in printed


def test_two_points_are_compared_as_their_folders_are(simul):
    (swept,) = simul(f"{SWEEP} --compare 'Full sentence' fixed/chunk-size-2")["comparisons"]
    (scored,) = simul(f"score out/full-sentence out/fixed/chunk-size-2/instances.log {FILES}")["comparisons"]
    assert (swept["baseline"], swept["system"]) == ("Full sentence", "Fixed --chunk-size 2")
    assert (swept["dal"]["difference"], swept["bleu"]["p_value"], swept["yaal"]) == (2 - 6, 1, None)
    assert list(swept.values())[2:] == list(scored.values())[2:]
    assert "-4.00 [" in simul.printed(f"{SWEEP} --compare out/full-sentence out/fixed/chunk-size-2")


def test_an_unknown_point_is_refused_before_any_work(simul):
    assert "fixed/chunk-size-3" in simul.error(f"{SWEEP} --compare full-sentence fixed/chunk-size-9")
    assert not (simul.folder / "out").exists()


@pytest.mark.parametrize(
    ("flags", "warned"),
    [("--mt-checkpoint stopper", True), ("--mt-checkpoint stopper --mt-hold-stop", False), ("", False)],
)
def test_a_model_that_ends_its_prefixes_with_a_stop_is_warned_of(simul, caplog, flags, warned):
    simul(f"{SWEEP} {flags}")
    assert ("under: Fixed. That" in caplog.text) == warned


def test_a_degenerate_setting_is_warned_of(simul, caplog):
    simul.write("text", "a b c d e f g h i j")
    line = {"prediction": "a b c d e f g h i j", "delays": [1] + [10] * 9, "source_length": 10}
    simul.write("run/instances.log", json.dumps(line))
    assert simul(f"score run {FILES}")["results"][0]["degenerate"] is True
    assert "judge them by DAL: run" in caplog.text


def test_other_sentences_through_pipes_are_not_taken_for_the_first(simul):
    ends = []

    def piped(lines):
        reading, writing = os.pipe()
        os.write(writing, "".join(f"{line}\n" for line in lines).encode())
        os.close(writing)
        ends.append(reading)
        return f"/dev/fd/{reading}"

    assert simul(f"{SWEEP} --source {piped(LINES)} --target {piped(LINES)}")["results"][0]["bleu"] == 100
    assert "made with another --target" in simul.error(f"{SWEEP} --source {piped(LINES)} --target {piped(LINES[::-1])}")
    assert simul(SWEEP)["results"][0]["bleu"] == 100  # the same text in a file
    for end in ends:
        os.close(end)


def test_a_users_table_is_kept(simul):
    simul.write("out/results.tsv", "my own numbers")
    simul(SWEEP)
    assert (simul.folder / "out/results.tsv.backup").read_text() == "my own numbers\n"


def test_references_without_spaces_are_refused_under_a_tokeniser_that_needs_them(simul):
    simul.write("thai", *["ฉันชอบอ่านหนังสือเล่มนี้มากที่สุดเลยครับ"] * 3)
    assert "no spaces between its words" in simul.error(f"{SWEEP} --target thai")


def test_lag_on_japanese_is_counted_in_characters(simul):
    simul.write("japanese", "猫が好きです。", "今日は雨です。", "本を読みたい。")
    report = simul(f"{SWEEP} --source japanese")
    assert (report["latency_in"], report["results"][0]["al"]) == ("source characters", 7)
    assert "outside --policy" in simul.error(f"{SWEEP} --out new --policy other '--chunk-size 1 --read-unit word'")


def test_sentences_that_were_trained_on_can_be_left_out(simul):
    simul(SWEEP)
    simul.write("train", "Another line", f"  {LINES[0]} ")
    simul.write("references", "all of it is wrong", *LINES[1:])
    command = "score out/full-sentence --source text --target references"
    assert simul(command)["results"][0]["bleu"] < 60
    (result,) = simul(f"{command} --leave-out train")["results"]
    assert (result["bleu"], result["al"]) == (100, (4 + 6) / 2)
    assert "nothing is left" in simul.error(f"{command} --leave-out text")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda log: log[:2], "has 2 lines, and the test set has 3"),
        (lambda log: log[::-1], "line 1 is for source 2"),
        (lambda log: [*log[:2], log[2] | {"source_length": 9}], "line 3: its source has the length 9"),
        (lambda log: [*log[:2], log[2] | {"prediction": "one"}], "--eval-latency-unit"),
        (lambda log: [*log[:2], "text"], "line 3: not a line of SimulEval's"),
    ],
)
def test_a_log_of_something_else_is_refused(simul, change, message):
    simul(f"sweep {FILES} --out out --mt-checkpoint copier --segmenter none")
    simul.write("log", *map(json.dumps, change(instances(simul.folder / "out/full-sentence"))))
    assert message in simul.error(f"score log {FILES}")
