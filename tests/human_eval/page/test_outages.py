"""What the page does when the network, a proxy or the server fails."""

import pytest
from browsers import hurry
from flask import Response
from human_eval.helpers import PATIENCE, exported
from human_eval.page.driving import expect, notice, press, second_tab, shows
from proxy import BAD_GATEWAY, LOSE_ANSWER, RESET, STALL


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


@pytest.mark.parametrize("status", [404, pytest.param(200, marks=pytest.mark.slow)])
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
    live.proxy.fail(BAD_GATEWAY)
    press(page, "b", "5", "Enter")
    not_saved_yet(page)
    with page.expect_event("dialog") as warning:
        page.evaluate("setTimeout(() => location.reload())")
    assert warning.value.type == "beforeunload"
    warning.value.accept()
    expect(page.locator("body")).to_have_text("Bad gateway")
    live.proxy.mend()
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
    elsewhere.send(elsewhere.next()["last"]["ticket"], [4], chosen_at=page.evaluate("Date.now() / 1000"))
    page.reload()
    expect(page.locator("#notice")).to_contain_text("That rating stands")
    assert exported(human, "score") == [("4",)]


@pytest.mark.parametrize("fault", [STALL, RESET, BAD_GATEWAY, LOSE_ANSWER])
def test_a_rating_is_stored_once_whatever_the_network_does(human, serve, fault):
    live = serve(human.text_site(2))
    page = live.open(0)
    page.clock.install()
    live.proxy.fail(fault)
    press(page, "4", "Enter")
    hurry(page, "#notice", "Not saved yet")
    live.proxy.mend()
    hurry(page, "#progress", "1 saved")
    expect(page.locator("#notice")).to_be_empty()
    assert exported(human, "score", "corrections") == [("4", "0")]


@pytest.mark.parametrize(
    ("fault", "name"), [(BAD_GATEWAY, "machine.js"), (STALL, "rate.js"), (RESET, "base.css"), (RESET, "protocol")]
)
def test_a_file_that_fails_to_load_is_asked_for_again(human, serve, fault, name):
    live = serve(human.text_site(2))
    page = live.new_page()
    page.clock.install()
    live.proxy.fail(fault, match=name)
    page.goto(live.links[0], wait_until="commit")
    expect(page.locator("#loading")).to_contain_text("Loading")
    hurry(page, "#loading", "does not answer")
    live.proxy.mend()
    hurry(page, "#progress", "0 saved")
    expect(page.locator("#loading")).to_have_count(0)
    expect(page.get_by_role("radio")).to_have_count(5)
    expect(page.locator("#save")).to_have_css("min-height", "44px")
    press(page, "3", "Enter")
    shows(page, "1 saved")


def test_in_two_tabs_the_latest_choice_wins(human, serve):
    first = serve(human.text_site(3)).open(0)
    second = second_tab(first)
    press(second, "5")  # a choice stays, whatever the other tab does
    press(first, "1", "Enter")
    shows(first, "1 saved")
    press(first, "2", "Enter")
    shows(first, "2 saved")
    press(second, "Enter")
    shows(second, "2 saved")
    assert exported(human, "score", "corrections") == [("2", "0"), ("5", "1")]
    press(first, "b")
    expect(first.locator("input:checked")).to_have_value("5")
    press(first, "4")
    press(second, "b", "3", "Enter")
    notice(second, "Your correction is saved")
    press(first, "Enter")
    notice(first, "Your correction is saved")
    assert exported(human, "score", "corrections") == [("2", "0"), ("4", "3")]


def test_a_tab_catches_up_when_it_gets_the_focus(human, serve):
    live = serve(human.text_site(2))
    page, elsewhere = live.open(0), live.site.raters[0]
    ticket = elsewhere.rate(2)["ticket"]
    page.evaluate("dispatchEvent(new Event('focus'))")  # a headless browser's tabs never lose it
    shows(page, "1 saved")
    notice(page, "already rated that item in another window")
    with page.expect_response("**/next"):
        press(page, "b")
    elsewhere.send(ticket, [5], chosen_at=4e9)  # from a device whose clock is years ahead
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
    expect(page.locator("input:checked")).to_have_value("5")
    press(page, "1", "Enter")
    notice(page, "Your correction is saved")
    assert exported(human, "score") == [("1",)]


def test_a_request_that_was_held_up_does_not_undo_a_later_choice(human, serve):
    live = serve(human.text_site(2))
    first, elsewhere = live.open(0), live.site.raters[0]
    live.proxy.fail(STALL, match="/rate ")
    press(first, "1", "Enter")
    live.proxy.wait_until_struck()
    elsewhere.send(elsewhere.next()["item"]["ticket"], [4], chosen_at=first.evaluate("Date.now() / 1000 + 0.01"))
    live.proxy.mend()
    notice(first, "That rating stands")
    assert exported(human, "score") == [("4",)]


@pytest.mark.parametrize(("fault", "saved"), [(BAD_GATEWAY, 0), (LOSE_ANSWER, 1)])
def test_a_rater_who_is_retired_meanwhile_is_told_whether_the_rating_was_saved(human, serve, fault, saved):
    live = serve(human.text_site(2))
    page = live.open(0)
    live.proxy.fail(fault)
    press(page, "4", "Enter")
    not_saved_yet(page)
    human("raters study.db --retire rater-1")
    live.proxy.mend()
    notice(page, "has closed this link")
    assert ("was not saved" in page.locator("#notice").inner_text()) == (not saved)
    assert human.json("status study.db")["raters"][0]["ratings"] == saved


def test_a_rater_who_returns_to_a_closed_link_is_told_of_an_unsaved_rating(human, serve):
    page = leave_a_correction_unsent(serve(human.text_site(1)))
    human("raters study.db --retire rater-1")
    assert page.reload().status == 410
    notice(page, "your last answer was not saved")
