"""`divslt human items`, on a campaign whose server is running."""

from pathlib import Path

import pytest
from human_eval.helpers import exported, progress, write_table, write_tone


@pytest.fixture
def site(human):
    """Two systems, which wrote the same for sentence 1."""
    rows = [("a", 1, "eins", "one"), ("b", 1, "eins", "one"), ("a", 2, "zwei", "two"), ("b", 2, "zwei", "too")]
    write_table(Path("pairs.csv"), "system id source target", rows)
    return human.site("--pairs pairs.csv --direction de-en")


def rate_everything(site, score):
    """Give the texts of the items that were handed out."""
    seen = [item for rater in site.raters for item in rater.rate_all(lambda _: [score])]
    return {tuple(panel.get("text") for panel in item["panels"]) for item in seen}


def scores(human, source="study.db"):
    return {row["system"]: (row["items"], row["raw"]) for row in human.json(f"score {source}")["results"]}


def test_a_campaign_finishes_once_an_item_that_everyone_reports_is_dropped(human, site):
    for rater in site.raters:
        while item := rater.next()["item"]:
            rater.report() if item["panels"][0]["text"] == "eins" else rater.rate(3)
    assert "divslt human items" in human("status study.db")
    human("items study.db --drop 1")
    status = human.json("status study.db")
    assert (status["holdups"], status["reports"], progress(human)["items"], progress(human)["finished"]) == (
        [],
        [],
        2,
        2,
    )
    assert human.json("score study.db")["unfinished"] == []


def test_a_dropped_items_ratings_are_kept_aside_and_can_be_restored(human, site):
    rate_everything(site, 4)
    report = human.json("score study.db")
    human("items study.db --drop a=1")
    assert scores(human) == {"a": (1, 4), "b": (2, 4)}
    assert exported(human, "system", "item", "discarded").count(("a", "1", "1")) == 3
    human("items study.db --restore a=1")
    assert human.json("score study.db") == report


def test_a_dropped_item_leaves_the_screen(human):
    rater = human.text_site(1).raters[0]
    ticket = rater.next()["item"]["ticket"]
    human("items study.db --drop pair-1")
    assert rater.next()["stage"] == "done"
    assert rater.send(ticket, [3]).status_code == 200
    assert exported(human, "discarded") == [("1",)]


def test_a_mended_item_is_rated_afresh(human, site):
    rate_everything(site, 1)
    human("items study.db --mend b=1 --target won")
    assert rate_everything(site, 5) == {("eins", "won")}
    assert scores(human) == {"a": (2, 1), "b": (2, 3)}
    human(f"items study.db --mend 2 --source {write_tone(Path('zwei.wav'))}")
    item = site.raters[0].next()["item"]
    assert site.client.get(f"{site.raters[0].link}media/{item['ticket']}/0").data == Path("zwei.wav").read_bytes()
    assert rate_everything(site, 3) == {(None, "two"), (None, "too")}
    human("items study.db --drop b=2")
    human("items study.db --restore b=2")
    human("export study.db --out out.csv")
    assert scores(human) == scores(human, "out.csv") == {"a": (2, 2), "b": (2, 4)}
    assert "no such recording" in human.error("items study.db --mend 2 --source zwei")


def test_an_id_in_two_directions_needs_one(human):
    write_table(
        Path("pairs.csv"), "system id direction source target", [("a", 1, d, d, "x") for d in ("de-en", "fr-en")]
    )
    human.site("--pairs pairs.csv")
    assert "Give --direction" in human.error("items study.db --drop 1")
    human("items study.db --drop 1 --direction fr-en")
    assert [row["items"] for row in human.json("status study.db")["directions"]] == [1, 0]


def test_a_mistake_changes_nothing(human, site):
    before = Path("study.db").read_bytes()
    for flags, message in (
        ("--drop 1 9", "no item 9"),
        ("--mend 1", "goes with --source"),
        ("--mend 2 --target x", "as in --mend a=2"),
        ("--mend a=2 --reference x", "raters see 0 of these"),
        ("--mend a=2 --target lost.wav", "lost.wav does not exist"),
        ("--mend a=2 --target ''", "give a text"),
    ):
        assert message in human.error(f"items study.db {flags}")
    assert Path("study.db").read_bytes() == before
