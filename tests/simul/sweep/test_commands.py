"""The commands on sentences, with a back end that copies its source."""

import json
import os
import re

import pytest
from simul_runs import instances
from support import backups

from fairseq_divslt.storage.tables import read_table

LINES = ["One two three four five six seven eight.", "Nine ten eleven twelve.", "Red green blue black white grey."]
FILES = "--source text --references text"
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


def test_the_table_has_the_lags_and_the_printed_one_names_the_unit(simul):
    printed = simul.printed(f"{SWEEP} --max-dal 2")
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


def test_a_degenerate_setting_is_warned_of_and_is_not_chosen_by_yaal(simul, caplog):
    simul.write("text", "a b c d e f g h i j")
    line = {"prediction": "a b c d e f g h i j", "delays": [1] + [10] * 9, "source_length": 10}
    simul.write("run/instances.log", json.dumps(line))
    assert simul(f"score run {FILES}")["results"][0]["degenerate"] is True
    assert "judge them by DAL: run" in caplog.text
    assert [bool(simul(f"score run {FILES} --max-{lag} 10")["best"]) for lag in ("yaal", "dal")] == [False, True]


def table_rows(simul):
    table = read_table(simul.folder / "out/results.tsv", ["policy", "setting", "dal"]).columns
    return list(zip(table["policy"], table["setting"], map(float, table["dal"]), strict=True))


def test_the_table_keeps_the_points_of_earlier_commands(simul):
    simul(f"sweep {FILES} --out out --mt-checkpoint copier --policy 'Fixed size' '--chunk-size 2,10'")
    later = f"sweep {FILES} --out out --mt-checkpoint copier --policy Other '--chunk-size 1'"
    report = simul(f"{later} --compare other/chunk-size-1 fixed-size/chunk-size-2")
    expected = [("Full sentence", "", 6), ("Other", "chunk-size 1", 1)]
    assert table_rows(simul) == [*expected, ("Fixed size", "chunk-size 2", 2), ("Fixed size", "chunk-size 10", 6)]
    assert (len(report["results"]), report["comparisons"][0]["dal"]["difference"]) == (2, 1)

    first, second = (simul.folder / f"out/fixed-size/chunk-size-{size}/point.json" for size in (2, 10))
    nameless = {key: value for key, value in json.loads(first.read_text()).items() if key not in ("curve", "setting")}
    first.write_text(json.dumps(nameless))
    second.write_text(json.dumps(nameless | {"--source": "of another test set"}))
    simul(later)
    assert table_rows(simul) == [*expected, ("fixed-size", "chunk-size 2", 2)]


def test_a_lower_cased_model_and_all_beside_it_are_scored_without_regard_to_case(simul):
    assert "case" not in simul(f"{SWEEP} --out cased")["signature"]
    report = simul(f"{SWEEP} --policy Lower '--mt-checkpoint lower --chunk-size 2'")
    assert {(result["bleu"], result["chrf"]) for result in report["results"]} == {(100, 100)}
    assert "|case:lc|" in report["signature"]
    assert instances(simul.folder / "out/lower/chunk-size-2")[1]["reference"] == "nine ten eleven twelve.\n"
    scored = simul(f"score out/lower/chunk-size-2 {FILES}")
    assert (scored["results"][0]["bleu"], scored["signature"]) == (100, report["signature"])
    assert "Case is ignored" in simul.printed(SWEEP)  # for the sake of the earlier point


def test_references_in_lower_case_do_not_count_a_capital_as_an_error(simul):
    simul.write("lower", *map(str.lower, LINES))
    assert simul(f"{SWEEP} --references lower")["results"][0]["bleu"] == 100


def test_a_log_without_capitals_or_punctuation_is_scored_on_such_references(simul):
    simul.write("text", "Well - it rains, in the North.")
    line = {"prediction": "well it rains in the north", "delays": [2, 3, 4, 5, 6, 7], "source_length": 7}
    simul.write("log", json.dumps(line))
    report = simul(f"score log {FILES}")
    assert "|case:lc+nopunct|" in report["signature"]
    assert [report["results"][0][key] for key in ("bleu", "al")] == pytest.approx([100, 4.5 - 2.5 * 7 / 6], abs=1e-4)


def test_references_of_single_words_get_the_bleu_that_they_have_room_for(simul):
    simul.write("text", "house", "tree", "river", "road")
    simul.write("references", "house", "tree", "river", "street")
    report = simul(f"{SWEEP} --references references")
    assert report["results"][0]["bleu"] == 75 and "|order:1|" in report["signature"]
    assert "BLEU-1" in simul.printed(f"{SWEEP} --references references")


@pytest.mark.parametrize(
    ("line", "flags", "message"),
    [
        ("Nine ten elev@@ en twelve.", "--references marked", "marked, line 2: the text has subword marks"),
        ("▁Nine ▁ten ▁elev en ▁twelve .", "--references marked", "marked, line 2: the text has subword marks"),
        ("Nine ten elev@@ en twelve.", "--source marked --mt-checkpoint pieces", "marked, line 2: .* subword marks"),
        ("Nine isn &apos;t ten .", "--source marked --mt-checkpoint pieces", "marked, line 2: .* Moses' escapes"),
        ("Nine isn &apos;t ten .", "--references marked", "--references, line 2: .* Moses' escapes"),
        ("Nine ten elev@@ en twelve.", "--source marked", "full-sentence, line 2: .* subword marks"),  # in the output
    ],
)
def test_text_that_was_prepared_for_training_is_refused(simul, line, flags, message):
    simul.write("marked", LINES[0], line, LINES[2])
    assert re.search(message, simul.error(f"{SWEEP} {flags}"))


def test_a_model_of_escaped_text_is_scored_on_such_text(simul):
    simul.write("text", "Nine isn &apos;t ten .")
    assert simul(SWEEP)["results"][0]["bleu"] == 100


def test_other_sentences_through_pipes_are_not_taken_for_the_first(simul):
    ends = []

    def piped(lines):
        reading, writing = os.pipe()
        os.write(writing, "".join(f"{line}\n" for line in lines).encode())
        os.close(writing)
        ends.append(reading)
        return f"/dev/fd/{reading}"

    assert simul(f"{SWEEP} --source {piped(LINES)} --target {piped(LINES)}")["results"][0]["bleu"] == 100
    assert "made with another --references" in simul.error(
        f"{SWEEP} --source {piped(LINES)} --target {piped(LINES[::-1])}"
    )
    assert simul(SWEEP)["results"][0]["bleu"] == 100  # the same text in a file
    for end in ends:
        os.close(end)


def test_a_users_table_is_kept(simul):
    simul.write("out/results.tsv", "my own numbers")
    simul(SWEEP)
    assert backups(simul.folder / "out") == ["my own numbers\n"]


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
