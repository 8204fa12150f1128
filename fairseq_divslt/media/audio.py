"""Sound as an array of samples: decoded, collected or sliced, kept within full scale, and written as WAV."""

import io
import wave
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby

import av
import numpy as np
from av.container import InputContainer

SPEECH_RATE = 16_000  # samples a second, as models of speech take them
SLICE_MS = 160  # the step by which speech arrives in a stream
_SLICE_BYTES = 4 * SLICE_MS * SPEECH_RATE // 1000
_FULL_SCALE = 2**15  # of 16-bit samples
_GAP, _LONGEST_GAP = 0.1, 3600  # seconds; a smaller jump in a track's times is rounding, and a larger one damage


@dataclass(frozen=True)
class Sound:
    """Mono or stereo sound."""

    samples: np.ndarray  # (samples, channels), float32; full scale is 1
    rate: int  # samples a second
    start: float = 0  # the time of the first sample on its file's clock, in seconds

    @property
    def layout(self) -> str:
        """FFmpeg's name for the channels."""
        return "mono" if self.samples.shape[1] == 1 else "stereo"

    @property
    def peak(self) -> float:
        """The size of the largest sample. Floating-point and lossy files can pass 1."""
        return float(np.abs(self.samples).max(initial=0))

    def within_full_scale(self) -> "Sound":
        """Turn the whole sound down if it would otherwise be clipped."""
        return replace(self, samples=self.samples / np.float32(self.peak)) if self.peak > 1 else self

    def from_time(self, start: float) -> "Sound":
        """Make the sound begin at `start`, by dropping what comes before it or by adding silence."""
        late = round((self.start - start) * self.rate)
        return Sound(np.pad(self.samples[max(-late, 0) :], ((max(late, 0), 0), (0, 0))), self.rate, start)

    def to_wav(self) -> bytes:
        """Encode as 16-bit WAV, with no tags. Sound that came from 16-bit samples keeps each of them."""
        content = io.BytesIO()
        with wave.open(content, "wb") as file:
            file.setparams((self.samples.shape[1], 2, self.rate, 0, "NONE", ""))
            whole = (self.samples * _FULL_SCALE).round().clip(-_FULL_SCALE, _FULL_SCALE - 1)
            file.writeframes(whole.astype(np.int16).tobytes())
        return content.getvalue()


def silence(seconds: float, rate: int = 16_000) -> Sound:
    """Make mono silence."""
    return Sound(np.zeros((round(seconds * rate), 1), np.float32), rate)


def decode_sound(container: InputContainer) -> Iterator[av.AudioFrame]:
    """Yield the frames of the first sound track, if there is one."""
    is_joined = False  # MP3 files play on when they are joined end to end, though the later ones' tags are no sound
    for packet in container.demux(audio=0) if container.streams.audio else ():
        try:
            yield from (frame for frame in packet.decode() if isinstance(frame, av.AudioFrame))
        except av.InvalidDataError:
            is_joined = is_joined or (container.format.name == "mp3" and b"ID3" in bytes(packet))
            if not is_joined:
                raise


def collect_sound(frames: Iterable[av.AudioFrame]) -> Sound | None:
    """Join decoded frames, or give None if there are none.

    The first frame's sample rate stays, and more than two channels are mixed to stereo. A gap between frames becomes
    silence, so that what follows keeps its time.
    """
    pieces: list[np.ndarray] = []
    count = 0
    for _, alike in groupby(frames, lambda frame: (frame.sample_rate, frame.layout.name, frame.format.name)):
        converter = None  # each takes only the kind of frame that it first met
        for frame in alike:
            if not count:
                channels, rate, start = min(len(frame.layout.channels), 2), frame.sample_rate, frame.time or 0
            converter = converter or av.AudioResampler("flt", "mono" if channels == 1 else "stereo", rate)
            if frame.time is not None and (gap := round((frame.time - start) * rate) - count) > _GAP * rate:
                pieces.append(np.zeros((gap, channels), np.float32))
                count += gap
            pieces += [converted.to_ndarray().reshape(-1, channels) for converted in converter.resample(frame)]
            count += round(frame.samples * rate / frame.sample_rate)
    if not count:
        return None
    sound = Sound(np.concatenate(pieces), rate, start)
    if not np.isfinite(sound.peak):
        raise ValueError("some of its samples are not numbers")
    return sound


class Voiced(bytes):
    """A slice in which a voice has been found."""


class Slicer:
    """Turns sound of any rate and channels, as it arrives, into slices of mono float32 samples at `SPEECH_RATE`."""

    def __init__(self) -> None:
        self._kind: object = None  # of the frames that the converter takes
        self._converter: av.AudioResampler | None = None
        self._rest = b""

    def add(self, frame: av.AudioFrame | None) -> list[bytes]:
        """Return the slices that `frame` completes. None ends the sound, whose last slice may be short."""
        kind, converted = frame and (frame.sample_rate, frame.layout.name, frame.format.name), []
        if kind != self._kind:
            converted = self._converter.resample(None) if self._converter else []
            self._kind, self._converter = kind, av.AudioResampler("flt", "mono", SPEECH_RATE) if frame else None
        converted += self._converter.resample(frame) if self._converter else []
        for samples in (one.to_ndarray() for one in converted):
            if not np.isfinite(samples).all():
                raise ValueError("some of its samples are not numbers")
            self._rest += samples.tobytes()
        end = len(self._rest) - (len(self._rest) % _SLICE_BYTES if frame else 0)
        whole, self._rest = self._rest[:end], self._rest[end:]
        return [whole[first : first + _SLICE_BYTES] for first in range(0, end, _SLICE_BYTES)]


def mono_frame(samples: np.ndarray, rate: int) -> av.AudioFrame:
    """Make a frame of `samples`, which are (samples) or (samples, channels), and of which full scale is 1."""
    mixed = samples.reshape(len(samples), -1).mean(1, dtype=np.float32)
    frame = av.AudioFrame.from_ndarray(mixed[None], "flt", "mono")
    frame.sample_rate = rate
    return frame


def speech_slices(container: InputContainer) -> Iterator[bytes]:
    """Yield the first sound track in slices, in flat memory. Gaps become silence, so that times are a player's."""
    slicer, reached = Slicer(), (container.start_time or 0) / av.time_base
    for frame in decode_sound(container):
        while frame.time is not None and frame.time - reached > _GAP:
            if frame.time - reached > _LONGEST_GAP:
                raise ValueError("its times jump by over an hour")
            seconds = min(frame.time - reached, 10)
            yield from slicer.add(mono_frame(silence(seconds).samples, SPEECH_RATE))
            reached += seconds
        reached += frame.samples / frame.sample_rate
        yield from slicer.add(frame)
    yield from slicer.add(None)
