"""The page's server for a model that hears speech, by itself or through a recogniser."""

import base64
import io
import random

import numpy as np
import pytest
import soundfile
from speech_stand_ins import ToneReader, tones
from web.signs import write_video
from web.site import part, texts

from fairseq_divslt.cli import main

TALK = [1, [1, 2, 3, 4], 3, [5, 6, 4], 1]
SAID = {"listener": ["One two three.", "Four five."], "interpreter": ["ONE TWO THREE.", "FOUR FIVE."]}


def hear(tab, samples, start=0, rate=16_000, ends=False, at_once=1):
    """Send tenths of a second, `at_once` in a request. Give the last update, with the sentences and speech of all."""
    pieces = (samples * 32767).astype("<i2")[: len(samples) // (rate // 10) * (rate // 10)].reshape(-1, rate // 10)
    sent = [part(start + 100 * n, base64.b64encode(p).decode(), start + 100 * n + 100) for n, p in enumerate(pieces)]
    firsts = range(0, len(sent), at_once)
    updates = [tab.post("parts", parts=sent[n : n + at_once], ends=ends and n == firsts[-1]).json for n in firsts]
    return updates[-1] | {key: [one for update in updates for one in update[key]] for key in ("finished", "speech")}


def recording(form="WAV", rate=44_100):
    soundfile.write(content := io.BytesIO(), np.stack([tones(*TALK, rate=rate)] * 2, 1), rate, format=form)
    return content.getvalue()


@pytest.mark.parametrize("model", SAID)
@pytest.mark.parametrize("seed", range(3))
def test_a_microphone_gives_its_sentences_at_any_rate_and_pace(speech_site, model, seed):
    rate, at_once = [16_000, 44_100, 48_000][seed], random.Random(seed).randint(1, 64)
    update = hear(speech_site.listen("device", model), tones(*TALK, rate=rate), 0, rate, True, at_once)
    assert texts(update) == SAID[model]


def test_words_come_while_the_speech_goes_on(speech_site):
    update = hear(speech_site.listen("device"), tones(1, [1, 2, 3, 5, 6]))
    assert update["caption"]["committed"].startswith("One two")
    assert (update["start"], texts(update)) == (pytest.approx(800, abs=250), [])


def test_sound_that_has_waited_is_translated_at_once(speech_site, monkeypatch):
    asked, extend = [], ToneReader.extend
    monkeypatch.setattr(type(speech_site.models[0].backend), "extend", lambda *given: asked.append(1) or extend(*given))
    counts = []
    for at_once in (1, 64):
        hear(speech_site.listen("device"), tones([1, 2, 3, 5, 6] * 2), at_once=at_once)
        counts.append(len(asked) - sum(counts))
    assert counts[1] == 1 < counts[0] / 3


def test_a_gap_ends_the_sentence_and_later_ones_keep_the_pages_time(speech_site):
    tab = speech_site.listen("device")
    hear(tab, tones([1, 2]), start=5000)
    first, second = hear(tab, tones([5, 6], 3), start=60_000)["finished"]
    assert (first["text"], second["text"]) == ("One two", "Four five")
    assert (first["start"], first["end"], second["start"]) == (5000, 5800, 60_000)


@pytest.mark.parametrize(("size", "end"), [(3201, 100), (3200, 0), (3200, 1000), (3200, 2), (0, 100)])
def test_bad_sound_is_refused_with_the_cause(speech_site, size, end):
    sent = [part(0, base64.b64encode(bytes(size)).decode(), end)]
    assert "16-bit samples" in speech_site.listen("device").post("parts", parts=sent, ends=False).json["message"]


@pytest.mark.parametrize("model", SAID)
def test_a_file_is_heard_as_far_as_it_has_played(speech_site, model):
    tab = speech_site.listen("file", model)
    assert tab.upload(recording("FLAC")).json == {"duration": pytest.approx(8360)}
    assert texts(tab.play(until=2000, picture=True)) == []
    assert (texts(tab.play()), list(speech_site.scratch.iterdir())) == (SAID[model], [])


def test_a_file_goes_on_from_its_last_sentence_in_a_new_stream(speech_site):
    whole, resumed = speech_site.listen("file"), speech_site.listen("file")
    whole.upload(recording())
    first, second = whole.play()["finished"]
    resumed.upload(recording(), start=first["end"])
    assert resumed.play()["finished"] == [second]


def test_a_file_that_is_cut_short_keeps_its_sentences_and_a_silent_film_is_refused(speech_site, tmp_path):
    tab, content = speech_site.listen("file"), recording()
    tab.upload(content[: len(content) // 2])
    update = tab.play()
    assert texts(update) == SAID["listener"][:1]
    assert update["problem"].startswith("It cannot be read as sound after 4.2 seconds")
    (other := tmp_path / "other.wav").write_bytes(content)
    for content, message in (
        (write_video(tmp_path / "signs.mp4", "R").read_bytes(), "It has no sound"),
        (b"notes", "This is not a recording"),
        (f"{other}\n".encode(), "This is not a recording"),
        (f"ffconcat version 1.0\nfile {other}\n".encode(), "This is not a recording"),
    ):
        assert speech_site.listen("file").upload(content).json["message"].startswith(message)
    assert speech_site.open("text", model="listener").json["message"] == "listener reads speech."


def test_each_tab_that_asks_for_the_voice_gets_its_own_phrases(speech_site):
    one, other, silent = (speech_site.listen("device") for _ in range(3))
    one.query = other.query = "&speaks=true"
    for tab in (one, other):
        phrases = [soundfile.read(io.BytesIO(base64.b64decode(wav))) for wav in hear(tab, tones(*TALK))["speech"]]
        assert [len(samples) / rate for samples, rate in phrases] == pytest.approx([0.14, 0.11])
    assert hear(silent, tones(*TALK))["speech"] == []


def test_the_command_takes_a_recogniser_and_a_voice(speech_site, monkeypatch):
    offers = []
    monkeypatch.setattr("fairseq_divslt.web.server.serve", lambda models, *_: offers.append(models[0].describe()))
    model, recogniser = (speech_site.models[n].backend.options.checkpoint for n in (1, 0))
    assert main(["serve", model, "--asr-checkpoint", recogniser, "--tts-voice", "hum", "--port", "0"]) == 0
    assert [offers[0][key] for key in ("reads", "hasVoice", "hasRecogniser")] == ["speech", True, True]
