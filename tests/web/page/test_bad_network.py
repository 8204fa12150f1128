"""The live page behind a proxy that stalls, resets and answers 502."""

import random
import re
import time

import pytest
from browsers import expect
from proxy import BAD_GATEWAY, LOSE_ANSWER, RESET, STALL
from web.screen import BOTH_KINDS, click, drop, is_ready, sentences, wait_until
from web.signs import write_video

pytestmark = pytest.mark.slow

GAP, CUT = "[not translated]", "[…]"
SCRIPT, SIGNED = ".RG.B.GRB.BR.", ["Red Green", "Blue", "Green Red Blue", "Blue Red"]
TYPED = ["It rains in the north.", "Dr. Lee has no umbrella.", "Is it far?", "Take mine"]
FAULTS = [STALL, RESET, BAD_GATEWAY, LOSE_ANSWER]


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("video") / "signs.mp4", SCRIPT).read_bytes()


def written(page):
    return sentences(page).all_text_contents()[::-1]


def is_offline(page):
    expect(page.get_by_role("alert")).to_contain_text("The server does not answer")


def skip_ahead(page):
    page.locator("#skip").dispatch_event("click")  # also while an upload hides the button


def test_a_stall_is_named_and_the_video_then_goes_on(live, video):
    page = live.open(hasty=True)
    live.proxy.fail(STALL, match="number=5&")
    drop(page, "signs.mp4", video)
    live.proxy.wait_until_struck()
    live.proxy.fail(STALL)
    is_offline(page)
    expect(page.locator("#behind")).to_be_empty()
    wait_until(page, lambda: sum("/play" in line for line in live.proxy.struck) > 2)  # it has been sent again
    live.proxy.mend()
    skip_ahead(page)
    expect(sentences(page)).to_have_text(SIGNED[::-1])
    expect(page.get_by_role("alert")).to_be_empty()


def test_many_cuts_in_an_upload_and_in_a_video_need_one_stream(live, video):
    live.site.restart(streams=1)
    page = live.open(hasty=True)
    padding = (2_100_000).to_bytes(4, "big") + b"free" + bytes(2_100_000 - 8)  # a box that MP4 readers pass over
    for match, fault in (("streams?", LOSE_ANSWER), ("piece", RESET), ("piece", LOSE_ANSWER), ("play", LOSE_ANSWER)):
        struck, times = len(live.proxy.struck), 8 if match == "play" else 3
        live.proxy.fail(fault, match=match, times=times)
        if not struck:
            drop(page, "signs.mp4", video + padding)
        with live.proxy.changed:  # the last of these faults gives way to the next before the page tries again
            live.proxy.changed.wait_for(lambda due=struck + times: len(live.proxy.struck) >= due, timeout=180)
    skip_ahead(page)
    expect(sentences(page)).to_have_text(SIGNED[::-1])
    expect(page.get_by_role("alert")).to_be_empty()


def test_signing_that_a_cut_hid_from_the_model_is_marked_in_the_subtitles_too(live):
    page = live.open(hasty=True)
    click(page, "Start the camera")
    page.wait_for_function(BOTH_KINDS)
    live.proxy.fail(RESET)
    is_offline(page)
    page.wait_for_timeout(3000)
    live.proxy.mend()
    expect(page.get_by_role("alert")).to_be_empty()
    expect(page.locator("#takes .gap").first).to_be_visible()
    page.wait_for_function(BOTH_KINDS)
    click(page, "Stop")
    is_ready(page)
    with page.expect_download() as download:
        click(page, "Save SRT")
    lines = download.value.path().read_text(encoding="utf-8").splitlines()  # our reader leaves out what is in brackets
    for texts in written(page), [line for line in lines if line and not line[0].isdigit()]:
        assert re.search(r"(Red|Green) \[…\] \[not translated\] \[…\] (Red|Green)", " ".join(texts))


@pytest.mark.parametrize(("source", "fault"), [("camera", STALL), ("file", BAD_GATEWAY)])
def test_stop_in_an_outage_keeps_the_committed_words(live, tmp_path, source, fault):
    live.site.restart(streams=1)
    page = live.open(hasty=True)
    if source == "file":
        page.set_input_files("#file", write_video(tmp_path / "long.mp4", "RG" * 28))
    else:
        click(page, "Start the camera")
    page.wait_for_function(BOTH_KINDS)
    live.proxy.fail(fault)
    is_offline(page)
    committed = page.locator("#committed").text_content()
    click(page, "Stop")
    is_ready(page)
    assert (written(page)[-1], committed in " ".join(written(page))) == (GAP, True)
    assert written(page)[-2].endswith(CUT)

    with page.expect_download():
        click(page, "Save SRT")
        is_offline(page)
        live.proxy.mend()
    expect(page.get_by_role("alert")).to_be_empty()
    click(page, "Start the camera")  # the one stream is free again
    page.wait_for_function(BOTH_KINDS)


def test_a_script_that_fails_to_load_is_asked_for_again_under_a_secret_link(live):
    live.site.restart(secret="sesame")
    live.proxy.fail(BAD_GATEWAY, match="machine.js", times=1)
    page = live.open("shouter", hasty=True, query="?token=sesame")
    page.get_by_label("Type a sentence").fill("hello\n")
    expect(sentences(page)).to_have_text(["HELLO"])
    live.site.restart(secret="another")
    page.get_by_label("Type a sentence").fill("again\n")
    expect(page.get_by_role("alert")).to_contain_text("needs its secret link")


class Mishaps:
    """Lets a random mishap befall some of the page's requests to its streams, at the moment when they arrive."""

    def __init__(self, live, page):
        self._live, self._page, self._admit = live, page, live.proxy.admit
        self.due, self.met, self._reloads = [], set(), False
        live.proxy.admit = self._meet

    def plan(self, draw, requests):
        self.due = [None] * requests
        for place in draw.sample(range(requests), 2):
            self.due[place] = draw.choice([*FAULTS, "restart", "reload"])

    def _meet(self, connection):
        self._admit(connection)
        with self._live.proxy.changed:
            mishap = self.due.pop(0) if self.due and connection.line.startswith("POST /api/streams") else None
            self.met.add(mishap)
            if mishap == "restart":
                self._live.site.restart()
            elif mishap:
                self._reloads = self._reloads or mishap == "reload"
                connection.strike(STALL if mishap == "reload" else mishap)

    def wait_until(self, condition):
        """Reload when that is due, and say whether it was. The stalled requests then arrive, late."""
        reloaded, deadline = False, time.monotonic() + 180
        while not self._page.evaluate(f"document.body.dataset.phase === 'ready' && {condition}"):
            assert time.monotonic() < deadline
            if self._reloads:
                reloaded, self._reloads = True, False
                self._page.reload()
            time.sleep(0.03)
        self._live.proxy.mend()
        return reloaded


def test_under_random_mishaps_the_transcript_is_whole_or_marks_its_gaps(live, video, monkeypatch):
    monkeypatch.setattr("fairseq_divslt.web.feeds.time", StepClock())
    page = live.open(hasty=True)
    page.on("dialog", lambda dialog: dialog.accept())
    mishaps, outcomes = Mishaps(live, page), set()
    for seed in range(20):
        draw = random.Random(seed)
        page.select_option("#model", "colours")
        mishaps.plan(draw, 8)
        drop(page, "signs.mp4", video)
        skip_ahead(page)
        reloaded = mishaps.wait_until("true")
        signed = written(page)
        whole = [text for text in signed if CUT not in text and text != GAP]
        assert whole == SIGNED[: len(whole)], seed
        if whole != SIGNED:
            assert reloaded, seed
            assert not signed or signed[-1] == GAP, seed  # a reload during the upload leaves no take at all
            assert all(SIGNED[len(whole)].startswith(cut.removesuffix(f" {CUT}")) for cut in signed[len(whole) : -1])
        outcomes.add((whole == SIGNED, GAP in signed))

        page.select_option("#model", "shouter")
        mishaps.plan(draw, 5)
        page.focus("#typed")
        for part in re.findall(".{1,25}", " ".join(TYPED)):
            page.keyboard.insert_text(part)
        page.keyboard.press("Enter")
        mishaps.wait_until("!document.getElementById('typed').value")
        assert written(page) == [*signed, *map(str.upper, TYPED)], seed
        page.locator("#clear").dispatch_event("click")
    assert mishaps.met >= {*FAULTS, "restart", "reload"}
    assert outcomes >= {(True, False), (False, True)}


class StepClock:
    """Gives a file's feed time for about 25 frames a request, however fast the machine is."""

    now = 0.0

    def monotonic(self):
        self.now += 0.01
        return self.now
