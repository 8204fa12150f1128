"""The released campaigns of formats 1 and 2, which three of their five raters have finished."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from human_eval.helpers import Site
from support import ROOT

from fairseq_divslt.human_eval.campaign import Campaign


@pytest.fixture(params="12")
def released(request):
    return ROOT / "tests/released" / request.param


@pytest.fixture
def old(human, released):
    return shutil.copyfile(released / "study.db", Path("old.db"))


def structure(path):
    with closing(sqlite3.connect(path)) as db:
        names = db.execute("SELECT type, name FROM sqlite_master ORDER BY 1, 2").fetchall()
        described = {name: db.execute(f"PRAGMA {kind}_info({name})").fetchall() for kind, name in names}
        return described, db.execute("PRAGMA user_version").fetchone()


def test_reading_changes_nothing_even_in_a_read_only_file(human, old, released, monkeypatch):
    connect = sqlite3.connect
    monkeypatch.setattr(sqlite3, "connect", lambda path, *a, **k: connect(f"file:{path}?mode=ro", *a, uri=True, **k))
    assert human.json("status old.db")["directions"][0]["finished"] == 3
    assert [row["raw"] for row in human.json("score old.db")["results"]] == [3, 3]
    assert len(human("raters old.db").splitlines()) == 5
    assert "readonly" in human.error("raters old.db --add zoe")
    assert old.read_bytes() == (released / "study.db").read_bytes()


def test_the_first_write_upgrades_it_and_keeps_its_ratings_and_links(human, old, released):
    links = human("raters old.db")
    human("raters old.db --add zoe")
    human.text_site(1)
    assert structure(old) == structure("study.db")
    assert human("raters old.db").startswith(links)
    human("export old.db --out ratings.jsonl")
    rows = [json.loads(line) for line in Path("ratings.jsonl").read_text().splitlines()]
    expected = json.loads((released / "expected.json").read_text())["ratings"]
    assert [{key: row[key] for key in expected[0]} for row in rows] == expected


def test_an_item_that_was_open_before_the_upgrade_can_be_rated(human, old):
    with closing(sqlite3.connect(old)) as db, db:
        ticket, item = db.execute("SELECT ticket, item FROM assignments WHERE rater = 1").fetchone()
        db.execute("UPDATE assignments SET scores = NULL, rated_at = NULL WHERE ticket = ?", [ticket])
        db.execute("UPDATE items SET rated = 2 WHERE id = ?", [item])
    with Campaign(old) as campaign:
        assert Site(campaign).raters[0].rate(4)["ticket"] == ticket
    assert human.json("status old.db")["directions"][0]["finished"] == 3


def test_a_failed_write_leaves_the_file_as_it_was(human, old, released):
    assert "nobody is called 'zoe'" in human.error("raters old.db --retire zoe")
    assert old.read_bytes() == (released / "study.db").read_bytes()


def test_an_old_rating_can_be_corrected_and_an_old_item_dropped(human, old):
    with Campaign(old) as campaign:
        rater = Site(campaign).raters[0]
        last = rater.next()["last"]
        assert rater.send(last["ticket"], [4], chosen_at=last["chosen_at"] - 1).status_code == 409
        assert rater.send(last["ticket"], [4], chosen_at=last["chosen_at"] + 1).json["last"]["scores"] == [4]
    human("items old.db --drop a=pair-1")
    assert [row["system"] for row in human.json("score old.db")["results"]] == ["b"]
