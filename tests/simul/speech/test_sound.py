"""Sound as a source, with stand-ins for the models."""

import io
import json
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import av
import numpy as np
import pytest
import soundfile
from miniatures import draw_frames, write_video
from simul_runs import instances
from speech_stand_ins import SHOUTED, SUNG, ToneReader, tones

from fairseq_divslt.backends.base import Continuation, Request
from fairseq_divslt.backends.sound import SoundDriver
from fairseq_divslt.cli import main
from fairseq_divslt.errors import UserError
from fairseq_divslt.media.audio import Sound, mono_frame
from fairseq_divslt.simul import LiveTranslator
from fairseq_divslt.simul.loader import ModelLoader
from fairseq_divslt.simul.outputs.events import written
from fairseq_divslt.simul.sentences.finder import Ending
from fairseq_divslt.simul.sources.speech import SoundSource
from fairseq_divslt.simul.stream import Stream

pytestmark = pytest.mark.usefixtures("by_loudness")

TALK, TEXT = (0.96, [1, 2, 3, 4], 2.24, [5, 6, 4], 0.64), "One two three. Four five."
SYSTEM, CASCADE = ["--mt-checkpoint", SUNG], ["--asr-checkpoint", SUNG, "--mt-checkpoint", SHOUTED]


def piped(monkeypatch, data):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(data))))


def stream(**options):
    return Stream(*ModelLoader("cpu").open({"mt_checkpoint": SUNG, **options}))


@pytest.mark.parametrize(("name", "rate", "channels"), [("a.wav", 8000, 1), ("a.flac", 44100, 2), ("a.wav", 48000, 6)])
def test_any_rate_and_number_of_channels_gives_the_same_text_and_length(name, rate, channels, capsys):
    soundfile.write(name, np.tile(tones(*TALK, rate=rate)[:, None], channels) / channels**0.5, rate)
    assert main(["simul", "translate", name, *SYSTEM, "--subtitles", "out.srt"]) == 0
    assert capsys.readouterr().out == f"{TEXT}\n" and "Four five." in Path("out.srt").read_text()
    assert SoundSource(Path(name), name).length == pytest.approx(7200, abs=1)


def test_a_gap_in_the_track_keeps_the_times_of_what_follows():
    with av.open("gap.mka", "w", format="matroska") as file:
        track = file.add_stream("pcm_f32le", 16000, layout="mono")
        for token, second in ((1, 0), (2, 12)):
            frame = mono_frame(tones([token]), 16000)
            frame.pts = 16000 * second
            file.mux(track.encode(frame))
    loud = [unit.start for unit in SoundSource(Path("gap.mka"), "").loaded() if any(unit.value)]
    assert loud == [0, 160, 320, 12000, 12160, 12320]


def test_a_file_that_is_cut_short_keeps_its_first_sentences_and_fails(capsys):
    soundfile.write("a.wav", tones(*TALK), 16000)
    Path("a.wav").write_bytes(Path("a.wav").read_bytes()[: 2 * 16000 * 4])
    assert main(["simul", "translate", "a.wav", *SYSTEM, "--subtitles", "out.srt"]) == 1
    assert "cut short" in capsys.readouterr().err and "three." in Path("out.srt").read_text()
    Path("a.en").write_text(TEXT)
    assert main(["simul", "sweep", "--source", "a.wav", "--references", "a.en", "--out", "sweep", *SYSTEM]) == 1
    assert "cut short" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("mute.mp4", "has no sound"),
        ("junk.mp3", "cannot be read as sound"),
        ("words.srt", "holds words"),
        ("list.txt", "line 2: there is no recording"),
        ("long.wav --one-sentence", "lasts over 30 seconds"),
        ("long.wav --subtitles out.srt", "nothing to translate"),
        ("long.wav --speech-out out.wav", "go together"),
        ("long.wav --asr-policy x", "Give --asr-checkpoint"),
        (f"long.wav --asr-checkpoint {SUNG}", "leave out --asr-checkpoint"),
        ("long.wav --mt-context 2", "no chat model"),
    ],
)
def test_what_cannot_be_translated_is_refused(arguments, message, capsys):
    write_video(Path("mute.mp4"), draw_frames(1))
    soundfile.write("long.wav", tones(31), 16000)
    for name in ("junk.mp3", "words.srt", "list.txt"):
        Path(name).write_text("long.wav\nmissing.wav\n")
    assert main(["simul", "translate", *arguments.split(), *SYSTEM]) == 1
    assert message in capsys.readouterr().err and not Path("out.srt").exists()


def test_a_voice_without_pauses_is_cut_within_the_window_and_no_sound_is_dropped():
    sound = tones([1, 2] * 70)
    soundfile.write("a.wav", sound, 16000, "FLOAT")
    ends = [event for event in stream(segmenter="none").run(SoundSource(Path("a.wav"), "")) if event.ending]
    assert [event.ending for event in ends] == [Ending.LENGTH, Ending.LENGTH, Ending.FOUND]
    assert max(event.end - event.start for event in ends) <= 30_000
    assert b"".join(one for event in ends for one in event.source) == sound.tobytes()


def test_raw_samples_and_python_give_what_a_file_does(monkeypatch, capsys):
    piped(monkeypatch, (tones(*TALK) * 2**15).astype("<i2").tobytes())
    assert main(["simul", "live", *SYSTEM]) == 0
    assert capsys.readouterr().out == "One two three.\nFour five.\n"
    piped(monkeypatch, b"RIFF" + bytes(100))
    assert main(["simul", "live", *SYSTEM]) == 1 and "s16le" in capsys.readouterr().err

    live, sound = LiveTranslator(SUNG), tones(*TALK, rate=44100)
    blocks = np.split(sound, np.sort(np.random.default_rng(0).integers(len(sound), size=40)))
    assert "".join([*(live.read_sound(block, 44100) for block in blocks), live.finish()]) == TEXT
    for wrong in (np.full(99, np.nan), np.ones(99, np.int16)):
        with pytest.raises(UserError, match="sound"):
            live.read_sound(wrong)


def test_a_microphone_is_heard_until_ctrl_c_and_its_last_sentence_is_kept(monkeypatch, capsys):
    class Microphone:
        def __init__(self, rate, channels, callback):
            callback(tones([1, 2], rate=rate)[:, None], 0)

        def __enter__(self):
            return self

        def __exit__(self, *_):
            return False

    def interrupted_when_empty(blocks):
        if blocks.empty():
            raise KeyboardInterrupt
        return blocks.queue.popleft()

    monkeypatch.setitem(sys.modules, "sounddevice", SimpleNamespace(InputStream=Microphone, PortAudioError=OSError))
    monkeypatch.setattr("queue.Queue.get", interrupted_when_empty)
    assert main(["simul", "live", "--microphone", *SYSTEM]) == 0
    assert capsys.readouterr().out == "One two\n"


@pytest.mark.parametrize("options", [{}, {"mt_checkpoint": SHOUTED, "asr_checkpoint": SUNG}])
def test_chunks_grow_on_a_slow_machine_so_the_lag_stays_bounded(options, monkeypatch):
    clock, tokens = [0.0], ToneReader.tokens

    def slowly(self, slices):
        clock[0] += 1  # second, for each chunk of 320 ms
        return tokens(self, slices)

    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])
    backend, policy = ModelLoader("cpu").open({"mt_checkpoint": SUNG, **options})
    monkeypatch.setattr(type((backend.recogniser() if options else stream()).backend), "tokens", slowly)
    lags = []
    for in_real_time in (False, True):
        events = list(Stream(backend, policy, in_real_time).push(Sound(tones(*TALK * 20), 16000)))
        assert written(events).upper() == " ".join([TEXT.upper()] * 20)
        lags.append(max(event.done - event.time for event in events))
    assert lags[0] > 60_000 and lags[1] <= 2200


def test_lag_behind_a_recogniser_counts_from_the_sound_in_a_sweep_as_when_timed(capsys):
    soundfile.write("a.wav", tones(*TALK), 16000)
    Path("a.en").write_text(TEXT.upper())
    test_set = ["--source", "a.wav", "--references", "a.en", *CASCADE, "--asr-policy", "--chunk-ms 480", "--json"]
    for out, more in (("batched", []), ("timed", ["--computation-aware"])):
        assert (
            main(["simul", "sweep", *test_set, "--segmenter", "fixed", "--chunk-size", "1", "--out", out, *more]) == 0
        )
        whole, eager = (instances(Path(one["folder"]))[0] for one in json.loads(capsys.readouterr().out)["results"])
        assert whole["prediction"] == eager["prediction"] == TEXT.upper()
        assert eager["delays"] == [1440, 1920, 2400, 5280, 5760]  # each tone's end
        assert whole["delays"] == [2880] * 3 + [6240] * 2  # each stop's end


def test_a_recognisers_lines_are_piped_in_with_their_times(monkeypatch, capsys):
    lines = b"2600.0000 764 2600  Hello, this\n\n4440.0000 2600 4440  is 2 words\n"
    piped(monkeypatch, lines)
    assert main(["simul", "live", "--mt-checkpoint", SHOUTED, "--chunk-ms", "1000"]) == 0
    assert capsys.readouterr().out == "HELLO, THIS IS 2 WORDS\n"
    piped(monkeypatch, lines + b"no times\n")
    assert main(["simul", "live", "--mt-checkpoint", SHOUTED]) == 1 and "line 4" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("found", "is_cut", "kept"),
    [
        ((1, *[2, 3] * 9), True, (1, 2, 3)),
        ((1, *[2] * 12, 5, 6), False, (1, 2)),
        ((1, 2, 3, 5, 6, 3, 2, 4) * 2, True, (1, 2, 3, 5, 6, 3, 2, 4)),
        ((1, 2, 3, 5, 6, 3, 2, 4) * 2, False, (1, 2, 3, 5, 6, 3, 2, 4) * 2),  # a speaker may say a thing twice
    ],
)
def test_a_loop_is_cut_after_its_first_round(found, is_cut, kept, monkeypatch):
    monkeypatch.setattr(SoundDriver, "__abstractmethods__", frozenset())
    driver = SoundDriver(None)
    driver.spelling = ToneReader.spelling
    search = SimpleNamespace(request=Request(None, (1,), final=True))
    assert driver._spell_out(search, Continuation(found, is_cut=is_cut), 1).tokens == kept


@pytest.mark.parametrize(("transcribes", "sentences"), [("en", 2), (None, 1)])
def test_a_translator_hears_a_sentence_across_a_pause_that_ends_a_transcribers(monkeypatch, transcribes, sentences):
    soundfile.write("a.wav", tones([1, 2, 3], 1.28, [5, 6, 4]), 16000)
    one = stream(segmenter="none")
    monkeypatch.setattr(one.backend, "transcribes", transcribes)
    assert sum(bool(event.ending) for event in one.run(SoundSource(Path("a.wav"), ""))) == sentences


def test_behind_a_recogniser_drafts_that_must_agree_are_two_words_apart():
    def chunk_size(**flags):
        return stream(asr_checkpoint=SUNG, mt_checkpoint=SHOUTED, **flags).policy.segmenter.chunk_size

    assert (chunk_size(), chunk_size(segmenter="local-agreement", chunk_size=1)) == (2, 1)
