"""The live page for a model that hears speech, with a file as Chromium's microphone."""

import re

import numpy as np
import pytest
import soundfile
from browsers import chromium, expect, page_opener
from proxy import RESET
from speech_stand_ins import SENTENCES, VOICE, speak, tones
from web.page.conftest import LiveSite
from web.screen import click, is_ready, saved, sentences, wait_until
from web.site import Site

from fairseq_divslt.web.models import load_models

pytestmark = pytest.mark.slow

# Notes the length of each phrase that has been played to its end.
LISTEN = """() => {
  window.heard = [];
  document.addEventListener("ended", ({ target }) => target.id === "voice" && heard.push(target.duration), true);
}"""


@pytest.fixture
def site(speech_site):
    return speech_site


def microphone(samples, rate, path):
    """Gives Chromium's flags. It plays the file again and again, so a glitch on a loaded machine fails no test."""
    soundfile.write(path, samples, rate, "PCM_16")
    return "--use-fake-device-for-media-stream", f"--use-file-for-fake-audio-capture={path}"


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    path = tmp_path_factory.mktemp("microphone") / "tones.wav"
    with chromium(*microphone(tones([1, 2, 3], 2.4), 16_000, path), "--deny-permission-prompts") as launched:
        yield launched


def test_speech_into_the_microphone_is_captioned_by_whisper_and_spoken(built_once, tmp_path):
    samples, rate = soundfile.read(built_once("spoken", speak) / "0.wav")
    models = load_models(["openai/whisper-tiny"], "cpu", {"mt_source_lang": "en", "tts_voice": VOICE})
    flags = microphone(np.concatenate([np.zeros(3 * rate), samples]), rate, tmp_path / "speech.wav")
    site = Site(models, {}, None)
    with chromium(*flags) as browser, page_opener(browser, []) as new_page, LiveSite(site, new_page) as live:
        page = live.open(models[0].name, allows="microphone")
        page.evaluate(LISTEN)
        expect(page.get_by_label("Chunk")).to_have_value("960")
        click(page, "Start the microphone")
        expect(sentences(page).filter(has_text=SENTENCES[0]).first).to_be_visible()
        click(page, "Stop")
        is_ready(page)
        assert SENTENCES[0] in [cue.text for cue in saved(page, "SRT")[1]]
        page.wait_for_function("() => heard.reduce((sum, seconds) => sum + seconds, 0) > 1")


def test_a_short_outage_loses_no_sound_and_a_restart_is_marked(live):
    live.site.models[0].speaker = None  # or the browser would filter the tones for echoes
    page = live.open("listener", allows=None, hasty=True)
    click(page, "Start the microphone")
    expect(page.get_by_role("alert")).to_contain_text("The microphone was refused")
    page.context.grant_permissions(["microphone"])
    sent = []
    page.on("request", lambda request: "/parts?" in request.url and sent.extend(request.post_data_json["parts"]))
    click(page, "Start the microphone")
    expect(sentences(page).filter(has_text="One two three").first).to_be_visible()
    live.proxy.fail(RESET)
    expect(page.get_by_role("alert")).to_contain_text("The server does not answer")
    cut_at = sent[-1]["end"]
    page.wait_for_timeout(2500)  # longer than a picture may wait
    live.proxy.mend()
    wait_until(page, lambda: sent[-1]["end"] > cut_at + 3000)
    assert sorted({part["start"] for part in sent})[1:] == sorted({part["end"] for part in sent})[:-1]
    expect(page.locator("#takes .gap")).to_have_count(0)

    live.site.restart()
    expect(page.locator("#takes .gap")).to_have_count(1)
    expect(sentences(page).first).to_have_text(re.compile("One two three$"))
    click(page, "Stop")
    is_ready(page)
    expect(page.get_by_role("button", name="Start the microphone")).to_be_focused()
    wait_until(page, lambda: not len(live.site.streams))


def test_a_sound_file_plays_under_the_voice_and_a_restart_behind_a_recogniser_is_marked(live, tmp_path):
    soundfile.write(tmp_path / "talk.flac", tones([1, 2, 4], 300, [5, 6, 4], 1), 16_000)
    page = live.open("interpreter")
    page.evaluate(LISTEN)
    with page.expect_file_chooser() as chooser:
        click(page, "Choose a recording")
    chooser.value.set_files(tmp_path / "talk.flac")
    expect(sentences(page)).to_have_text(["ONE TWO."])
    page.wait_for_function("() => heard.length")
    playing = "() => ((video) => !video.muted && video.currentTime > 0 && video.volume)(window.video)"
    assert page.wait_for_function(playing).json_value() < 1
    page.get_by_label("Speak it").uncheck()
    page.wait_for_function(f"() => ({playing})() === 1")
    live.site.restart()
    click(page, "Skip ahead")
    expect(sentences(page)).to_have_text(["FOUR FIVE.", "[not translated]", "ONE TWO."])
    is_ready(page)
    assert page.evaluate("heard.length") == 1
