"""The rating page in headless Chromium, against `divslt human serve`."""

import csv
import io
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
from human_eval.helpers import write_clip, write_table, write_tone
from playwright.sync_api import expect, sync_playwright

HTML = '<img src=x onerror="document.title=1"><b>bold</b>'
ARABIC = "NASA أطلقت صاروخًا جديدًا."
PHONE = {"viewport": {"width": 360, "height": 740}, "has_touch": True, "is_mobile": True}

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on PATH: apt-get install chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--mute-audio"])


@pytest.fixture
def serve(browser, benchmark, tmp_path):
    """Gives a page and the links of study.db. The page may ask nothing of another host, and may raise no error."""

    @contextmanager
    def serving(raters, **device):
        server = benchmark.Server(tmp_path / "study.db", raters)
        try:
            with browser.new_context(**device) as context:
                page, addresses, errors = context.new_page(), [], []
                page.on("request", lambda request: addresses.append(request.url))
                page.on("pageerror", lambda error: errors.append(error))
                yield page, list(server.links.values())
            assert not errors
            assert all(address.startswith((f"http://127.0.0.1:{server.port}/r/", "data:")) for address in addresses)
            assert "secret" not in "".join(addresses)
        finally:
            server.kill()

    return serving


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def shows(page, progress):
    expect(page.locator("#progress")).to_have_text(progress)


def play_all(page):
    for count in range(page.locator("audio, video").count()):
        press(page, "p")
        expect(page.locator(".played")).to_have_count(count + 1)


def exported(human, *columns):
    return sorted(tuple(row[name] for name in columns) for row in csv.DictReader(io.StringIO(human("export study.db"))))


def test_five_raters_by_keyboard_through_practice_media_and_a_disagreement(human, serve):
    rows = [
        ("secret-a", "text", ARABIC, HTML),
        ("secret-a", "audio", write_tone(Path("secret-1.wav")), write_tone(Path("secret-2.wav"), 660)),
        ("secret-b", "video", write_clip(Path("secret.mp4")), "明日は雨です。"),
    ]
    write_table(Path("pairs.csv"), "system id source target", rows)
    human("create --protocol xsts --raters 5 --pairs pairs.csv --direction ar-ja --out study.db")
    with serve(5) as (page, links):
        for link, video_score, items in zip(links, "24411", (3, 3, 3, 1, 1), strict=True):
            page.goto(link)
            for number in range(1, 7):
                shows(page, f"Practice {number} of 6")
                press(page, "5", "Enter")
                if link == links[0]:
                    expect(page.locator("#feedback")).to_contain_text("Right: 5" if number == 1 else "Expected")
                press(page, "Enter")
            expect(page.locator("#instructions")).to_contain_text("Ignore non-speech tags")
            for done in range(items):
                shows(page, f"{done} saved")
                assert "secret" not in page.content()
                if page.locator("audio, video").count():
                    press(page, "3", "Enter")
                    expect(page.locator("#notice")).to_contain_text("Play each recording")
                    expect(page.locator("input:checked")).to_have_count(0)
                    play_all(page)
                else:
                    expect(page.locator("p[dir=rtl][lang=ar]")).to_have_text(ARABIC)
                    expect(page.locator("p[dir=ltr][lang=ja]")).to_have_text(HTML)
                    expect(page.locator("#panels img, #panels b")).to_have_count(0)
                video = page.locator("video")
                assert not video.count() or video.evaluate("video => video.videoWidth") == 48
                press(page, video_score if video.count() else "4", "Enter")
            shows(page, f"{items} saved")
            expect(page.locator("#rest")).to_contain_text("You have finished")
    assert exported(human, "item", "score") == [
        *[("audio", "4")] * 3,
        *[("text", "4")] * 3,
        *(("video", score) for score in "11244"),
    ]


def test_on_a_phone_with_a_lost_connection_and_a_correction(human, serve):
    write_table(Path("pairs.csv"), "system source target", [("a", "雨" * 200, "x" * 200)])
    human("create --protocol xsts --raters 5 --pairs pairs.csv --no-practice --out study.db")
    with serve(5, **PHONE) as (page, links):
        page.goto(links[0].rstrip("/"))  # as some mail programs cut it
        page.get_by_text("Partly the same").tap()
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        page.context.set_offline(True)
        page.locator("#save").tap()
        expect(page.locator("#notice")).to_contain_text("Not saved yet")
        page.context.set_offline(False)
        shows(page, "1 saved")
        assert exported(human, "score") == [("2",)]
        page.reload()
        page.get_by_text("Correct last rating").tap()
        expect(page.locator("input:checked")).to_have_value("2")
        page.get_by_text("Mostly the same").tap()
        page.locator("#save").tap()
        shows(page, "1 saved")
    assert exported(human, "score", "corrections") == [("3", "1")]


def test_mos_takes_three_answers_after_all_of_the_recording(human, serve):
    write_table(Path("pairs.csv"), "system target", [("a", write_tone(Path("a.wav"), seconds=1))])
    human("create --protocol mos --raters 3 --pairs pairs.csv --no-practice --out study.db")
    with serve(3) as (page, links):
        page.goto(links[0])
        expect(page.locator("audio")).to_have_js_property("duration", 1)
        page.locator("audio").evaluate("audio => audio.currentTime = 0.9")
        press(page, "p")
        expect(page.locator("small")).to_contain_text("skipped")
        expect(page.locator("input").first).to_be_disabled()
        play_all(page)
        press(page, "5", "2", "Enter")
        expect(page.locator("#notice")).to_contain_text("each question")
        press(page, "4", "Enter")
        shows(page, "1 saved")
        press(page, "b", "1", "Enter")
        shows(page, "1 saved")
    assert exported(human, "question", "score") == [("clarity", "1"), ("naturalness", "4"), ("sound_quality", "2")]
