from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from speech_stand_ins import SHOUTED, SUNG, Loudness
from tiny import sign_corpus
from untrained_sign import save_untrained
from web.signs import RATE, ColourReader, Shouter
from web.site import Site

from fairseq_divslt.backends.options import TranslatorOptions
from fairseq_divslt.backends.sign import SignBackend
from fairseq_divslt.simul import loader
from fairseq_divslt.web.models import load_models


@pytest.fixture(scope="package")
def video_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("video-model")
    flags = "--max-target-positions 8 --frame-size 16"
    return save_untrained(sign_corpus(folder, "video", clips=(2, 1, 1)), folder / "model.pt", flags)


@pytest.fixture(scope="package")
def sign_checkpoint(video_model):
    checkpoint = SignBackend(TranslatorOptions(str(video_model)))
    checkpoint.spec, checkpoint.rate = replace(checkpoint.spec, frame_rate=RATE), RATE
    checkpoint.longest_clip = 60 * RATE
    return checkpoint


@pytest.fixture
def site(sign_checkpoint, monkeypatch, tmp_path):
    """The application with the models "colours" and "shouter", whose temporary files go to `site.scratch`."""
    backends = {"colours": ColourReader(sign_checkpoint), "shouter": Shouter()}
    monkeypatch.chdir(tmp_path)  # or the loader would share the models of an earlier test
    monkeypatch.setattr(loader, "load_backend", lambda options: backends[options.checkpoint])
    (tmp_path / "scratch").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "scratch"))
    return Site(load_models(list(backends), "cpu", {}), backends, tmp_path / "scratch")


class Hum:
    """Stands in for a Piper voice, with 10 ms for each character."""

    config = SimpleNamespace(sample_rate=16_000, espeak_voice="en", length_scale=1.0)

    def synthesize(self, text, settings):
        return [SimpleNamespace(audio_float_array=np.full(160 * len(text), 0.1, np.float32))]


@pytest.fixture
def speech_site(monkeypatch, tmp_path):
    """The application with a "listener" of tones, and an "interpreter" that has that in front of it. Both hum."""
    monkeypatch.setattr("fairseq_divslt.simul.sentences.voice._silero", Loudness)
    monkeypatch.setattr("fairseq_divslt.simul.outputs.voice.load_voice", lambda name: Hum())
    (tmp_path / "scratch").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "scratch"))
    (listener,) = load_models([SUNG], "cpu", {"tts_voice": "hum"})
    (interpreter,) = load_models([SHOUTED], "cpu", {"asr_checkpoint": SUNG, "tts_voice": "hum"})
    listener.name, interpreter.name = "listener", "interpreter"
    return Site([listener, interpreter], {}, tmp_path / "scratch")
