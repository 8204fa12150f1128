"""Simultaneous translation from Python: words, frames or sound go in, and text comes out as it is committed."""

from functools import cache
from os import PathLike
from typing import Any

import numpy as np

from fairseq_divslt.backends.options import check_top, flag_of
from fairseq_divslt.errors import UserError
from fairseq_divslt.media.audio import SPEECH_RATE, Sound
from fairseq_divslt.simul.flags import stream_options
from fairseq_divslt.simul.loader import ModelLoader
from fairseq_divslt.simul.outputs.events import written
from fairseq_divslt.simul.sources.base import Tick
from fairseq_divslt.simul.stream import Stream

_loader_for = cache(ModelLoader)  # by device


class LiveTranslator:
    """One stream of text, signing or speech. The `options` are the agent's flags, as in `chunk_size=2`.

    Joined together, the texts that the methods return are the translation. After a UserError, the next call starts a
    new source. Translators with the same model, `mt_` options and device share one loaded copy of it. Each may run in
    a thread of its own.
    """

    def __init__(self, mt_checkpoint: str | PathLike[str], *, device: str = "cpu", **options: Any) -> None:
        self._stream = Stream(*_loader_for(device).open(_flag_values(options) | {"mt_checkpoint": mt_checkpoint}))
        self._ended: Any = None  # the source of the sentence that ended last

    @property
    def tentative(self) -> str:
        """The rest of the latest draft. It follows the committed text, and may yet change."""
        return self._stream.tentative

    def read(self, words: str, time_ms: float | None = None) -> str:
        """Take one or more whole words or glosses, and return the text that they let us commit, which is often none."""
        return self._push(words, time_ms)

    def read_frame(self, frame: Any, time_ms: float) -> str:
        """Take a sign model's next frame, and return the text that it lets us commit.

        The frame is a picture, as a Pillow image or 8-bit RGB (height, width, 3), or the model's keypoints or features.
        """
        return self._push(frame, time_ms)

    def read_sound(self, samples: Any, rate: int = SPEECH_RATE) -> str:
        """Take the next speech, as floats (samples) or (samples, channels), and return the text that it commits."""
        if (samples := np.asarray(samples)).dtype.kind != "f" or samples.ndim not in (1, 2) or rate < 1:
            raise UserError("sound is floats from -1 to 1, as (samples) or (samples, channels), at a positive rate.")
        return self._push(Sound(samples, rate))

    def tick(self, time_ms: float) -> str:
        """Say that it is now `time_ms`, and nothing has arrived. Return the rest of a sentence that this pause ends."""
        return self._push(Tick(time_ms))

    def finish(self, words: str = "") -> str:
        """Take the last words of the source, if any are left, and return the rest of its translation."""
        return self._push(words or None, last=True)

    def alternatives(self, top: int = 3) -> list[str]:
        """Return `top` different translations of the sentence that ended last, best first, whatever was committed."""
        check_top(top)
        return [] if self._ended is None else self._stream.backend.alternatives(self._ended, top)

    def _push(self, given: Any, time: float | None = None, last: bool = False) -> str:
        try:
            events = list(self._stream.push(given, time, last=last))
        except UserError:
            self._stream.start()
            raise
        self._ended = next((event.source for event in reversed(events) if event.ending), self._ended)
        return written(events)


def _flag_values(options: dict[str, Any]) -> dict[str, Any]:
    """Return Python keywords as the values of the agent's flags, or raise a UserError for one that is no flag."""
    values = {name: value for name, value in options.items() if value is not None and value is not False}
    known = {declared.name: declared for declared in stream_options(values)}
    values |= {name: False for name in known if known[name].default is True and options.get(name) is False}
    if unknown := sorted(values.keys() - known.keys()):
        raise UserError(f"there is no option {unknown[0]}, as the agent has no flag {flag_of(unknown[0])}.")
    return values
