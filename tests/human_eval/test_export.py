"""An export, in any format, scores as its campaign does."""

import csv
import json
from pathlib import Path

import pytest
from human_eval.helpers import write_lines
from support import backups


def test_every_export_of_an_unfinished_campaign_gives_its_report(human):
    site = human.text_site(30)
    for number, rater in enumerate(site.raters[:4]):
        for _ in range(4):
            rater.rate(1 + number)
    human("raters study.db --retire rater-4 --discard")
    report = human.json("score study.db")
    assert {row["rater"] for row in report["rater_checks"]} == {"rater-1", "rater-2", "rater-3"}
    assert len(report["unfinished"]) == 30 > report["results"][0]["items"]
    assert "Ratings that the organiser discarded, which count nowhere: 4." in report["notes"]
    for name in ("out.jsonl", "out.csv", "out.tsv", "out.xlsx"):
        human(f"export study.db --out {name}")
        assert human.json(f"score {name}") == report

    lines = Path("out.jsonl").read_text().splitlines()
    assert len(lines) == 16
    for changed, listed in (
        (lines[::-1], True),
        (lines[:-1], False),
        ([lines[0].replace("rows", "r"), *lines[1:]], False),
    ):
        write_lines(Path("changed.jsonl"), changed)
        assert (human.json("score changed.jsonl")["unfinished"] == report["unfinished"]) == listed

    with Path("out.csv").open(encoding="utf-8-sig") as new, Path("released.csv").open("w") as old:
        rows = [row for row in csv.DictReader(new) if row["rater"] != "rater-4"]
        columns = [name for name in rows[0] if name not in ("unfinished", "late", "discarded")]
        csv.writer(old).writerows([columns, *([row[name] for name in columns] for row in rows)])
    released = human.json("score released.csv")
    assert released["results"] == report["results"]
    assert any("nobody has rated are not among them" in note for note in released["notes"])


def test_a_list_that_is_too_long_for_a_cell_is_left_out_and_the_report_says_so(human, monkeypatch):
    monkeypatch.setattr("fairseq_divslt.human_eval.ratings._LONGEST_CELL", 100)
    human.text_site(5).raters[0].rate(3)
    human("export study.db --out out.csv")
    report = human.json("score out.csv")
    assert len(report["unfinished"]) == 1
    assert any("nobody has rated are not among them" in note for note in report["notes"])


def test_a_campaign_whose_ratings_are_all_discarded_says_so(human):
    human.text_site(1).raters[0].rate(3)
    human("raters study.db --retire rater-1 --discard")
    assert "Every rating has been discarded" in human.error("score study.db")
    assert human.json("status study.db")["checks"] == []


def test_json_lines_of_another_tool(human):
    rows = [json.dumps({"System": "a", "item": n, "worker": 7, "score": n + 2.0, "discarded": 1}) for n in (1, 2)]
    write_lines(Path("a.jsonl"), [rows[0], "", rows[1]])
    command = "score a.jsonl --protocol mos --column rater=worker"
    assert human.json(command)["results"][0]["raw"] == 3.5
    assert "no row has the key rater" in human.error("score a.jsonl --protocol mos")
    write_lines(Path("a.jsonl"), [rows[0], rows[1][:-4]])
    assert "a.jsonl, row 2: not a whole JSON object" in human.error(command)


def test_a_plot_keeps_a_file_that_was_there(human):
    write_lines(Path("ratings.csv"), ["system,item,rater,score", "a,1,r,3"])
    Path("mine.svg").write_text("precious")
    human("score ratings.csv --protocol mos --plot mine.svg")
    assert backups(".") == ["precious"]


@pytest.mark.parametrize(("name", "command"), [("a.csv", "export"), ("a.jsonl", "export"), ("a.csv", "words")])
def test_a_users_file_is_kept(human, name, command):
    rater = human.text_site(2).raters[0]
    Path(name).write_text("my notes")
    for _ in range(2):
        rater.rate(3)
        human(f"{command} study.db --out {name}")
    assert "my notes" in backups(".")
