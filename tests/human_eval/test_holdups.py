"""What `divslt human status` says that a campaign is waiting for."""

import random
import re


def holdups(human):
    return "\n".join(human.json("status study.db")["holdups"])


def test_a_pool_that_is_too_small_is_cured_by_the_command_that_status_gives(human):
    site = human.text_site(1, raters="1,2,3")
    for rater, score in zip(site.raters, (1, 3, 5), strict=True):
        rater.rate(score)
    (command,) = re.findall(r"`divslt human (.*)`", holdups(human))
    assert len(human(command).splitlines()) == 2
    assert "rater-1 (has not started; could rate 1), rater-2 (has not started; could rate 1)" in holdups(human)
    for rater in site.raters[3:]:
        rater.rate(3)
    assert human("status study.db").endswith("Every item is finished.\n")


def test_absent_raters_and_open_items_are_named(human):
    first, second, third = human.text_site(2, raters="3").raters
    first.rate_all(lambda _: [3])
    second.rate_all(lambda _: [3])
    third.next()
    assert "wait for rater-3 (last active 2023-11-14T22:13:20Z; could rate 2)." in holdups(human)
    assert "open on the screen of rater-3" in human("status study.db")


def test_an_item_that_everyone_reports_is_named_as_the_cause(human):
    for rater in human.text_site(1).raters:
        rater.report("silent")
    assert "reported as broken: 1" in holdups(human)
    assert "wait for" not in holdups(human)
    assert human("status study.db").count("silent") == 5


def test_a_random_clicker_heads_the_checks(human):
    draw, site = random.Random(1), human.text_site(25)
    for number, rater in enumerate(site.raters):

        def judge(item, clicks=number == 1):
            site.now += 1 if clicks else 10
            return [draw.randint(1, 5) if clicks else 1 + int(item["panels"][0]["text"].split()[1]) % 5]

        rater.rate_all(judge)
    worst = human.json("status study.db")["checks"][0]
    assert (worst["rater"], worst["median_seconds"], "fast" in worst["flag"]) == ("rater-2", 1, True)
