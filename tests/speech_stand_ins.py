"""Speech for tests: tones that a stand-in hears as words, and sentences that Piper speaks."""

import numpy as np
import pytest
import soundfile

from fairseq_divslt.backends.base import Backend, Continuation, OpenSource
from fairseq_divslt.backends.spelling import Spelling

WORDS = ["", " One", " two", " three", ".", " Four", " five"]
SUNG = f"{__file__}:ToneReader"
SHOUTED = f"{__file__}:Shouter"
VOICE = "en_US-ljspeech-medium"
SENTENCES = ["The children are playing in the garden.", "We will travel to the city by train tomorrow."]


def tones(*parts, rate=16_000):
    """Each part is seconds of silence, or a list of tokens, each of which is a tone of 480 ms and 250 Hz a number."""
    times = np.arange(round(0.48 * rate)) / rate
    sounds = [
        np.concatenate([0.5 * np.sin(2 * np.pi * 250 * token * times) for token in part])
        if isinstance(part, list)
        else np.zeros(round(part * rate))
        for part in parts
    ]
    return np.concatenate(sounds).astype(np.float32)


class Loudness:
    """Stands in for Silero: whatever is loud is a voice."""

    def run(self, outputs, inputs):
        return (inputs["input"][:, 64:].std(1) > 0.1).astype(float), inputs["h"], inputs["c"]


class Slices(OpenSource):
    def prefix(self, units, final):
        return tuple(unit.value for unit in units)


class ToneReader(Backend):
    input, is_continuous, unit_text = "speech", True, None
    spelling = Spelling([word.encode() for word in WORDS], [0])

    def open_source(self):
        return Slices()

    def extend(self, requests):
        return [Continuation(self.tokens(request.source)) for request in requests]

    def tokens(self, slices):
        sounds = [sound for sound in (np.frombuffer(one, np.float32) for one in slices) if len(sound) == 2560]
        heard = [round(np.abs(np.fft.rfft(sound)).argmax() / 40) for sound in sounds if sound.std() > 0.3]
        return tuple(token for token, before in zip(heard, [0, *heard], strict=False) if token != before)


class Shouter(Backend):
    """Translates text into capitals, letter by letter."""

    spelling = Spelling([b"", *(f" {chr(n)}".encode() for n in range(1, 128)), *(bytes([n]) for n in range(128))], [0])

    def extend(self, requests):
        texts = [request.source.text.upper().split() for request in requests]
        spelled = [[ord(c) + 128 * bool(n) for word in text for n, c in enumerate(word)] for text in texts]
        return [Continuation(tuple(tokens)) for tokens in spelled]


def speak(folder):
    """Write each of the sentences as `N.wav`, and all of them with pauses as `talk.wav`, with the lists for a sweep."""
    piper = pytest.importorskip("piper")
    from fairseq_divslt.simul.outputs.voice import load_voice

    voice, steady = load_voice(VOICE), piper.SynthesisConfig(noise_scale=0, noise_w_scale=0)
    rate, talk = voice.config.sample_rate, []
    for number, text in enumerate(SENTENCES):
        talk += [np.zeros(rate), *(part.audio_float_array for part in voice.synthesize(text, steady))]
        soundfile.write(folder / f"{number}.wav", talk[-1], rate)
    soundfile.write(folder / "talk.wav", np.concatenate(talk), rate)
    (folder / "clips.txt").write_text("0.wav\n1.wav\n")
    (folder / "clips.en").write_text("".join(f"{text}\n" for text in SENTENCES))
