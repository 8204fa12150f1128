"""Rating from start to finish in a browser: by keyboard, by mouse and by touch."""

from pathlib import Path

import pytest
from browsers import PHONE
from human_eval.helpers import exported, write_clip, write_table, write_tone
from human_eval.page.driving import expect, play_all, press, shows

HTML = '<img src=x onerror="document.title=1"><b>bold</b>'
ARABIC = "NASA أطلقت صاروخًا جديدًا."


def test_five_raters_by_keyboard_through_practice_media_and_a_disagreement(human, serve):
    rows = [
        ("secret-a", "text", ARABIC, HTML),
        ("secret-a", "audio", write_tone(Path("secret-1.wav")), write_tone(Path("secret-2.wav"), 660)),
        ("secret-b", "video", write_clip(Path("secret.mp4")), "明日は雨です。"),
    ]
    write_table(Path("pairs.csv"), "system id source target", rows)
    live = serve(human.site("--pairs pairs.csv --direction ar-ja", practice=""))
    page, links = live.new_page(), live.links
    page.goto(links[0])
    for number in range(1, 7):
        shows(page, f"Practice {number} of 6")
        press(page, "5", "Enter")
        expect(page.locator("#feedback")).to_contain_text("Right: 5" if number == 1 else "Expected")
        press(page, "Enter")
    shows(page, "0 saved")
    for rater, link, video_score, items in zip(live.site.raters, links, "24411", (3, 3, 3, 1, 1), strict=True):
        for number in range(1, 7):
            rater.send(f"practice-{number}", [5])
        page.goto(link)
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
    live = serve(human.site("--pairs pairs.csv"))
    page, links = live.new_page(**PHONE), live.links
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
    live = serve(human.site("--pairs pairs.csv", protocol="mos", raters="3"))
    page, links = live.new_page(), live.links
    page.goto(links[0])
    expect(page.locator("audio")).to_have_js_property("duration", 1)
    page.locator("audio").evaluate("audio => audio.currentTime = 0.9")
    press(page, "p")
    expect(page.locator("small")).to_contain_text("skipped")
    expect(page.get_by_role("radio").first).to_be_disabled()
    play_all(page)
    press(page, "5", "2", "Enter")
    expect(page.locator("#notice")).to_contain_text("each question")
    press(page, "4", "Enter")
    shows(page, "1 saved")
    press(page, "b", "1", "Enter")
    shows(page, "1 saved")
    assert exported(human, "question", "score") == [("clarity", "1"), ("naturalness", "4"), ("sound_quality", "2")]


@pytest.mark.slow
def test_an_unsaved_choice_outlasts_a_correction(human, serve):
    page = serve(human.text_site(3)).open(0)
    expect(page.locator("#left")).to_have_text("up to 3 to go")
    press(page, "1", "Enter")
    shows(page, "1 saved")
    expect(page.locator("#left")).to_have_text("up to 2 to go")
    expect(page.locator("#bar")).to_have_js_property("position", 1 / 3)
    press(page, "4", "b")
    expect(page.locator("input:checked")).to_have_value("1")
    page.get_by_text("Keep it as it was").click()
    expect(page.locator("input:checked")).to_have_value("4")
    press(page, "b", "2", "Enter")
    shows(page, "1 saved")
    expect(page.locator("input:checked")).to_have_value("4")
    press(page, "Enter")
    shows(page, "2 saved")
    assert exported(human, "score", "corrections") == [("2", "1"), ("4", "0")]


@pytest.mark.slow
def test_a_double_click_does_not_skip_the_explanation(human, serve):
    page = serve(human.text_site(1, practice="")).open(0, "Practice 1 of 6")
    press(page, "5")
    for count in (1, 2):  # each half goes to the button, though the explanation moves it
        page.locator("#save").hover()
        page.mouse.down(click_count=count)
        page.mouse.up(click_count=count)
    expect(page.locator("#feedback")).to_contain_text("Right: 5")
    expect(page.locator("#save")).to_have_text("Continue")
    press(page, "Enter")
    shows(page, "Practice 2 of 6")


@pytest.mark.slow
def test_a_rater_reports_an_item_and_is_then_retired(human, serve):
    page = serve(human.text_site(2)).open(0)
    broken = page.locator(".panel p").last.inner_text()
    page.get_by_text("Report a problem").click()
    page.keyboard.type("5 words by a pipe")  # no key is a shortcut here
    page.get_by_text("Report it and skip it").click()
    expect(page.locator("#notice")).to_contain_text("The organiser will see your report")
    expect(page.locator(".panel p").last).not_to_have_text(broken)
    assert [row["problem"] for row in human.json("status study.db")["reports"]] == ["5 words by a pipe"]
    human("raters study.db --retire rater-1")
    press(page, "3", "Enter")
    expect(page.locator("#notice")).to_contain_text("has closed this link")
    expect(page.locator("#form")).to_be_hidden()


@pytest.mark.slow
def test_the_page_speaks_the_raters_language(human, serve):
    site = human.text_site(1)
    words = [("language", "ar"), ("progress", "حُفظ {number}"), ("save", "حفظ"), ("similarity_2", HTML)]
    human(f"words study.db --set {write_table(Path('words.csv'), 'key text', words)}")
    page = serve(site).open(0, "حُفظ 0")
    expect(page.locator("html[lang=ar][dir=rtl] #save")).to_have_text("حفظ")
    page.get_by_text(HTML).click()
    press(page, "Enter")
    shows(page, "حُفظ 1")
    assert exported(human, "score") == [("2",)]


def test_the_known_language_sets_the_order_of_the_words(human, serve):
    rows = [("a", "Microsoft bought Activision.", "Microsoft اشترت Activision.")]
    write_table(Path("pairs.csv"), "system source target", rows)
    page = serve(human.site("--pairs pairs.csv --direction en-ar")).open(0)
    left_edges = """text => ["Microsoft", "Activision"].map((word) => {
        const range = new Range(), start = text.textContent.indexOf(word);
        range.setStart(text.firstChild, start);
        range.setEnd(text.firstChild, start + word.length);
        return range.getBoundingClientRect().left;
    })"""
    english, arabic = (text.evaluate(left_edges) for text in page.locator(".panel p").all())
    assert english[0] < english[1]
    assert arabic[0] > arabic[1]
