"""Speech as a kind of source: a sound or video file, raw samples or a microphone, whose units are slices of sound."""

import queue
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from io import BufferedIOBase
from pathlib import Path
from typing import Any

import av
import numpy as np

from fairseq_divslt.backends.base import Backend, Unit
from fairseq_divslt.errors import UserError, import_extra
from fairseq_divslt.media.audio import SPEECH_RATE, Slicer, Sound, mono_frame, speech_slices
from fairseq_divslt.media.cut_off import check_whole
from fairseq_divslt.media.transcripts import TRANSCRIPTS
from fairseq_divslt.media.video import open_recording
from fairseq_divslt.simul.policies.policy import Policy
from fairseq_divslt.simul.sentences.finder import Extent, Finder
from fairseq_divslt.simul.sentences.voice import RecognisedWords, VoiceFinder, WholeSound
from fairseq_divslt.simul.sources.base import Delivery, Receiver, Source, SourceKind
from fairseq_divslt.simul.sources.words import TextInput
from fairseq_divslt.storage.files import LIST_SUFFIXES, file_checksum, read_list

_UNREADABLE = (OSError, ValueError, EOFError, av.FFmpegError)
_BYTES_A_MS = 4 * SPEECH_RATE / 1000
_FILE_STARTS = (b"RIFF", b"OggS", b"fLaC", b"ID3", b"nut/", b"\x1aE\xdf\xa3")  # of formats that can be piped


class SoundSource(Source):
    """The times of a recording's slices. The sound itself stays in the file at `path` until it arrives."""

    def __init__(self, path: Path, name: str) -> None:
        super().__init__(name=name)
        self.path = self.recording = path
        try:
            for unit in self._read():
                self.append(replace(unit, value=None))
            with open_recording(str(path)) as container:
                check_whole(container, path)
        except _UNREADABLE as error:
            self.damage = f"{path} cannot be read as sound after {self.length / 1000:.1f} seconds: {_reason(error)}."
        if not self:
            raise UserError(self.damage or f"{path} has no sound. Give a recording of speech.")

    def fingerprint(self) -> list[Any]:
        return [self.name, file_checksum(self.path)]

    def loaded(self) -> Iterator[Unit]:
        try:
            units = self._read()
            yield from (next(units) for _ in self)
        except (*_UNREADABLE, RuntimeError):  # the last if the file now ends too soon
            raise UserError(f"{self.path} has changed while it was read. Run the command again.") from None

    def _read(self) -> Iterator[Unit]:
        with open_recording(str(self.path)) as container:
            yield from _timed(speech_slices(container), 0)


def read_sounds(path: Path) -> list[Source]:
    """Return the recording at `path`, or those that it lists."""
    if path.suffix.lower() in TRANSCRIPTS:
        raise UserError(f"{path} holds words, and this reads speech. Give a recording, or a list of recordings.")
    is_list = path.suffix.lower() in LIST_SUFFIXES
    files = read_list(path, "recording", "This reads speech.") if is_list else [(str(path), path)]
    return [SoundSource(file, name) for name, file in files]


class SpeechInput(SourceKind):
    """Sound for a model of speech."""

    inputs, name, counted = ("speech",), "speech", "slices"
    pipe_flags = ("microphone",)
    sample_rate, grows_chunks = SPEECH_RATE, True
    most_held = 4096

    def read_file(self, path: Path, read_unit: str | None = None) -> list[Source]:
        return read_sounds(path)

    def check(self, sources: Sequence[Source], origin: Path, policy: Policy) -> None:
        if not all(isinstance(source, SoundSource) for source in sources):
            raise UserError(f"{origin} is no speech. Give every policy a model of the same input.")
        for source in sources if policy.options.one_sentence else ():
            WholeSound.check_length(source.length, str(source.name))

    def finder(self, extent: Extent, model: Any = None) -> Finder:
        return WholeSound() if extent is Extent.SENTENCE else VoiceFinder(bool(self.backend.transcribes))

    def receiver(self, policy: Policy) -> Receiver:
        """Live input is `Sound`, and then None. Its time is that of its samples, whatever the caller says."""
        slicer, now = Slicer(), 0.0

        def receive(given: Any, time: float | None, complete: bool) -> list[Unit]:
            nonlocal now
            if not isinstance(given, Sound | None):
                raise UserError("this reads speech, and neither text nor frames.")
            if given and not given.samples.size:
                return []
            try:
                units = list(_timed(slicer.add(mono_frame(given.samples, given.rate) if given else None), now))
            except ValueError as error:
                raise UserError(f"the sound cannot be read: {error}.") from None
            now = units[-1].time or 0 if units else now
            return units

        return receive

    def piped(self, pipe: BufferedIOBase, policy: Policy, flags: Mapping[str, Any]) -> Iterator[Delivery]:
        for samples in _from_microphone() if flags["microphone"] else _raw_samples(pipe):
            yield Delivery(Sound(samples.reshape(-1, 1), SPEECH_RATE))
        yield Delivery(None, last=True)


class RecognisedInput(SpeechInput):
    """Sound for a model of text. A second stream, the back end's `recogniser`, stands in front of it."""

    inputs = ("speech, through a recogniser",)
    most_held = SourceKind.most_held

    @classmethod
    def join(cls, recogniser: Backend, translator: Backend) -> None:
        """Make this the `translator`'s kind of source, provided that the two models fit together."""
        if recogniser.input not in SpeechInput.inputs:
            raise UserError(f"--asr-checkpoint reads {recogniser.input}. Give a model of speech, such as Whisper.")
        if translator.input not in TextInput.inputs:
            translator.options.refuse(["asr_checkpoint"], f"a model of {translator.input}")
        # In a talk's long sentences, drafts that are one word apart often agree on a wrong start, or an early stop.
        translator.input, translator.usual_agreement = cls.inputs[0], 2

    def finder(self, extent: Extent, model: Any = None) -> Finder:
        of_text = TextInput(self.backend).finder(extent if extent is Extent.SENTENCE else Extent.LONG, model)
        return RecognisedWords(self.backend.recogniser().read, of_text, self.backend.takes_raw_text)

    def held(self, source: Source) -> Source:
        """Recognise the sound once, for all the policies that follow."""
        recognise, units = self.backend.recogniser().read, enumerate(source.loaded(), 1)
        return Source((replace(unit, value=recognise(unit, n == len(source))) for n, unit in units), source.name)


def _timed(slices: Iterable[bytes], now: float) -> Iterator[Unit]:
    """Yield a unit for each of the `slices`, of which the first starts `now`."""
    for sound in slices:
        start, now = now, now + len(sound) / _BYTES_A_MS
        yield Unit("", time=now, start=start, value=sound)


def _reason(error: Exception) -> str:
    return str(getattr(error, "strerror", None) or error)


def _raw_samples(pipe: BufferedIOBase) -> Iterator[np.ndarray]:
    """Yield 16-bit mono samples as they come. A file's header would pass for noise, at an unknown rate."""
    if pipe.isatty() or (data := pipe.read(4)).startswith(_FILE_STARTS):
        raise UserError(
            "this reads speech. Give --microphone, or pipe in raw samples, as in "
            f"`ffmpeg -i INPUT -f s16le -ac 1 -ar {SPEECH_RATE} - | divslt simul live`."
        )
    while more := pipe.read1(1 << 16):
        data += more
        yield np.frombuffer(data, "<i2", len(data) // 2) / 2**15
        data = data[len(data) // 2 * 2 :]


def _from_microphone() -> Iterator[np.ndarray]:
    """Yield the default microphone's samples until Ctrl-C. They wait in a queue, so a slow machine drops none."""
    try:
        sounddevice = import_extra("sounddevice", "microphone")
    except OSError:
        raise UserError("a microphone needs the PortAudio library. On Debian, install libportaudio2.") from None
    blocks: queue.Queue[np.ndarray] = queue.Queue()
    try:
        with sounddevice.InputStream(SPEECH_RATE, channels=1, callback=lambda block, *_: blocks.put(block.copy())):
            while True:
                yield blocks.get()
    except sounddevice.PortAudioError as error:
        raise UserError(f"the microphone cannot be opened ({error}).") from None
    except KeyboardInterrupt:  # the open sentence is still translated
        return
