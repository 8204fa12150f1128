"""Finds the sentences of speech: by the pauses of a voice, or among the words that a recogniser writes."""

from collections import deque
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from importlib.metadata import PackageNotFoundError, distribution
from typing import Any

import numpy as np

from fairseq_divslt.backends.base import Unit
from fairseq_divslt.errors import UserError, import_extra
from fairseq_divslt.media.audio import SLICE_MS, SPEECH_RATE, Voiced
from fairseq_divslt.simul.outputs.events import Event
from fairseq_divslt.simul.sentences.finder import Ending, Finder, Piece
from fairseq_divslt.simul.sentences.stops import Stop, stop_of
from fairseq_divslt.simul.sources.units import line_units

LONGEST_SOUND = 30_000  # milliseconds in one sentence, which is all that Whisper's window holds
_WINDOW, _CONTEXT = 512, 64  # the samples that Silero judges at once, and those before them that it also takes
_WINDOW_MS = 1000 * _WINDOW // SPEECH_RATE
_ONSET, _OFFSET = 0.5, 0.35  # probabilities of speech above which a voice starts, and below which it stops
_SHORTEST_VOICE = 160  # milliseconds that start a sentence
_LEAD = 4  # slices that a sentence starts with, so that it has the sound before its voice was noticed
# The longer a sentence has lasted, the shorter is the pause that ends it. Both are in milliseconds.
_LENGTHS, _PAUSES = (4000, 10_000, 18_000, 24_000), (800, 400, 160, _WINDOW_MS)
_TRANSLATORS_PAUSES = (2000, 1600, 400, _WINDOW_MS)  # a cut within a sentence harms a translation, but no transcript


@cache
def _silero() -> Any:
    """Open Silero VAD's weights. Its package is not imported, since that would set torch to one thread."""
    runtime = import_extra("onnxruntime", "speech")
    try:
        weights = distribution("silero-vad").locate_file("silero_vad/data/silero_vad_16k_sequence.onnx")
    except PackageNotFoundError:
        raise UserError('this needs silero-vad: run pip install ".[speech]" in your clone of fairseq-divslt') from None
    options = runtime.SessionOptions()
    options.inter_op_num_threads = options.intra_op_num_threads = 1
    return runtime.InferenceSession(str(weights), options, ["CPUExecutionProvider"])


class WholeSound(Finder):
    """Takes all the sound for one sentence, with or without a voice."""

    def read(self, unit: Unit | None, last: bool) -> list[Piece]:
        self.check_length((unit and unit.time) or 0, "the source")
        return super().read(unit, last)

    @staticmethod
    def check_length(milliseconds: float, name: str) -> None:
        """Refuse the sound `name` if it lasts too long for one sentence."""
        if milliseconds > LONGEST_SOUND:
            raise UserError(f"{name} lasts over {LONGEST_SOUND // 1000} seconds. Omit --one-sentence.")


class VoiceFinder(Finder):
    """Leaves out sound without a voice, and ends a sentence at a pause. So a talk of any length takes flat memory."""

    def __init__(self, transcribes: bool) -> None:
        self._pauses = _PAUSES if transcribes else _TRANSLATORS_PAUSES
        self._model, self._before = _silero(), np.zeros(_CONTEXT, np.float32)
        self._state = dict.fromkeys("hc", np.zeros((1, 1, 128), np.float32))
        self._held: deque[Unit] = deque(maxlen=_LEAD)
        self._voiced = self._silent = self._length = 0  # milliseconds: of voice or silence on end; of the sentence

    def read(self, unit: Unit | None, last: bool) -> list[Piece]:
        if unit is None:
            return [(None, Ending.FOUND)]
        is_voiced = self._listen(unit.value) >= _SHORTEST_VOICE
        self._held.append(replace(unit, value=Voiced(unit.value)) if is_voiced else unit)
        if not (is_voiced or self._length):
            return []
        pieces: list[Piece] = [(held, None) for held in self._held]
        self._held.clear()
        self._length += SLICE_MS * len(pieces)
        is_found = last or self._silent >= np.interp(self._length, _LENGTHS, self._pauses)
        if is_found or self._length + SLICE_MS > LONGEST_SOUND:
            pieces[-1], self._length = (pieces[-1][0], Ending.FOUND if is_found else Ending.LENGTH), 0
        return pieces

    def _listen(self, sound: bytes) -> int:
        """Judge the next slice, and return the longest that a voice has lasted at any moment of it."""
        samples = np.frombuffer(sound, np.float32)
        samples = np.concatenate([self._before, samples, np.zeros(-len(samples) % _WINDOW, np.float32)])
        windows = np.lib.stride_tricks.sliding_window_view(samples, _CONTEXT + _WINDOW)[::_WINDOW].copy()
        chances, *state = self._model.run(["speech_probs", "hn", "cn"], {"input": windows, **self._state})
        self._state, self._before, longest = dict(zip("hc", state, strict=True)), samples[-_CONTEXT:], 0
        for chance in chances.flat:
            is_voiced = chance >= (_OFFSET if self._voiced else _ONSET)
            self._voiced, self._silent = (self._voiced + _WINDOW_MS, 0) if is_voiced else (0, self._silent + _WINDOW_MS)
            longest = max(longest, self._voiced)
        return longest


class RecognisedWords(Finder):
    """Turns sound into the words that `recognise` commits, and passes them through the `finder` of text.

    A word arrives when it is committed, so lag counts from the sound. A sweep has recognised the sound already.
    """

    def __init__(self, recognise: Callable[..., list[Event]], finder: Finder, by_character: bool) -> None:
        self._recognise, self._finder, self._by_character = recognise, finder, by_character
        self._latest, self._is_pause = "", True  # the last word; and whether the recogniser's sentence has ended
        self._heard = 0.0  # the millisecond at which the sound behind that word ended

    def read(self, unit: Unit | None, last: bool) -> list[Piece]:
        is_known, pieces = unit and isinstance(unit.value, list), []
        for event in unit.value if unit and is_known else self._recognise(unit, last, self.is_behind):
            words, start = line_units(event.text, self._by_character), max(event.start, self._heard)
            self._heard = event.end if words else self._heard
            for number, word in enumerate(words):
                spaced = word.spaced and (number > 0 or event.text[0].isspace())
                self._latest = word.text if spaced else self._latest + word.text
                is_end = bool(event.ending) and number + 1 == len(words) and self._ends_sentence(last)
                pieces += self._finder.read(replace(word, spaced=spaced, time=event.time, start=start), is_end)
            self._is_pause = bool(event.ending)
            if event.ending and not words and self._ends_sentence(last):
                pieces += self._finder.read(None, True)
        if last:
            return pieces + self._finder.read(None, True)
        return pieces + (self._finder.tick(unit.time or 0) if unit and self._is_pause else [])

    def _ends_sentence(self, last: bool) -> bool:
        """Tell whether a pause confirms a stop, unless all the sound is to be one sentence."""
        return last or (type(self._finder) is not Finder and stop_of(self._latest, None, True) is not Stop.NONE)
