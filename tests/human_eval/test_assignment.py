"""Who gets which item when raters are slow, the server is down, or an item is broken."""

import random
from pathlib import Path

import pytest
from human_eval.helpers import PATIENCE, exported, progress, write_table


def test_downtime_is_no_absence(human):
    site = human.text_site(1)
    *holders, other, _ = site.raters
    tickets = [rater.next()["item"]["ticket"] for rater in holders]
    site.now += 5 * PATIENCE
    site.restart()
    site.now += PATIENCE - 1
    assert other.next()["stage"] == "waiting"
    for rater, ticket in zip(holders[1:], tickets[1:], strict=True):
        rater.send(ticket, [3])
    site.now += 2
    assert other.next()["stage"] == "rating"


def test_a_late_rating_counts_like_any_other(human):
    site = human.text_site(1)
    slow, *others = site.raters
    ticket = slow.next()["item"]["ticket"]
    site.now += 2 * PATIENCE
    for rater, score in zip(others, (3, 3, 4), strict=False):
        rater.rate(score)
    assert slow.send(ticket, [4]).json["rated"] == 1
    assert human.json("score study.db")["results"][0]["raw"] == 3.5
    assert human.json("score study.db --where late=0")["results"][0]["raw"] == 3
    assert (progress(human)["ratings"], progress(human)["needed"]) == (4, 0)
    assert [row["late"] for row in human.json("status study.db")["raters"]] == [1, 0, 0, 0, 0]
    slow.send(ticket, [1])  # a disagreement, which makes it five in all
    assert progress(human)["needed"] == 1


def test_an_item_that_lapsed_can_come_back_to_the_same_rater(human):
    site = human.text_site(1)
    slow, *others = site.raters
    ticket = slow.next()["item"]["ticket"]
    site.now += 2 * PATIENCE
    for rater, score in zip(others, (1, 3, 5, 3), strict=True):
        rater.rate(score)
    assert slow.rate(3)["ticket"] == ticket
    assert exported(human, "late") == [("0",)] * 5


def test_a_reload_shows_presence_but_does_not_reset_the_time_taken(human):
    site = human.text_site(1)
    rater, *others = site.raters
    ticket = rater.next()["item"]["ticket"]
    others[0].rate(3), others[1].rate(3)
    site.now += PATIENCE - 1
    rater.next()
    site.now += 11
    assert others[2].next()["stage"] == "waiting"
    rater.send(ticket, [3])
    assert ("rater-1", f"{PATIENCE + 10}.0") in exported(human, "rater", "seconds")


@pytest.mark.parametrize("seed", range(3))
def test_the_latest_choice_stands_in_whatever_order_and_however_often_requests_arrive(human, seed):
    draw, rater = random.Random(seed), human.text_site(2).raters[0]
    ticket, choices = rater.next()["item"]["ticket"], list(enumerate([2, 5, 2, 2, 5, 1, 5], 1))
    latest = (0, None)
    for time, score in draw.choices(choices, k=15):
        response, latest = rater.send(ticket, [score], chosen_at=time), max(latest, (time, score))
        assert response.headers.get("X-Refusal") == (None if score == latest[1] else "rated_elsewhere")
        assert rater.next()["last"]["scores"] == [latest[1]]


def test_a_reported_item_goes_to_another_rater_and_the_organiser_reads_why(human):
    reporter, *others = human.text_site(1).raters
    reporter.report("no\n\x1b[2Jsound \ud800")
    assert reporter.next()["stage"] == "done"
    assert [len(rater.rate_all(lambda _: [3])) for rater in others] == [1, 1, 1, 0]
    (report,) = human.json("status study.db")["reports"]
    assert (report["system"], report["rater"], report["problem"]) == ("a", "rater-1", "no [2Jsound")


def test_a_broken_practice_item_can_be_passed(human):
    rater = human.text_site(1, practice="").raters[0]
    rater.report()
    assert rater.next()["number"] == 2


def test_left_counts_the_items_that_a_rater_could_still_get(human):
    first, *others = human.text_site(4).raters
    first.rate(3)
    assert first.next()["left"] == 3
    for rater in others[:3]:
        rater.rate_all(lambda _: [3])
    assert first.next()["left"] == 1


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("protocol", ["xsts", "diversity"])
def test_no_order_of_events_loses_a_rating_or_leaves_an_item_short(human, protocol, seed):
    rows = [("a", f"source {n}", f"target {n}", "y", "z") for n in range(5)]
    write_table(Path("pairs.csv"), "system source target target_2 target_3", rows)
    draw, site = random.Random(seed), human.site("--pairs pairs.csv", protocol, raters="9")
    active = {f"rater-{number}": rater for number, rater in enumerate(site.raters, 1)}
    questions, tabs, saved, discarded, reports = len(site.campaign.protocol.questions), [], {}, set(), 0

    def send(name, item):
        score = draw.randint(2, 4)
        assert active[name].send(item["ticket"], [score] * questions).status_code == 200
        saved[name, item["panels"][1]["text"]] = str(score)

    for step in range(70):
        name, event = draw.choice(sorted(active)), draw.choice(["open", "open", "rate", "wait", "restart"])
        if step in (30, 50):
            human(f"raters study.db --retire {name}" + " --discard" * (step == 30))
            discarded |= {name} if step == 30 else set()
            del active[name]
        elif step in (20, 40) and active[name].next()["item"]:
            active[name].report()
            reports += 1
        elif event == "open" and (item := active[name].next()["item"]):
            tabs.append((name, item))
        elif event == "rate" and tabs:
            name, item = tabs.pop(draw.randrange(len(tabs)))
            if name in active and (name, item["panels"][1]["text"]) not in saved:
                send(name, item)
        elif event == "wait":
            site.now += PATIENCE
        elif event == "restart":
            site.restart()
    while items := [(name, item) for name, rater in active.items() if (item := rater.next()["item"])]:
        for name, item in items:
            send(name, item)

    assert {rater.next()["stage"] for rater in active.values()} == {"done"}
    assert human.json("status study.db")["holdups"] == []
    rows = [row for row in exported(human) if row["question"] != "diversity"]
    assert {(row["rater"], row["target"]): row["score"] for row in rows} == saved
    assert {row["rater"] for row in rows if row["discarded"] == "1"} == discarded & {name for name, _ in saved}
    for item in range(5):
        scores = [int(row["score"]) for row in rows if row["target"] == f"target {item}" and row["discarded"] == "0"]
        least = len(active) - reports if protocol == "diversity" else 5 if max(scores) - min(scores) > 1 else 3
        assert len(scores) >= least
