"""`divslt human raters`, on a campaign whose server is running."""

from pathlib import Path

import pytest
from human_eval.helpers import Rater, exported, progress, write_table

from fairseq_divslt.human_eval import server


@pytest.fixture
def serve(human, monkeypatch):
    """Runs `serve` up to the point where it would answer requests, and gives the names that it printed."""
    monkeypatch.setattr(server, "serve", lambda *_: None)
    return lambda flags="": [line.split()[0] for line in human(f"serve study.db --port 0 {flags}").splitlines()]


def test_an_added_rater_gets_a_link_that_works_at_once(human, serve):
    site = human.text_site(1)
    serve("--url https://example.org/study")
    name, link = human("raters study.db --add zoe").split()
    assert (name, link.startswith("https://example.org/study/r/")) == ("zoe", True)
    Rater(site, link.removeprefix("https://example.org/study")).rate(3)
    assert exported(human, "rater") == [("zoe",)]
    assert [row["rater"] for row in human.json("raters study.db --add 2")["raters"]] == ["rater-6", "rater-7"]
    assert human("raters study.db --add zoe") == ""
    assert "zoe adds nobody" in human.log


def test_retiring_closes_the_link_frees_the_item_and_keeps_the_ratings(human, serve):
    site = human.text_site(2)
    leaving, *others = site.raters
    leaving.rate(3)
    ticket = leaving.next()["item"]["ticket"]
    human("raters study.db --retire rater-1")
    assert leaving.client.get(leaving.link).status_code == 410
    for response in (leaving.client.post(leaving.link + "next"), leaving.send(ticket, [3])):
        assert (response.status_code, "closed this link" in response.text) == (410, True)
    assert [len(rater.rate_all(lambda _: [3])) for rater in others] == [2, 2, 1, 0]
    assert (progress(human)["finished"], progress(human)["ratings"]) == (2, 6)
    assert human("raters study.db").splitlines()[0] == "rater-1\tretired"
    assert serve() == ["rater-2", "rater-3", "rater-4", "rater-5"]
    assert "rater-1 is retired" in human.error("raters study.db --add rater-1")
    assert human("raters study.db --add 1").startswith("rater-6")


def test_discarding_sets_ratings_aside_and_hands_their_items_out_again(human):
    raters = human.text_site(1).raters
    for rater, score in zip(raters, (1, 4, 5), strict=False):
        rater.rate(score)
    assert progress(human)["needed"] == 2
    human("raters study.db --retire rater-1 --discard")
    assert (progress(human)["needed"], progress(human)["disputed"]) == (1, 0)
    assert [len(rater.rate_all(lambda _: [5])) for rater in raters[1:]] == [0, 0, 1, 0]
    assert exported(human, "score", "discarded") == [("1", "1"), ("4", "0"), ("5", "0"), ("5", "0")]
    report = human.json("score study.db")
    assert report["results"][0]["raw"] == 5
    human("export study.db --out ratings.csv")
    assert human.json("score ratings.csv") == report


def test_discarding_can_be_undone(human):
    raters = human.text_site(1).raters
    for rater, score in zip(raters, (3, 3, 4), strict=False):
        rater.rate(score)
    report, links = human.json("score study.db"), human("raters study.db")
    human("raters study.db --retire rater-1 --discard")
    human("raters study.db --restore rater-1")
    assert (human.json("score study.db"), human("raters study.db")) == (report, links)
    human("raters study.db --retire rater-1 --discard")
    raters[3].rate(4)
    human("raters study.db --restore rater-1 --retire rater-1")
    assert (progress(human)["ratings"], progress(human)["needed"]) == (4, 0)
    assert human.json("score study.db")["results"][0]["raw"] == 3.5
    assert human("raters study.db").startswith("rater-1\tretired")


@pytest.mark.parametrize(
    ("spec", "added"), [("106", ["106"]), ("105", []), ("1001", ["1001"]), ("2", ["rater-1", "rater-2"])]
)
def test_among_raters_with_numbers_for_names_such_a_number_is_a_name(human, spec, added):
    human.text_site(1, raters="101,102,103,104,105")
    assert [row["rater"] for row in human.json(f"raters study.db --add {spec}")["raters"]] == added


def test_when_the_whole_pool_rates_a_retired_rater_is_not_awaited(human):
    rows = [("a", f"r{n}", "x", "y", "z") for n in range(2)]
    write_table(Path("pairs.csv"), "system reference target target_2 target_3", rows)
    staying, leaving = human.site("--pairs pairs.csv", protocol="diversity", raters="2").raters
    staying.rate_all(lambda _: [3, 3])
    leaving.rate(3, 3)
    human("raters study.db --retire rater-2")
    assert (progress(human)["finished"], progress(human)["ratings"]) == (2, 3)
    human("raters study.db --add 1")
    assert progress(human)["needed"] == 2


def test_a_name_is_retired_in_one_direction_or_in_all(human):
    write_table(Path("pairs.csv"), "system direction source target", [("a", d, d, "x") for d in ("de-en", "fr-en")])
    human.site("--pairs pairs.csv", raters="ana,bo,cy")
    human("raters study.db --retire de-en=ana --retire bo")
    retired = [(row["direction"], row["rater"]) for row in human.json("raters study.db")["raters"] if not row["link"]]
    assert retired == [("de-en", "ana"), ("de-en", "bo"), ("fr-en", "bo")]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--retire rater-1 --retire zoe", "nobody is called 'zoe'"),
        ("--retire ''", "nobody is called ''"),
        ("--discard", "needs --retire"),
        ("--retire rater-1 --add xx-yy=zoe", "no such direction"),
        ("--add 996", "up to 1000 raters"),
    ],
)
def test_a_mistake_changes_nothing(human, flags, message):
    human.text_site(1)
    before = Path("study.db").read_bytes()
    assert message in human.error(f"raters study.db {flags}")
    assert Path("study.db").read_bytes() == before
