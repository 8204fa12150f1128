"""Live captions: pictures, poses or typed text go in, and committed and tentative text comes out. Times are in ms."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from time import perf_counter
from typing import Any

import numpy as np
from PIL import Image

from fairseq_divslt.backends.base import Backend, TextPrefix
from fairseq_divslt.errors import UserError
from fairseq_divslt.media.frames import RawFrame
from fairseq_divslt.simul.policy import Policy
from fairseq_divslt.simul.sentence import Sentence
from fairseq_divslt.simul.source_checks import check_times
from fairseq_divslt.simul.sources.clips import RawUnit
from fairseq_divslt.simul.sources.units import Unit
from fairseq_divslt.simul.stream import Step, Stream
from fairseq_divslt.simul.typed_stream import TypedStream


@dataclass(frozen=True)
class Caption:
    """What one chunk adds to the display. Its times are None for text that came without any."""

    text: str  # newly committed, with any space before it
    tentative: str  # the rest of the latest draft, which replaces that of the caption before
    ends_sentence: bool
    alternatives: tuple[str, ...]  # where the sentence ends: its different translations, best first
    time: float | None  # when the input that led to this caption arrived
    start: float | None  # when its sentence began
    end: float | None  # where the sentence ends: when its last unit did
    seconds: float  # of compute time since the caption before


class Captioner:
    """Holds one live stream, for one thread at a time. Each sentence's end brings its `top` alternatives."""

    def __init__(self, backend: Backend, policy: Policy, top: int = 3) -> None:
        self._typed = None if backend.reads_frames else TypedStream(backend, policy, timed=True)
        self._stream, self._top = self._typed.stream if self._typed else Stream(backend, policy), top
        self._time: float | None = None
        self._last_source: TextPrefix | None = None  # of the sentence that ended last

    @property
    def signing(self) -> bool:
        """Tell whether a sentence has begun and not yet ended."""
        return bool(self._stream.sentence.units)

    @property
    def tentative(self) -> str:
        """Return the rest of the latest draft, which is not committed."""
        return self._stream.tentative

    def set_policy(self, policy: Policy) -> None:
        """Follow `policy` from the next sentence on. Whether the source is `long_form` changes only with the source."""
        self._stream.policy = policy
        if not self.signing:
            self._stream.sentence = Sentence(self._stream.backend, policy)

    def alternatives(self, top: int) -> list[str]:
        """Return the `top` different translations of the sentence that ended last, or none if none has."""
        if top < 1:
            raise UserError(f"ask for at least 1 translation, not {top}.")
        return [] if self._last_source is None else self._stream.backend.alternatives(self._last_source, top)

    def push_picture(self, picture: np.ndarray | Image.Image, time: float) -> list[Caption]:
        """Take a camera's picture, as 8-bit RGB (height, width, 3) or an image. Pictures may come at any rate."""
        if isinstance(picture, np.ndarray):
            if picture.ndim != 3 or picture.shape[2] != 3 or picture.dtype != np.uint8 or not picture.size:
                raise UserError(f"a picture is 8-bit (height, width, 3), and this is {picture.dtype} {picture.shape}.")
            picture = Image.fromarray(picture)
        return self.push_raw(RawFrame(time / 1000, time / 1000, picture))

    def push_frame(self, values: Any, time: float) -> list[Caption]:
        """Take one frame of features, or of the model's keypoints as (points, axes) with NaN where one is unseen."""
        try:
            content = np.array(values, np.float32)
        except (TypeError, ValueError):
            raise UserError("a frame of keypoints or features must be an array of numbers.") from None
        return self.push_raw(RawFrame(time / 1000, time / 1000, content))

    def push_raw(self, raw: RawFrame) -> list[Caption]:
        """Take a frame as a reader of files gives it, whose own times are in seconds."""
        return self.push(RawUnit.of(raw))

    def push(self, unit: Unit, last: bool = False) -> list[Caption]:
        """Take a unit of a source that has been read already, such as a file's frame. The `last` ends the source."""
        if isinstance(unit, RawUnit) and self._typed:
            backend = self._stream.backend
            raise UserError(f"{backend.options.checkpoint} reads {backend.input}, and not frames.")
        self._time = unit.time
        captions = self._captions([self._stream.read(unit, last)])
        if last:
            self.reset()
        return captions

    def push_text(self, text: str, time: float | None = None, complete: bool = True) -> list[Caption]:
        """Take more words or glosses. Unless the text is `complete`, its last word waits for what follows."""
        return self._type(text, time, complete, last=False)

    def finish(self, text: str = "") -> list[Caption]:
        """End the source, after its last `text` if there is any. The next input starts a new one."""
        try:
            if self._typed or text:
                return self._type(text, self._time, complete=True, last=True)
            return self._captions([self._stream.read(None, last=True)])
        finally:
            self.reset()

    def reset(self) -> None:
        """Drop what has been read, as one must after a UserError, and start a new source."""
        (self._typed or self._stream).reset()
        self._time = None

    def close(self) -> None:
        """Free the pose estimator, if one is running."""
        self.reset()

    def _type(self, text: str, time: float | None, complete: bool, last: bool) -> list[Caption]:
        backend = self._stream.backend
        if not self._typed:
            raise UserError(f"{backend.options.checkpoint} reads {backend.input}, and not text.")
        if text.strip():
            check_times(self._stream.policy, timed=time is not None)
        self._time = self._time if time is None else time
        return self._captions(self._typed.steps(text, complete, last, self._time))

    def _captions(self, steps_by_unit: Iterable[list[Step]]) -> list[Caption]:
        """Each list must be taken before the stream reads on, as it says nothing of earlier units."""
        captions = []
        for steps in steps_by_unit:
            sentences = [*self._stream.ended, self._stream.sentence]
            for step in steps:
                captions.append(self._caption(step, sentences.pop(0) if step.ends_sentence else sentences[0]))
            if steps:
                captions[-1] = replace(captions[-1], tentative="" if steps[-1].ends_sentence else self.tentative)
        return captions

    def _caption(self, step: Step, sentence: Sentence) -> Caption:
        began, alternatives, end = perf_counter(), [], None
        first = sentence.units[0]
        if step.ends_sentence:
            self._last_source, end = sentence.source, sentence.units[-1].time
            alternatives = self.alternatives(self._top) if self._top else []
        start, seconds = first.time if first.start is None else first.start, step.seconds + perf_counter() - began
        return Caption(step.text, "", step.ends_sentence, tuple(alternatives), self._time, start, end, seconds)
