"""The live page in Chromium. The tests wait for states, and never for times."""

import re
import subprocess
import threading

import pytest
from browsers import LONGEST_WAIT_MS, PHONE, ThreadedServer, expect
from flask import Response
from support import PATH
from web.signs import MARKUP, write_video

from fairseq_divslt.media.subtitles import read_subtitles

pytestmark = pytest.mark.slow

# Gives the first caption that has both kinds of word, with their slants. Only an open sentence has tentative words.
BOTH_KINDS = """() => {
  const parts = ["committed", "tentative"].map((id) => document.getElementById(id));
  const shown = parts.map((part) => [part.textContent, getComputedStyle(part).fontStyle]);
  return shown.every(([text]) => text) && shown;
}"""


def click(page, name):
    page.get_by_role("button", name=name).first.click()


def sentences(page):
    """The transcript's, newest first."""
    return page.locator("#takes .text")


def is_ready(page):
    expect(page.locator("body")).to_have_attribute("data-phase", "ready")


def saved(page, form):
    with page.expect_download() as download:
        click(page, f"Save {form}")
    return download.value.suggested_filename, read_subtitles(download.value.path())


def test_words_come_from_the_camera_before_its_video_ends(live):
    page, reader = live.open(), live.site.backends["colours"]
    page.get_by_role("button", name="Start the camera").press("Enter")
    (committed, upright), (tentative, slanted) = page.wait_for_function(BOTH_KINDS).json_value()
    assert re.fullmatch(r"((Red|Green) ?)+", committed)
    assert ("guess" in tentative, upright, slanted) == (True, "normal", "italic")
    assert not any("Blue" in reader.colours(request.source) for request in reader.requests)

    tracks = page.evaluate_handle("document.getElementById('video').srcObject.getTracks()")
    expect(page.get_by_role("button", name="Stop")).to_be_focused()
    page.keyboard.press("Enter")
    is_ready(page)
    assert tracks.evaluate("tracks => tracks.map((track) => [track.kind, track.readyState])") == [["video", "ended"]]
    expect(page.locator("#lag")).to_have_text(re.compile(r"\d s$"))
    assert any(text.startswith(committed) for text in sentences(page).all_text_contents())
    announced = " ".join(page.get_by_role("log").locator("p").all_text_contents())
    assert announced
    assert " ".join(reversed(sentences(page).all_text_contents())).endswith(announced)
    assert not len(live.site.streams)


def test_a_machine_that_falls_behind_says_so_and_drops_pictures(live):
    page, may_go_on = live.open(), threading.Event()
    live.site.backends["colours"].before_answering = lambda: may_go_on.wait(LONGEST_WAIT_MS / 1000)
    click(page, "Start the camera")
    expect(page.locator("#behind")).to_contain_text("pictures are skipped")
    expect(page.locator("#activity")).not_to_have_text("Waiting for the camera")
    with page.expect_request("**/pictures") as sent:
        may_go_on.set()
    times = [picture["time"] for picture in sent.value.post_data_json["pictures"]]
    assert times[-1] - times[0] <= 2000


def test_after_a_refused_camera_a_bad_file_and_an_oversized_one_a_good_file_is_subtitled(live, tmp_path):
    live.stop()
    live.start(upload_bytes=1_000_000)
    page = live.open(camera=False)
    click(page, "Start the camera")
    expect(page.get_by_role("alert")).to_contain_text("The camera was refused")
    for name, content, message in (
        ("<b>notes.mp4", b"no video", "<b>notes.mp4: This is not a video"),
        ("large.mp4", bytes(1_000_001), "large.mp4 has 2 MB, and the limit is 1 MB"),
        ("still.mp4", write_video(tmp_path / "still.mp4", ".").read_bytes(), "No signing was found in still.mp4"),
    ):
        page.set_input_files("#file", {"name": name, "mimeType": "video/mp4", "buffer": content})
        expect(page.get_by_role("alert")).to_contain_text(message)

    content = list(write_video(tmp_path / "signs.mp4", ".RG..B.").read_bytes())
    dropped = page.evaluate_handle(
        """(bytes) => {
          const transfer = new DataTransfer();
          transfer.items.add(new File([new Uint8Array(bytes)], "signs.mp4"));
          return transfer;
        }""",
        content,
    )
    page.dispatch_event("#stage", "drop", {"dataTransfer": dropped})
    expect(sentences(page)).to_have_text(["Blue", "Red Green"])
    is_ready(page)
    expect(page.get_by_role("alert")).to_be_empty()
    page.get_by_role("radio", name=MARKUP).check()
    expect(sentences(page)).to_have_text([MARKUP, "Red Green"])
    expect(page.locator("#takes img")).to_have_count(0)
    name, (first, second) = saved(page, "SRT")
    assert (name, first.text, "onerror" in second.text) == ("signs.srt", "Red Green", True)
    assert (first.start, first.end, second.start) == pytest.approx((1, 3, 5), abs=0.4)


def test_an_upload_that_is_always_cut_off_is_given_up(live):
    page = live.open()
    page.route("**/video?*", lambda route: route.abort())
    page.set_input_files("#file", {"name": "a.mp4", "mimeType": "video/mp4", "buffer": b"video"})
    expect(page.get_by_role("alert")).to_contain_text("a.mp4 could not be uploaded")
    assert not len(live.site.streams)


def test_a_file_that_the_browser_cannot_play_is_shown_paused_and_resumed_after_a_restart(live, tmp_path):
    page = live.open()
    page.set_input_files("#file", write_video(tmp_path / "long.avi", "RG" + "." * 300 + "BR", "mpeg4"))
    expect(page.locator("#preview")).to_be_visible()
    expect(sentences(page)).to_have_text(["Red Green"])
    click(page, "Pause")
    expect(page.locator("#activity")).to_have_text("Paused")
    live.stop()
    live.start()
    click(page, "Skip ahead")
    expect(sentences(page)).to_have_text(["Blue Red", "Red Green"])
    assert saved(page, "VTT")[1][1].start == pytest.approx(302, abs=0.4)


def test_two_tabs_share_a_model_and_go_on_after_a_restart(live):
    signer, other, typist = live.open(), live.open(), live.open("shouter")
    for page in (signer, other):
        click(page, "Start the camera")
    typist.get_by_label("Type a sentence").fill("typed before ")
    for page in (signer, other):
        page.wait_for_function(BOTH_KINDS)
    expect(typist.locator("#caption")).to_contain_text("TYPED")
    assert len(live.site.streams) == 3
    click(other, "Stop")
    is_ready(other)

    live.stop()
    typist.get_by_label("Type a sentence").fill("typed before and after\n")
    for page in (signer, typist):
        expect(page.get_by_role("alert")).to_contain_text("The server does not answer")
    kept = sentences(signer).all_text_contents()
    assert kept
    live.start(streams=2)
    expect(sentences(typist)).to_have_text(["TYPED BEFORE AND AFTER"])
    expect(signer.get_by_role("alert")).to_be_empty()
    signer.wait_for_function(BOTH_KINDS)
    assert sentences(signer).all_text_contents()[-len(kept) :] == kept

    typist.get_by_label("Policy").select_option("fixed")
    typist.get_by_label("Type a sentence").fill("one two three four five six ")
    expect(typist.locator("#committed")).to_contain_text("ONE")
    click(other, "Start the camera")
    expect(other.get_by_role("alert")).to_contain_text("The server is full")


def test_typing_on_a_phone_with_a_change_of_policy(live):
    page = live.open("shouter", device=PHONE)
    page.get_by_label("Policy").select_option("local-agreement")
    page.get_by_label("Chunk").fill("1")
    page.get_by_label("Type a sentence").press_sequentially("<b>one</b> two three ")
    expect(page.locator("#committed")).to_have_text("<B>ONE</B> TWO")
    expect(page.locator("#tentative")).to_have_text("THREE")
    assert page.locator("#committed, #gap, #tentative").all_text_contents() == ["<B>ONE</B> TWO", " ", "THREE"]
    page.get_by_label("Chunk").fill("2")
    expect(page.locator("#tentative")).to_have_text("<B>ONE</B> TWO")
    page.get_by_label("Type a sentence").press("Home")
    page.keyboard.press("Enter")
    expect(sentences(page)).to_have_text(["<B>ONE</B> TWO THREE"])
    expect(page.locator("#lag")).to_have_text("3.0 words")
    page.get_by_label("Type a sentence").fill(f"first\n\n{'long' * 40}\nthird")
    page.get_by_role("button", name="End the sentence").tap()
    expect(sentences(page)).to_have_text(["THIRD", "LONG" * 40, "FIRST", "<B>ONE</B> TWO THREE"])
    expect(page.get_by_label("Type a sentence")).to_have_value("")
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["viewport"]["width"]


def test_another_sites_page_cannot_open_a_stream(live, new_page):
    other, page = ThreadedServer(Response("another site", mimetype="text/html")), new_page()
    page.goto(f"http://127.0.0.1:{other.port}/")
    other.stop()
    statuses, answer = [], live.site.app.process_response
    live.site.app.process_response = lambda response: statuses.append(response.status_code) or answer(response)
    page.evaluate(
        "(url) => fetch(url, {method: 'POST', mode: 'no-cors', body: '{}'}).catch(() => {})",
        f"http://127.0.0.1:{live.port}/api/streams",
    )
    assert statuses == [403]


def test_the_command_serves_a_real_checkpoint_on_loopback(video_model, new_page, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", PATH)
    command = ["divslt", "serve", video_model, "--port", "0", "--max-upload", "1", "--segmenter", "none"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            address, page = server.stdout.readline().strip(), new_page()
            assert address.startswith("http://127.0.0.1:")
            page.goto(address)
            expect(page.get_by_label("Policy")).to_have_value("none")
            page.set_input_files("#file", write_video(tmp_path / "signs.mp4", "R"))
            expect(page.get_by_text("Alternatives", exact=True).first).to_be_visible()
            body = {"model": page.input_value("#model"), "source": "file", "policy": "none"}
            name = page.request.post(f"{address}/api/streams", data=body).json()["id"]
            assert page.request.post(f"{address}/api/streams/{name}/video", data=bytes(1_000_001)).status == 413
        finally:
            server.terminate()
