"""The live page in Chromium. The tests wait for states, and never for times."""

import re
import socket
import subprocess
import threading

import pytest
from browsers import LONGEST_WAIT_MS, PHONE, ThreadedServer, expect
from flask import Response
from support import PATH
from web.screen import BOTH_KINDS, click, drop, is_ready, paste, saved, sentences, wait_until
from web.signs import MARKUP, write_video

pytestmark = pytest.mark.slow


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
    expect(page.get_by_role("button", name="Start the camera")).to_be_focused()
    written = " ".join(reversed(sentences(page).all_text_contents()))
    announced = page.get_by_role("log").locator("p").all_text_contents()
    assert committed in written
    assert announced
    assert all(words in written for words in announced)
    assert "guess" not in written
    wait_until(page, lambda: not len(live.site.streams))


def test_a_machine_that_falls_behind_says_so_and_drops_pictures(live):
    page, may_go_on = live.open(), threading.Event()
    live.site.backends["colours"].before_answering = lambda: may_go_on.wait(LONGEST_WAIT_MS / 1000)
    click(page, "Start the camera")
    expect(page.locator("#behind")).to_contain_text("pictures are skipped")
    expect(page.locator("#activity")).not_to_have_text("Waiting for the camera")
    with page.expect_request("**/parts?*") as sent:
        may_go_on.set()
    times = [picture["start"] for picture in sent.value.post_data_json["parts"]]
    assert times[-1] - times[0] <= 2000
    expect(page.get_by_role("alert")).to_be_empty()


def test_after_a_refused_camera_a_bad_file_and_an_oversized_one_a_good_file_is_subtitled(live, tmp_path):
    live.stop()
    live.start(upload_bytes=1_000_000)
    page = live.open(allows=None)
    click(page, "Start the camera")
    expect(page.get_by_role("alert")).to_contain_text("The camera was refused")
    for name, content, message in (
        ("<b>notes.mp4", b"no video", "<b>notes.mp4: This is not a video"),
        ("large.mp4", bytes(1_000_001), "large.mp4 has 2 MB, and the limit is 1 MB"),
        ("still.mp4", write_video(tmp_path / "still.mp4", ".").read_bytes(), "No signing was found in still.mp4"),
    ):
        page.set_input_files("#file", {"name": name, "mimeType": "video/mp4", "buffer": content})
        expect(page.get_by_role("alert")).to_contain_text(message)

    page.get_by_role("button", name="Choose a video").focus()
    drop(page, "signs.mp4", write_video(tmp_path / "signs.mp4", ".RG..B.").read_bytes())
    expect(sentences(page)).to_have_text(["Blue", "Red Green"])
    is_ready(page)
    expect(page.get_by_role("alert")).to_be_empty()
    expect(page.get_by_role("button", name="Play again")).to_be_focused()
    page.get_by_role("radio", name=MARKUP).check()
    expect(page.locator("#committed")).to_have_text(MARKUP)
    page.reload()
    expect(sentences(page)).to_have_text([MARKUP, "Red Green"])
    expect(page.locator("#takes img")).to_have_count(0)
    name, (first, second) = saved(page, "SRT")
    assert (name, first.text, "onerror" in second.text) == ("signs.srt", "Red Green", True)
    assert (first.start, first.end, second.start) == pytest.approx((1, 3, 5), abs=0.4)
    page.once("dialog", lambda dialog: dialog.accept())
    click(page, "Clear")
    page.reload()
    is_ready(page)
    expect(sentences(page)).to_have_count(0)


def test_a_file_that_is_no_video_leaves_the_one_that_plays_alone(live, tmp_path):
    page = live.open()
    page.set_input_files("#file", write_video(tmp_path / "long.mp4", "RG" * 28))
    page.wait_for_function(BOTH_KINDS)
    click(page, "Pause")
    drop(page, "notes.txt", b"no video")
    expect(page.get_by_role("alert")).to_contain_text("notes.txt: This is not a video")
    expect(page.locator("#activity")).to_have_text("Paused")
    expect(sentences(page)).to_have_count(0)
    drop(page, "blue.mp4", write_video(tmp_path / "blue.mp4", "B").read_bytes())
    expect(sentences(page)).to_have_text(["Blue", re.compile(r"^Red[ \w]* \[…\]$")])
    expect(page.get_by_role("alert")).to_be_empty()


def test_a_message_goes_with_its_cause_and_a_policy_keeps_its_latency(live):
    page = live.open("shouter")
    drop(page, "a.mp4", b"video")
    expect(page.get_by_role("alert")).to_contain_text("reads typed text")
    page.get_by_label("Chunk").fill("7")
    expect(page.get_by_role("alert")).to_be_empty()
    page.get_by_label("Policy").select_option("fixed")
    page.get_by_label("Chunk").fill("9")
    page.get_by_label("Policy").select_option("local-agreement")
    expect(page.get_by_label("Chunk")).to_have_value("7")
    page.get_by_label("Policy").select_option("fixed")
    page.reload()
    expect(page.get_by_label("Chunk")).to_have_value("9")


def test_an_unsure_sentence_is_marked_until_a_wording_is_chosen(live):
    page = live.open("shouter")
    page.get_by_label("Type a sentence").press_sequentially("yes\nperhaps\n", delay=10)
    expect(sentences(page)).to_have_text(["PERHAPS [?]", "YES"])
    expect(page.locator("#committed")).to_have_text("PERHAPS [?]")
    expect(page.locator("#takes .facts").first).to_contain_text("the model is unsure")
    with page.expect_download() as download:
        click(page, "Save SRT")
    assert "PERHAPS [?]" in download.value.path().read_text()
    page.get_by_label("Perhaps", exact=True).check()
    expect(sentences(page)).to_have_text(["Perhaps", "YES"])


def test_each_sentence_of_a_typed_line_enters_the_transcript_as_it_ends(live):
    page = live.open("shouter")
    box = page.get_by_label("Type a sentence")
    box.press_sequentially("It rains here. Take an ", delay=10)
    expect(sentences(page)).to_have_text(["IT RAINS HERE."])
    expect(box).to_have_value("Take an ")
    box.press_sequentially("umbrella.\n", delay=10)
    expect(page.locator("#takes .source")).to_have_text(["Take an umbrella.", "It rains here."])
    with page.expect_request("**/subtitles?*") as sent:
        assert [cue.text for cue in saved(page, "SRT")[1]] == ["IT RAINS HERE.", "TAKE AN UMBRELLA."]
    first, second = sent.value.post_data_json["sentences"]
    assert first["start"] + 100 < first["end"] < second["start"] < second["end"] - 100


@pytest.mark.parametrize(
    ("pasted", "expected"),
    [
        (
            "Weather\r\nIt will rain in the north of\r\nEngland, and the trans-\r\nlation says so. Take a\r\ncoat.",
            ["Weather", "It will rain in the north of England, and the translation says so.", "Take a coat."],
        ),
        ("Good morning\nHow are you\n", ["Good morning", "How are you"]),
        ("明日は雨が\n降ります。傘が\n要ります。", ["明日は雨が降ります。", "傘が要ります。"]),
        (None, [f"Sentence {number} has {'a' * 200} in it." for number in range(25)]),
    ],
    ids=["wrapped", "list", "japanese", "long"],
)
def test_pasted_text_gives_its_sentences(live, pasted, expected):
    page = live.open("shouter", hasty=True)
    paste(page, pasted or " ".join(expected))
    expect(page.locator("#takes .source")).to_have_text(expected[::-1])
    expect(sentences(page)).to_have_text([sentence.upper() for sentence in expected[::-1]])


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
    typist.get_by_label("Type a sentence").press_sequentially("and after\n")
    for page in (signer, typist):
        expect(page.get_by_role("alert")).to_contain_text("The server does not answer")
    live.start(streams=2)
    expect(sentences(typist)).to_have_text(["TYPED BEFORE AND AFTER"])
    expect(signer.get_by_role("alert")).to_be_empty()
    signer.wait_for_function(BOTH_KINDS)
    marked = " ".join(reversed(sentences(signer).all_text_contents()))
    assert re.search(r"(Red|Green) \[…\] \[not translated\]", marked)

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
    page.get_by_label("Type a sentence").fill(f"first\n\n{'long' * 40}\n\nthird")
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


def test_the_command_serves_a_real_checkpoint_under_a_secret_link(video_model, new_page, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", PATH)
    command = ["divslt", "serve", video_model, "--port", "0", "--idle-after", "3", "--segmenter", "none"]
    with socket.create_server(("127.0.0.1", 0)) as free:
        command[4] = str(port := free.getsockname()[1])
    command += ["--url", f"http://127.0.0.1:{port}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            address, page = server.stdout.readline().strip(), new_page()
            assert address.startswith(f"http://127.0.0.1:{port}/?token=")
            assert page.goto(address.partition("?")[0]).status == 403
            stalled = socket.create_connection(("127.0.0.1", port), timeout=60)
            stalled.sendall(b"POST /api/streams HTTP/1.1\r\nContent-Length: 1000\r\n\r\nhalf")
            page.goto(address)
            expect(page.get_by_label("Policy")).to_have_value("none")
            page.set_input_files("#file", write_video(tmp_path / "signs.mp4", "R"))
            expect(page.get_by_text("Alternatives", exact=True).first).to_be_visible()
            with stalled:
                assert stalled.recv(1) == b""
        finally:
            server.terminate()
