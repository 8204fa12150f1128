"""Recordings on the page: loading them, playing them, and when they count as played."""

import threading
from pathlib import Path

import pytest
from browsers import LAPTOP, PHONE
from flask import Response
from human_eval.helpers import PATIENCE, exported, write_clip, write_table, write_tone
from human_eval.page.driving import expect, play_all, press, shows
from proxy import STALL


def site_with(human, *sources):
    write_table(Path("pairs.csv"), "system source target", [("a", path, f"text {path.stem}") for path in sources])
    return human.site("--pairs pairs.csv")


def lose_the_item(live):
    """Let the first rater's item go to another, and give the translation of the one item that is left for them."""
    _, *others = live.site.raters
    lost = live.site.raters[0].next()["item"]["panels"][1]["text"]
    for rater in others[:2]:
        rater.rate_all(lambda _: [3])
    live.site.now += 2 * PATIENCE
    assert others[2].next()["item"]["panels"][1]["text"] == lost
    return ({"text a", "text b"} - {lost}).pop()


@pytest.mark.parametrize("suffix", ["wav", pytest.param("mp4", marks=pytest.mark.slow)])
def test_play_on_an_item_that_went_to_another_rater_brings_the_next(human, serve, suffix):
    for name, size in (("a", 4), ("b", 5)):
        write_tone(Path(f"{name}.wav"), seconds=size / 10) if suffix == "wav" else write_clip(Path(f"{name}.mp4"), size)
    live = serve(site_with(human, *Path().glob(f"*.{suffix}")))
    page = live.open(0)
    expect(page.locator("small")).to_contain_text("Play this to the end")
    remaining = lose_the_item(live)
    page.get_by_role("button", name="Play", exact=True).click()
    expect(page.locator(".panel p")).to_have_text(remaining)
    expect(page.locator("#notice")).to_contain_text("no longer needs you")
    play_all(page)
    press(page, "3", "Enter")
    shows(page, "1 saved")


@pytest.mark.slow
def test_a_choice_that_was_made_is_kept_as_a_late_rating(human, serve):
    live = serve(site_with(human, write_tone(Path("a.wav")), write_tone(Path("b.wav"), 660)))
    page = live.open(0)
    play_all(page)
    press(page, "4")
    lose_the_item(live)
    press(page, "p", "Enter")
    shows(page, "1 saved")
    assert ("rater-1", "4", "1") in exported(human, "rater", "score", "late")


@pytest.mark.slow
def test_loading_and_stalling_are_shown_and_the_download_resumes(human, serve):
    tone = write_tone(Path("a.wav")).read_bytes()
    live, cut, ranges = serve(site_with(human, Path("a.wav"))), threading.Event(), []

    def half():
        yield tone[: len(tone) // 2]
        cut.wait()

    def flaky(environ):
        if "/media/" not in environ["PATH_INFO"]:
            return None
        if cut.is_set():
            return Response("Bad gateway", 502)
        return Response(half(), headers={"Content-Length": len(tone)}, mimetype="audio/wav")

    live.interfere = flaky
    try:
        page = live.open(0)
        expect(page.locator("small")).to_have_text("Loading… 50%")
    finally:
        cut.set()
    expect(page.locator("small")).to_contain_text("stalled")
    live.interfere = lambda environ: ranges.append(environ.get("HTTP_RANGE"))
    play_all(page)
    assert f"bytes={len(tone) // 2}-" in ranges
    expect(page.locator("audio")).to_have_js_property("duration", 0.3)


@pytest.mark.slow
def test_muted_playback_does_not_count(human, serve):
    page = serve(site_with(human, write_tone(Path("a.wav")))).open(0)
    page.locator("audio").evaluate("audio => audio.muted = true")
    press(page, "p")
    expect(page.locator("small")).to_contain_text("The sound was off")
    expect(page.get_by_role("radio").first).to_be_disabled()
    page.get_by_text("Turn the sound on").click()
    play_all(page)
    expect(page.get_by_role("radio").first).to_be_enabled()


@pytest.mark.slow
@pytest.mark.parametrize("control", ["video", ".play", ".slow", "input[type=range]"])
def test_keys_work_after_a_click_on_the_player(human, serve, control):
    page = serve(site_with(human, write_clip(Path("a.mp4")))).open(0)
    play_all(page)
    page.locator(control).click()
    press(page, "4", "Enter")
    shows(page, "1 saved")
    assert exported(human, "score") == [("4",)]


@pytest.mark.slow
@pytest.mark.parametrize(("device", "least"), [(LAPTOP, (700, 540)), (PHONE, (360, 270))], ids=["laptop", "phone"])
def test_video_is_large_and_unobscured_with_slow_replay(human, serve, device, least):
    page = serve(site_with(human, write_clip(Path("a.mp4"), size=(64, 48)))).open(0, **device)
    video = page.locator("video")
    expect(video).to_have_js_property("videoWidth", 64)
    box, controls = video.bounding_box(), page.locator(".controls").bounding_box()
    assert box["width"] >= least[0]
    assert box["height"] >= least[1]
    assert box["y"] + box["height"] <= controls["y"] <= device["viewport"]["height"] - controls["height"]
    assert page.evaluate("document.documentElement.scrollWidth") == device["viewport"]["width"]
    expect(video).to_have_js_property("controls", False)
    page.get_by_role("button", name="Slow replay").click()
    expect(video).to_have_js_property("playbackRate", 0.5)
    expect(page.locator("small")).to_have_text("Played")
    press(page, "p")
    expect(video).to_have_js_property("playbackRate", 1)


def test_on_a_phone_play_waits_for_the_recording_and_every_slow_replay_plays(human, serve):
    live = serve(site_with(human, write_clip(Path("a.mp4"))))
    live.proxy.fail(STALL, match="/media/")
    page = live.open(0, **PHONE)
    page.evaluate("ends = []; document.addEventListener('ended', ({target}) => ends.push(target.playbackRate), true)")
    for _ in range(2):
        page.locator(".play").tap()
        expect(page.locator(".play")).to_have_text("Loading…")
    live.proxy.mend()
    for count, button in enumerate((".slow", ".slow", ".play", None), 1):
        page.wait_for_function(f"() => ends.length == {count}")
        if button:
            page.locator(button).tap()
    assert page.evaluate("ends") == [1, 0.5, 0.5, 1]
    assert page.locator("input[type=range]").bounding_box()["height"] >= 44
