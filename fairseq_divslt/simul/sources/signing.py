"""Signing as a kind of source: a video, a folder of images, poses or features, whose units are frames.

A unit's value is a raw frame as it arrives, and one of the model's frames once it has passed the sentence finder.
The readers of media count in seconds. Here that becomes the milliseconds of a stream.
"""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from io import BufferedIOBase
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import av
import numpy as np
from PIL import Image

from fairseq_divslt.backends.base import Unit
from fairseq_divslt.corpora.sign.file_frames import file_frames, states_its_rate
from fairseq_divslt.errors import UserError, raise_problems
from fairseq_divslt.media.frames import RawFrame, ahead, keeping_up
from fairseq_divslt.media.subtitles import SUBTITLE_SUFFIXES
from fairseq_divslt.media.video import Video
from fairseq_divslt.simul.policies.policy import Policy
from fairseq_divslt.simul.sentences.finder import Extent, Finder
from fairseq_divslt.simul.sentences.signing import (
    AtPauses,
    TrimmedClip,
    WholeClip,
    frame_unit,
    longest_clip,
    open_reader,
)
from fairseq_divslt.simul.sources.base import Delivery, Receiver, Source, SourceKind
from fairseq_divslt.storage.files import LIST_SUFFIXES, file_checksum, iter_lines, read_list

if TYPE_CHECKING:
    from fairseq_divslt.backends.sign import SignBackend

_PROBE = "100000"  # microseconds of piped video that FFmpeg may look at before it gives the first frame


class ClipSource(Source):
    """The times of a clip's frames. The frames themselves stay in the file at `path` until they arrive."""

    def __init__(self, path: Path, name: str, kind: "SigningInput") -> None:
        super().__init__((replace(unit, value=None) for unit in kind.frames(path)), name)
        self.path, self.kind = path, kind

    def fingerprint(self) -> list[Any]:
        files = sorted(filter(Path.is_file, self.path.iterdir())) if self.path.is_dir() else [self.path]
        return [*super().fingerprint(), self.name, *map(file_checksum, files)]

    def loaded(self) -> Iterator[Unit]:
        count = 0
        for count, unit in enumerate(self.kind.frames(self.path), 1):
            if count > len(self):
                break
            yield unit
        if count != len(self):
            raise UserError(f"{self.path} has changed while it was read. Run the command again once it is complete.")


class SigningInput(SourceKind):
    """Frames of signing, from a file, a pipe or a camera."""

    inputs, name, counted = ("video", "pose", "features"), "signing", "frames"
    pipe_flags = ("arrays",)
    most_held = 4096
    backend: "SignBackend"

    def __init__(self, backend: "SignBackend") -> None:
        super().__init__(backend)
        self.picture_rate = backend.rate if backend.input == "video" or backend.spec.extractor else None

    def frames(self, path: Path, rate: float | None = None) -> Iterator[Unit]:
        """Yield a recording's frames, in bounded memory. `rate` is for a file that states no frame rate."""
        return map(frame_unit, file_frames(path, self.backend.spec, rate))

    def read_file(self, path: Path, read_unit: str | None = None) -> list[Source]:
        """Each clip is read to its end, so that damage shows before anything is translated."""
        if path.suffix.lower() in (".ctm", *SUBTITLE_SUFFIXES):  # JSON and tables may hold keypoints
            raise UserError(f"{path} holds words, and {self.backend.options.checkpoint} reads {self.backend.input}.")
        if path.is_dir() or not _is_list(path):
            return [ClipSource(path, str(path), self)]
        clips: list[Source] = []
        problems = []
        for name, file in read_list(path, "clip", "The model reads frames, not text."):
            try:
                clips.append(ClipSource(file, name, self))
            except UserError as error:
                problems.append(f"{path}: {error}")
        raise_problems(problems)
        return clips

    def check(self, sources: Sequence[Source], origin: Path, policy: Policy) -> None:
        for clip in sources:
            assert isinstance(clip, ClipSource)
            if clip.kind.backend.rate != self.backend.rate and not states_its_rate(clip.path):
                raise UserError(f"{clip.path} states no frame rate, and the models differ in theirs. Sweep each alone.")
            if policy.options.one_sentence:
                WholeClip.check_length(clip.length, str(clip.path))

    def is_long(self, source: Source) -> bool:
        return source.length - (source[0].start or 0) > longest_clip(self.backend)

    def finder(self, extent: Extent, model: Any = None) -> Finder:
        if extent in (Extent.SENTENCE, Extent.SHORT):
            return (TrimmedClip if extent is Extent.SHORT and self.backend.trims_clips else WholeClip)(self.backend)
        return AtPauses(self.backend, may_be_a_clip=extent is Extent.LIVE, model=model)

    def prepared(self, units: Iterable[Unit]) -> Iterator[Unit]:
        """One thread decodes pictures, and another makes the model's frames of them, while the caller translates."""
        return ahead(self._with_frames(ahead(units, 2)), 4) if self.picture_rate else self._with_frames(units)

    def _with_frames(self, units: Iterable[Unit]) -> Iterator[Unit]:
        with closing(open_reader(self.backend)) as reader:
            yield from (replace(unit, value=reader.push(unit.value)) for unit in units)

    def receiver(self, policy: Policy) -> Receiver:
        return self._receive

    def piped(self, pipe: BufferedIOBase, policy: Policy, flags: Mapping[str, Any]) -> Iterator[Delivery]:
        """A model that cannot start from pictures reads arrays, with or without --arrays."""
        if flags["arrays"] and self.backend.input == "video":
            raise UserError(f"leave out --arrays: {self.backend.options.checkpoint} reads video.")
        if flags["arrays"] or not self.picture_rate:
            return _piped_arrays(pipe, self.backend.rate)
        if pipe.isatty():
            raise UserError("this model reads video. Pipe it in, as in `ffmpeg -i INPUT -f nut - | divslt simul live`.")
        units = self.prepared(map(frame_unit, keeping_up(_piped_video())))
        return chain(map(Delivery, units), [Delivery(None, last=True)])

    def _receive(self, given: Any, time: float | None, complete: bool) -> list[Unit]:
        """Take a raw frame, a picture, or the model's keypoints or features with NaN where a point is not seen."""
        if isinstance(given, str):
            raise UserError(f"{self.backend.options.checkpoint} reads {self.backend.input}, and not text.")
        if given is None or isinstance(given, RawFrame | Unit):
            return [frame_unit(given) if isinstance(given, RawFrame) else given] if given else []
        if isinstance(given, np.ndarray) and given.ndim == 3:
            if given.shape[2] != 3 or given.dtype != np.uint8 or not given.size:
                raise UserError(f"a picture is 8-bit (height, width, 3), and this is {given.dtype} {given.shape}.")
            given = Image.fromarray(given)
        try:
            content = given if isinstance(given, Image.Image) else np.array(given, np.float32)
        except (TypeError, ValueError):
            raise UserError("a frame of keypoints or features must be an array of numbers.") from None
        return [frame_unit(RawFrame((time or 0) / 1000, (time or 0) / 1000, content))]


def _is_list(path: Path) -> bool:
    """Tell whether the file at `path` is a list of clips. Keypoints come as .txt too, but start with a number."""
    if path.suffix.lower() not in LIST_SUFFIXES:
        return False
    if not path.is_file():  # keypoints are not read from a pipe
        return True
    first = next((line for line in iter_lines(path) if line.strip()), "")
    return not re.fullmatch(r"([-+.\de]+|nan)([\s,;]+([-+.\de]+|nan))+[\s,;]*", first.strip(), re.I)


class _StandardInput(Video):
    def __init__(self) -> None:
        self._container = av.open("pipe:0", container_options={"protocol_whitelist": "pipe", "analyzeduration": _PROBE})


def _piped_video() -> Iterator[RawFrame]:
    try:
        with _StandardInput() as video:
            frames = video.raw_frames()
            if (first := next(frames, None)) is None:
                raise ValueError("it has no frames")
            yield from chain([first], frames)
    except (OSError, ValueError, EOFError, av.FFmpegError) as error:
        raise UserError(
            f"standard input cannot be read as video ({getattr(error, 'strerror', None) or error}). Send a format that "
            "needs no seeking, as `ffmpeg -i INPUT -f nut -` does. For lines of numbers, add --arrays."
        ) from None


def _piped_arrays(lines: Iterable[bytes], rate: float) -> Iterator[Delivery]:
    """Yield a frame, `rate` a second, for each line of JSON. An empty line ends a source."""
    count = 0
    for number, line in enumerate(chain(lines, [b""]), 1):
        if line.strip():
            try:
                values = np.array(json.loads(line), np.float32)
            except (ValueError, TypeError, OverflowError, RecursionError):
                raise UserError(f"line {number} is no JSON array of numbers. Give one frame a line.") from None
            yield Delivery(RawFrame(count / rate, (count + 1) / rate, values))
            count += 1
        elif count:
            yield Delivery(None, last=True)
            count = 0
