"""What the page does when the network, a proxy or the server fails."""

import pytest
from flask import Response
from human_eval.helpers import PATIENCE, exported
from human_eval.page.driving import expect, press, shows


def not_saved_yet(page):
    expect(page.locator("#notice")).to_contain_text("Not saved yet")


@pytest.mark.slow
def test_all_who_saved_during_a_long_downtime_are_on_time(human, serve):
    live = serve(human.text_site(1))
    pages = [live.open(rater) for rater in range(3)]
    live.stop()
    for page in pages:
        press(page, "3", "Enter")
        not_saved_yet(page)
        page.context.set_offline(True)  # so that a rater without an item is the first to come back
    live.site.now += 2 * PATIENCE
    live.start()
    assert live.site.raters[3].next()["stage"] == "waiting"
    for page in pages:
        page.context.set_offline(False)
        shows(page, "1 saved")
    assert exported(human, "rater", "late") == [(f"rater-{number}", "0") for number in (1, 2, 3)]


def test_the_choice_is_locked_while_it_is_being_saved(human, serve):
    page = serve(human.text_site(2)).open(0)
    page.context.set_offline(True)
    press(page, "2", "Enter")
    not_saved_yet(page)
    press(page, "5")
    page.get_by_text("put the same way").click(force=True)
    expect(page.locator("input:checked")).to_have_value("2")
    expect(page.locator("input[value='5']")).to_be_disabled()
    page.context.set_offline(False)
    shows(page, "1 saved")
    assert exported(human, "score") == [("2",)]


@pytest.mark.parametrize("status", [404, 429, pytest.param(200, marks=pytest.mark.slow)])
def test_a_proxys_page_is_tried_again_and_never_shown(human, serve, status):
    live = serve(human.text_site(2))
    page = live.open(0)
    live.interfere = lambda _: Response("<html><h1>Gateway says no</h1></html>", status)
    press(page, "4", "Enter")
    not_saved_yet(page)
    expect(page.locator("input:checked")).to_have_value("4")
    assert "Gateway" not in page.content()
    live.interfere = None
    shows(page, "1 saved")
    assert exported(human, "score") == [("4",)]


def leave_a_correction_unsent(live):
    """Rate the only item 2, correct that to 5 while the server is down, and reload in spite of the warning."""
    page = live.open(0)
    press(page, "2", "Enter")
    expect(page.locator("#rest")).to_contain_text("all your ratings are saved")
    live.interfere = lambda _: Response("Bad gateway", 502)
    press(page, "b", "5", "Enter")
    not_saved_yet(page)
    with page.expect_event("dialog") as warning:
        page.evaluate("setTimeout(() => location.reload())")
    assert warning.value.type == "beforeunload"
    warning.value.accept()
    expect(page.locator("body")).to_have_text("Bad gateway")
    live.interfere = None
    return page


def test_the_last_correction_outlasts_a_reload_while_the_server_is_down(human, serve):
    page = leave_a_correction_unsent(serve(human.text_site(1)))
    page.reload()
    expect(page.locator("#notice")).to_contain_text("It is saved now")
    assert exported(human, "score", "corrections") == [("5", "1")]
    page.reload()
    shows(page, "1 saved")
    expect(page.locator("#notice")).to_be_empty()


@pytest.mark.slow
def test_an_unsent_correction_does_not_undo_a_newer_one(human, serve):
    live = serve(human.text_site(1))
    page, elsewhere = leave_a_correction_unsent(live), live.site.raters[0]
    elsewhere.send(elsewhere.next()["last"]["ticket"], [4])
    page.reload()
    expect(page.locator("#notice")).to_contain_text("That rating stands")
    assert exported(human, "score") == [("4",)]
