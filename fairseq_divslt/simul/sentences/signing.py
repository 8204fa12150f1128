"""Turns the raw frames of signing into a model's frames, and finds the sentences among them."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from fairseq_divslt.backends.base import Unit
from fairseq_divslt.corpora.sign.new_clips import FrameReader
from fairseq_divslt.errors import UserError
from fairseq_divslt.media.frames import USUAL_RATE, Frame, RawFrame
from fairseq_divslt.media.pauses import Activity, Found, MotionMeter, Pauses, PauseWatcher, starts_at_rest
from fairseq_divslt.simul.sentences.finder import Ending, Finder, Piece

if TYPE_CHECKING:
    from fairseq_divslt.backends.sign import SignBackend

SHORTEST_JUDGED = 1000  # milliseconds; a shorter clip may hold a sign, though it shows no motion
_CLIP_BOUNDS = 3000, 120_000  # milliseconds up to which a source is always a clip, and beyond which it never is
_FAR_LONGER, _LONGEST_SENTENCE = 2, 1.5  # times the longest clip in training: a recording, and where a sentence is cut
_LEAST_LONGEST = 2.0  # seconds before which no sentence is cut by its length
_LIKELY_END, _SHORTEST = 0.14, 0.6  # the chance that ends a sentence of usual length; the seconds before any does
_ENDLESS = Pauses(pause=1e9, longest=1e9, trim=True)  # under which nothing ends a sentence


def frame_unit(frame: RawFrame | Frame) -> Unit:
    """Wrap `frame`, which arrives when it has been shown to its end."""
    return Unit("", time=round(1000 * frame.end, 1), start=round(1000 * frame.time, 1), value=frame)


def open_reader(backend: "SignBackend") -> FrameReader:
    """Return what turns one recording's raw frames into those of the model."""
    return FrameReader(backend.spec, backend.model.cfg.frame_size, backend.opener)


def longest_clip(backend: "SignBackend") -> float:
    """Return the milliseconds beyond which a clip is far longer than those in training, and so is a recording."""
    least, most = _CLIP_BOUNDS
    return min(max(_FAR_LONGER * 1000 * _longest_in_training(backend, None), least), most)


def _longest_in_training(backend: "SignBackend", rate: float | None) -> float:
    """Return its seconds. The recording's `rate` counts if the model has none."""
    frames: int = backend.longest_clip or backend.model.cfg.max_frames
    return frames / float(backend.spec.frame_rate or rate or USUAL_RATE)


class WholeClip(Finder):
    """Takes all frames for one sentence. Given a `meter`, it notes whether any of them `moves`."""

    def __init__(self, backend: "SignBackend", meter: MotionMeter | None = None) -> None:
        self._reader, self._meter = open_reader(backend), meter
        self._began: float | None = None
        self.moves = False

    @staticmethod
    def check_length(milliseconds: float, name: str) -> None:
        """Refuse the clip `name` if it lasts too long for any sentence."""
        if milliseconds > (most := _CLIP_BOUNDS[1]):
            raise UserError(f"{name} lasts over {most // 1000} seconds, which no sentence does. Omit --one-sentence.")

    def read(self, unit: Unit | None, last: bool) -> list[Piece]:
        if unit and unit.time is not None:
            self._began = (unit.start or 0) if self._began is None else self._began
            self.check_length(unit.time - self._began, "the source")
        frames = self._frames(unit, last)
        self.moves = self.moves or bool(self._meter and any(self._meter(frame).moves for frame in frames))
        return _pieces(Found(frames, last))

    def close(self) -> None:
        self._reader.close()

    def _frames(self, unit: Unit | None, last: bool) -> list[Frame]:
        """Return the model's frames for `unit`. A pipeline or a sweep has made them already."""
        frames = [] if unit is None else unit.value if isinstance(unit.value, list) else self._reader.push(unit.value)
        if last:
            self.close()
        return frames


class TrimmedClip(WholeClip):
    """Takes a clip for one sentence, less the rest around it and the raising and lowering of the hands.

    A clip that starts with a raised hand has been cut already. It stays whole, as does one with too little motion.
    """

    def __init__(self, backend: "SignBackend") -> None:
        super().__init__(backend)
        self._watcher = PauseWatcher(backend.meter(), _ENDLESS)
        self._held: list[Frame] = []  # while it is unknown whether the clip stays whole
        self.starts_at_rest: bool | None = None

    def _frames(self, unit: Unit | None, last: bool) -> list[Frame]:
        frames = super()._frames(unit, last)
        if self.starts_at_rest is None and frames and (skeleton := (frames[0].poses or frames[0]).skeleton):
            self.starts_at_rest = starts_at_rest(((frame.poses or frame).values for frame in frames), skeleton)
        signed = [one for frame in frames if self.starts_at_rest for one in self._watcher.push(frame).frames]
        if self._watcher.signing:
            return signed
        held = self._held + frames
        passed, self._held = (held, []) if last or self.starts_at_rest is False else ([], held)
        return passed


class AtPauses(WholeClip):
    """Leaves out rest, and ends a sentence at a pause. `rate` is the recording's, and counts if the model has none.

    Live input `may_be_a_clip` with too little motion to start a sentence. If it ends so, it is translated whole.
    A `model` of sentence ends, or the one in the back end's file, also finds those without a pause.
    """

    def __init__(
        self,
        backend: "SignBackend",
        pauses: Pauses | None = None,
        rate: float | None = None,
        may_be_a_clip: bool = False,
        model: Any = None,
    ) -> None:
        pauses = pauses or Pauses()
        super().__init__(backend)
        longest = pauses.longest or max(_LONGEST_SENTENCE * _longest_in_training(backend, rate), _LEAST_LONGEST)
        trim = not backend.clips_start_at_rest if pauses.trim is None else pauses.trim
        arguments = backend.meter(pauses.sensitivity), replace(pauses, longest=longest, trim=trim)
        model = model or backend.sentence_model
        self._watcher = EndWatcher(*arguments, model) if model else PauseWatcher(*arguments)
        self._backend, self._longest_clip = backend, longest_clip(backend) / 1000
        self._clip: list[Frame] | None = [] if may_be_a_clip else None  # all frames, while they may yet be a clip

    def read(self, unit: Unit | None, last: bool) -> list[Piece]:
        frames = self._frames(unit, last)
        found = [*map(self._watcher.push, frames), *([self._watcher.finish()] if last else [])]
        pieces = [piece for one in found for piece in _pieces(one)]
        if self._clip is not None:
            self._clip += frames
            if pieces or (self._clip and self._clip[-1].end - self._clip[0].time > self._longest_clip):
                self._clip = None
        return _pieces(Found(self._clip, True)) if last and self._clip and self._may_be_signed(self._clip) else pieces

    def tick(self, time: float) -> list[Piece]:
        return _pieces(self._watcher.wait(time / 1000))

    def _may_be_signed(self, frames: Sequence[Frame]) -> bool:
        meter = self._backend.meter()
        return 1000 * (frames[-1].end - frames[0].time) < SHORTEST_JUDGED or any(meter(one).moves for one in frames)


class EndWatcher(PauseWatcher):
    """Also ends a sentence where the chance that `model` gives peaks, and the more readily the longer it has lasted.

    That needs the next second, so frames wait for as long. If the signer rests by then, the pause decides alone. It
    must last twice as long as usual, since fluent signers rest within sentences too.
    """

    def __init__(self, meter: Callable[[Frame], Activity], pauses: Pauses, model: Any) -> None:
        super().__init__(meter, replace(pauses, pause=2 * pauses.pause))
        self._model, self._held = model, list[Frame]()
        self._arms: Any = None
        self._chances: deque[tuple[float, float]] = deque(maxlen=8)  # of an end, each with its time
        self._steps: list[np.ndarray] = []  # the latest, which the model reads
        self._began: float | None = None

    def push(self, frame: Frame) -> Found:
        found = super().push(frame)
        self._held += found.frames
        place, chance = self._peak(frame.poses or frame)
        if found.ends or not self._held:
            return self._give(np.inf, found)
        self._began = self._held[0].time if self._began is None else self._began
        age = place - self._began
        is_likely = age > _SHORTEST and chance * (age / float(self._model.usual_length)) ** 0.5 > _LIKELY_END
        if ends := bool(is_likely) and self._held[-1] is frame:
            self.restart(place)
        return self._give(place, Found([], ends))

    def finish(self) -> Found:
        return self._give(np.inf, super().finish())

    def _give(self, until: float, found: Found) -> Found:
        """Return `found` with the held frames that start before `until`."""
        frames = [frame for frame in self._held if frame.time < until]
        del self._held[: len(frames)]
        self._began = None if found.ends else self._began
        return replace(found, frames=frames)

    def _peak(self, frame: Frame) -> tuple[float, float]:
        """Return the time that can now be judged, and its smoothed chance if that is the highest around, or else 0."""
        from fairseq_divslt.corpora.sentence_corpus import AHEAD, BEHIND, RATE, Arms

        assert frame.skeleton
        self._arms, chance = self._arms or Arms(frame.skeleton), 0.0
        for time, points in self._arms.steps(frame):
            self._steps = [*self._steps[1:], points] if self._chances else [points] * (BEHIND + 1 + AHEAD)
            self._chances.append((time - AHEAD / RATE, self._model.chance(self._steps)))
            smooth = np.convolve([chance for _, chance in self._chances], np.ones(3) / 3, "valid")
            chance = max(chance, smooth[3] if len(smooth) == 6 and smooth.argmax() == 3 else 0)
        return self._chances[-4][0] if len(self._chances) >= 4 else -np.inf, chance


def _pieces(found: Found) -> list[Piece]:
    ending = (Ending.LENGTH if found.by_length else Ending.FOUND) if found.ends else None
    units: list[Unit | None] = [frame_unit(frame) for frame in found.frames] or [None] * found.ends
    return [(unit, ending if number == len(units) else None) for number, unit in enumerate(units, 1)]
