from pathlib import Path

import pytest
from human_eval.helpers import exported


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "jsonl"])
def test_the_export_of_an_unfinished_campaign_gives_its_report(human, suffix):
    for rater in human.text_site(70).raters[:2]:
        for score in (2, 3, 4):
            rater.rate(score)
    human(f"export study.db --out ratings.{suffix}")
    report = human.json("score study.db")
    assert len(report["unfinished"]) == 70
    assert human.json(f"score ratings.{suffix}") == report
    assert len(exported(human)) == 6


@pytest.mark.parametrize(("name", "command"), [("a.csv", "export"), ("a.jsonl", "export"), ("a.csv", "words")])
def test_a_users_file_is_kept_and_an_earlier_export_is_not(human, name, command):
    rater = human.text_site(2).raters[0]
    Path(name).write_text("my notes")
    for _ in range(2):
        rater.rate(3)
        human(f"{command} study.db --out {name}")
    assert [path.read_text() for path in Path().glob("*backup*")] == ["my notes"]
