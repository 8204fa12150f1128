"""Speaks a stream's committed text with a Piper voice."""

import wave
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from fairseq_divslt.backends.base import Backend
from fairseq_divslt.backends.language_tags import code_of
from fairseq_divslt.errors import UserError, import_extra, logger
from fairseq_divslt.media.audio import Sound
from fairseq_divslt.simul.outputs.events import Event
from fairseq_divslt.text.normalise import STOPS

_PHRASE_ENDS = f"{STOPS},;:，、；："
_LONG_PHRASE = 30  # characters that are spoken without waiting for a mark, if the voice has nothing else to say
_MOST_HASTE, _FAR_BEHIND = 0.25, 4000  # by how much the voice speeds up, once it is so many milliseconds behind


@cache
def load_voice(name: str) -> Any:
    """Load the Piper voice in the file `name`, or else the one of that name in rhasspy/piper-voices."""
    piper, hub, file = import_extra("piper", "voice"), import_extra("huggingface_hub", "voice"), name
    try:
        if not Path(name).is_file():
            region, speaker, quality = name.split("-")
            place = f"{region.partition('_')[0]}/{region}/{speaker}/{quality}/{name}.onnx"
            file, _ = (hub.hf_hub_download("rhasspy/piper-voices", place + end) for end in ("", ".json"))
        return piper.PiperVoice.load(file)
    except Exception as error:  # ONNX Runtime's errors have no other base class
        cure = "Name one such as en_US-ljspeech-medium, or an .onnx file that has its .onnx.json beside it."
        raise UserError(f"cannot load the voice {name} ({str(error).strip().splitlines()[0]}). {cure}") from None


def language_of(voice: str) -> str | None:
    """Return the code of the language that a `voice` speaks."""
    return code_of(load_voice(voice).config.espeak_voice.partition("-")[0])


class Speaker:
    """Says the phrases that one stream of `backend` commits, one after another, in the voice `name`."""

    def __init__(self, name: str, backend: Backend) -> None:
        self.name, self._voice = name, load_voice(name)
        self.rate: int = self._voice.config.sample_rate
        if (writes := code_of(backend.options.target_lang)) and writes != (speaks := language_of(name)):
            logger.warning("warning: the voice %s is for %s, and so mispronounces %s.", name, speaks, writes)
        self.reset()

    def reset(self) -> None:
        """Start on a new source."""
        self._unspoken, self._clock = "", 0.0  # the millisecond at which all that has been said will have been heard

    def add(self, event: Event, with_compute_time: bool = False) -> Sound | None:
        """Take the next event, and return the speech that is now due, which starts when the voice is free."""
        now, text = (with_compute_time and event.done) or event.time, self._unspoken + event.text
        marks = (n for n, mark in enumerate(text, 1) if mark in _PHRASE_ENDS and not text[n : n + 1].isdigit())
        is_all_due = event.ending or (len(text) >= _LONG_PHRASE and self._clock <= now)
        end = len(text) if is_all_due else max(marks, default=0)
        phrase, self._unspoken = text[:end], text[end:]
        if not any(map(str.isalnum, phrase)):
            return None
        start = max(self._clock, now)
        speed = 1 + _MOST_HASTE * min((start - now) / _FAR_BEHIND, 1)
        settings = import_extra("piper", "voice").SynthesisConfig(length_scale=self._voice.config.length_scale / speed)
        parts = [part.audio_float_array for part in self._voice.synthesize(phrase, settings)]
        samples = np.concatenate([np.zeros(0, np.float32), *parts])
        self._clock = start + 1000 * len(samples) / self.rate
        return Sound(samples[:, None], self.rate, start / 1000)


def write_speech(sounds: Iterable[Sound], rate: int, path: Path, start: float = 0) -> None:
    """Write `sounds` as they come, each at its time, to a WAV file that begins at the second `start`."""
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, rate, 0, "NONE", ""))
        for sound in sounds:
            samples = sound.from_time(start + file.getnframes() / rate).samples
            file.writeframes((samples * 32767).astype("<i2").tobytes())
