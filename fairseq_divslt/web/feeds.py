"""A feed takes one tab's input to a stream, and gives the page its updates: typed text, a device's, or a file's."""

import base64
import io
import math
import re
import shutil
import tempfile
import time
import unicodedata
from bisect import bisect_right
from collections.abc import Generator, Iterable, Sequence
from copy import copy
from dataclasses import replace
from itertools import accumulate
from pathlib import Path
from typing import IO, Any

import av
import numpy as np
from omnisteval import Instance
from omnisteval.scoring import DALScorer
from PIL import Image

from fairseq_divslt.backends.base import Unit
from fairseq_divslt.errors import UserError
from fairseq_divslt.media.audio import Sound
from fairseq_divslt.media.frames import RawFrame
from fairseq_divslt.media.video import Video, open_recording
from fairseq_divslt.simul.outputs.events import Captions, Event, WrittenSentence
from fairseq_divslt.simul.sentences.signing import frame_unit
from fairseq_divslt.simul.sources.base import SourceKind
from fairseq_divslt.simul.sources.speech import SoundSource
from fairseq_divslt.simul.sources.units import character_units, clean_word, has_characters, is_character
from fairseq_divslt.simul.stream import Stream
from fairseq_divslt.web.limits import MOST_PARTS, MOST_PICTURE_SIDE, MOST_TYPED, SAMPLE_RATES, WORK_SECONDS
from fairseq_divslt.web.models import Choice, ServedModel

_PLAYLISTS = ("concat", "hls", "dash", "imf")  # FFmpeg's formats that would show other files of this machine

_ALTERNATIVES = 3
_PREVIEW_SIDE = 640  # pixels


class Upload:
    """A file's frames or slices of sound, as `kind` takes them. `coming` is the next, if any, and starts at `time`.

    The file is deleted as soon as it is open, so that even a server that is killed leaves no copy. Times, and the
    `duration` if the file states one, are in milliseconds.
    """

    def __init__(self, content: IO[bytes], kind: SourceKind) -> None:
        with tempfile.TemporaryDirectory(prefix="divslt-upload-") as folder:
            with tempfile.NamedTemporaryFile(dir=folder, delete=False) as file:
                shutil.copyfileobj(content, file)
            self.time, self._units = 0.0, self._read(file.name, bool(kind.sample_rate))
            self.coming, self.close = next(self._units, None), self._units.close

    def advance(self) -> None:
        """Pass to the next unit. Raise a UserError if the file is damaged there."""
        self.time, self.coming = (self.coming and self.coming.time) or self.time, None
        self.coming = next(self._units, None)

    def _read(self, path: str, is_heard: bool) -> Generator[Unit, None, None]:
        """No error names the file's `path` on this machine."""
        try:
            with open_recording(path) as container:
                if container.format.name in _PLAYLISTS:
                    raise ValueError("it is a playlist")
                self.duration = 1000 * container.duration / av.time_base if container.duration else None
            if is_heard:
                yield from (sound := SoundSource(Path(path), path)).loaded()
                if sound.damage:
                    raise UserError(sound.damage)
            else:
                with Video(path) as video:
                    yield from map(frame_unit, video.raw_frames())
                if not self.time:
                    raise ValueError("it has no frames")
        except UserError as error:
            raise UserError(str(error).replace(path, "It")) from None
        except (av.FFmpegError, ValueError) as error:
            whole = f"This is not a {'recording' if is_heard else 'video'} that can be read"
            problem = f"The video cannot be read beyond {self.time / 1000:.1f} seconds" if self.time else whole
            raise UserError(f"{problem} ({getattr(error, 'strerror', None) or error}).") from None


class Feed:
    """Translates one source, starting under the policy of `choice`."""

    speaks = False  # the page wants to hear the model's voice

    def __init__(self, model: ServedModel, choice: Choice) -> None:
        self.model, self._stream = model, Stream(model.backend, model.policy(choice))
        self._chosen = self._in_force = choice  # for the next sentence, and for the open one
        self._restart()

    def choose(self, choice: Choice) -> None:
        """Follow `choice` from the next sentence on, so that none is cut in two."""
        if choice != self._chosen:
            self._stream.policy, self._chosen = self.model.policy(choice), choice

    def close(self) -> None:
        """Give up what the feed holds. It is not used again."""
        self._stream.close()

    def _restart(self) -> None:
        self._stream.start()
        self._in_force = self._chosen
        self._captions = Captions(self.model.backend.writes_spaces)
        self._receive, self._speaker = self.model.kind.receiver(self._stream.policy), copy(self.model.speaker)
        self._finished: list[dict[str, Any]] = []
        self._speech: list[str] = []

    def _follow(self, events: Iterable[Event], unit: str) -> None:
        """Take in the stream's `events`. `unit` names what their times count."""
        for event in events:
            self._captions.add(event)
            if self._speaker and not self.speaks:
                self._speaker.reset()
            elif self._speaker and (sound := self._speaker.add(event)):
                self._speech.append(base64.b64encode(sound.to_wav()).decode())
            if event.ending and (sentence := self._captions.finished.pop()).text:
                self._finished.append(self._describe(sentence, unit))

    def _take_update(self) -> dict[str, Any]:
        """Return the open sentence, and the sentences and spoken phrases, as WAV, that are new since the last call."""
        new, self._finished, self._speech = {"finished": self._finished, "speech": self._speech}, [], []
        return new | {"caption": {"committed": self._captions.committed, "tentative": self._captions.tentative}}

    def _describe(self, sentence: WrittenSentence, unit: str) -> dict[str, Any]:
        """The lag is DAL, which needs no reference, and stays above 0 even if a model guesses ahead of its source."""
        start, end, lag = sentence.last.start, sentence.last.end, None
        if end > start:
            instance = Instance(source_length=end - start, emission_cu=[word.time - start for word in sentence.words])
            lag = {"amount": DALScorer()([instance]), "unit": unit}
        has_time = not self.model.kind.grows_chunks  # for a second search, while the source goes on
        alternatives = self.model.backend.alternatives(sentence.last.source, _ALTERNATIVES) if has_time else []
        facts = {"start": start, "end": end, "lag": lag, "policy": self._in_force.description}
        unsure = self.model.backend.is_unsure(sentence.last.source, sentence.last.tokens)
        return {"text": sentence.text, "alternatives": alternatives, "unsure": unsure, **facts}


class TypedFeed(Feed):
    """Translates the first sentence of a line while it is typed. It gets the line each time, and reads what is new.

    If the user has changed what was read, or the policy, the sentence is translated anew. Each sentence starts afresh,
    so a new feed goes on just as a lost one would have.
    """

    def read(self, line: str, ends: bool) -> dict[str, Any]:
        """Translate more of `line`, which the user `ends` or may go on with.

        The update says whether there is `more` to do after a short while of work. Once the sentence has ended, it has
        the start of the line that was `used` for it, and the next call is given the rest.
        """
        if len(line) > MOST_TYPED:
            raise UserError(f"A request may hold {MOST_TYPED:,} characters.")
        pieces = _whole_pieces(line, ends, self._has_characters(line))
        if (self._chosen, pieces[: len(self._read)]) != (self._in_force, self._read):
            self._restart()

        deadline, length = time.monotonic() + WORK_SECONDS, None
        for piece in pieces[len(self._read) :]:
            if not piece.isspace():
                self.model.kind.check_typed(clean_word(piece))
            self._read.append(piece)
            if (length := self._push(piece)) is not None or time.monotonic() > deadline:
                break
        more = len(self._read) < len(pieces)
        if length is None and ends and not more:
            length = self._push(None) or len(self._units)
        update = self._take_update() | {"more": more, "used": None}
        if length is not None:
            size = sum(_size(unit.text) for unit in self._units[:length])
            update["used"] = line[: bisect_right(list(accumulate(map(_size, line))), size)]
            self._restart()
        return update

    def _push(self, piece: str | None) -> int | None:
        """Read a piece, or None at the line's end. If that ends the sentence, return its length in units."""
        units: list[Unit | None] = [*self._receive(piece, None, piece is None)]
        self._units += filter(None, units)
        counted = "characters" if self._has_characters("".join(self._read)) else self.model.kind.counted
        for unit in units or [None] * (piece is None):
            for event in self._stream.read(unit, piece is None and (unit is None or unit is units[-1])):
                self._follow([event], counted)
                if event.ending:
                    self._captions.tentative = ""
                    return event.translated
        return None

    def _has_characters(self, text: str) -> bool:
        return self.model.kind.counted == "words" and has_characters(text)

    def _restart(self) -> None:
        super()._restart()
        self._read: list[str] = []
        self._units: list[Unit] = []


class _TimedFeed(Feed):
    def _push(self, unit: Unit | None, is_behind: bool = False) -> None:
        """Hand a frame or a slice of sound to the stream, or None where the source breaks off."""
        if not self._stream.sentence:
            self._in_force = self._chosen
        self._follow(self._stream.read(unit, False, is_behind) if unit else self._stream.push(None, last=True), "ms")

    def _update(self, ends: bool) -> dict[str, Any]:
        """The update has the `start` of the sentence that is being signed or spoken, if one is."""
        if ends:
            self._push(None)
        start = self._stream.sentence.units[0].start if self._stream.sentence else None
        return self._take_update() | {"start": start, "ended": ends}


class DeviceFeed(_TimedFeed):
    """Takes a camera's pictures, or a microphone's sound. None is kept beyond its sentence."""

    _began = _reached = -math.inf  # the milliseconds between which sound has come without a gap

    def read(self, parts: Sequence[tuple[float, float, bytes]], ends: bool) -> dict[str, Any]:
        """Translate `parts`, each with its start, its end, and JPEG or 16-bit samples. With `ends`, they are the last.

        Sound that has waited for the machine is translated as one chunk, so that the lag stays bounded.
        """
        if len(parts) > MOST_PARTS:
            raise UserError(f"A request may hold {MOST_PARTS} parts, and this one has {len(parts)}.")
        make = self._slices if self.model.kind.sample_rate else self._frames
        units = [unit for part in parts for unit in make(*part)]
        for number, unit in enumerate(units, 1):
            self._push(unit, self.model.kind.grows_chunks and number < len(units))
        return self._update(ends)

    def _frames(self, start: float, end: float, jpeg: bytes) -> Sequence[Unit | None]:
        return self._receive(RawFrame(start / 1000, end / 1000, _decoded(jpeg)), None, True)

    def _slices(self, start: float, end: float, samples: bytes) -> Sequence[Unit | None]:
        """A gap ends the sentence, whose two sides would otherwise be heard as one."""
        rate = round(500 * len(samples) / (end - start)) if end > start + 1 else 0
        if len(samples) % 2 or not SAMPLE_RATES[0] <= rate <= SAMPLE_RATES[1]:
            raise UserError("Sound must be 16-bit samples, from {:,} to {:,} a second.".format(*SAMPLE_RATES))
        if has_gap := abs(start - self._reached) > 1:
            self._began, self._receive = start, self.model.kind.receiver(self._stream.policy)
        self._reached, zero = end, self._began
        units = self._receive(Sound(np.frombuffer(samples, "<i2") / 2**15, rate), None, True)
        return [None] * has_gap + [replace(u, time=zero + (u.time or 0), start=zero + (u.start or 0)) for u in units]


class FileFeed(_TimedFeed):
    """Reads an uploaded recording, and skips nothing of it."""

    _pieces: IO[bytes] | None = None
    _upload: Upload | None = None

    def receive(self, piece: bytes, most_bytes: int) -> dict[str, Any]:
        """Take the next `piece` of the file, which may have `most_bytes` in all."""
        self._pieces = self._pieces or tempfile.TemporaryFile(prefix="divslt-upload-")  # noqa: SIM115
        if self._pieces.tell() + len(piece) > most_bytes:
            raise UserError(f"This is over the limit of {most_bytes / 1e6:g} MB.")
        self._pieces.write(piece)
        return {}

    def load(self, start: float) -> dict[str, Any]:
        """Open the file that has been received. Its first `start` milliseconds are passed over."""
        if self._upload or not self._pieces:
            raise UserError("A stream takes one file.")
        with self._pieces as content:
            content.seek(0)
            self._pieces, self._upload, self._skipped = None, Upload(content, self.model.kind), start
        return {"duration": self._upload.duration}

    def play(self, until: float | None, with_picture: bool, ends: bool) -> dict[str, Any]:
        """Translate up to `until` milliseconds, or without that to the end, as far as a short while of work allows.

        The update says which `time` was reached and, `with_picture`, shows that frame. `ends` stops the file here.
        If the rest of the file is damaged, the update ends the sentence and names the `problem`.
        """
        if not (upload := self._upload):
            raise UserError("This stream has no file yet.")
        deadline, shown, problem = time.monotonic() + WORK_SECONDS, None, None
        try:
            while not ends and upload.coming and upload.time <= (math.inf if until is None else until):
                if upload.time >= self._skipped:
                    self._push(shown := upload.coming)
                upload.advance()
                if time.monotonic() > deadline:
                    break
        except UserError as error:
            ends, problem = True, str(error)
        picture = _preview(shown.value) if with_picture and shown and self.model.kind.picture_rate else None
        return {**self._update(ends or not upload.coming), "time": upload.time, "picture": picture, "problem": problem}

    def close(self) -> None:
        """Close the file too, which frees its space on the disk."""
        super().close()
        if held := self._pieces or self._upload:
            held.close()


def _decoded(jpeg: bytes) -> Image.Image:
    try:
        picture = Image.open(io.BytesIO(jpeg), formats=["JPEG"])
        if max(picture.size) <= MOST_PICTURE_SIDE:
            return picture.convert("RGB")
    except (ValueError, OSError):
        raise UserError("A camera's picture must be JPEG.") from None
    except Image.DecompressionBombError:
        pass
    raise UserError(f"A camera's picture may have {MOST_PICTURE_SIDE} pixels a side.")


def _preview(raw: RawFrame) -> str:
    picture, saved = raw.content.whole(), io.BytesIO()  # type: ignore[union-attr]  # a video's frames are pictures
    picture.thumbnail((_PREVIEW_SIDE, _PREVIEW_SIDE))
    picture.save(saved, "JPEG", quality=85)
    return base64.b64encode(saved.getvalue()).decode()


def _size(text: str) -> int:
    """Count the characters in such a way that text gives the same number as the units that are made of it."""
    return len(re.sub(r"[\s\ufeff]", "", unicodedata.normalize("NFD", text)))


def _whole_pieces(line: str, ends: bool, by_character: bool) -> list[str]:
    """Split `line` into spaces, words and, `by_character`, the characters of Japanese and Chinese.

    A last word is left out while it may be unfinished, so that mending it does not start the line again.
    """
    pieces: list[str] = []
    for run in re.findall(r"\s+|\S+", line):
        pieces += [" "] if run.isspace() else [unit.text for unit in character_units(run)] if by_character else [run]
    is_whole = ends or not pieces or pieces[-1] == " " or (by_character and is_character(pieces[-1]))
    return pieces if is_whole else pieces[:-1]
