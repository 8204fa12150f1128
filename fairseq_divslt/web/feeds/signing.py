"""The feeds of pictures: a camera's, which the page sends, and a file's, which is read as the page plays it."""

import base64
import io
import math
import tempfile
import time
from collections.abc import Sequence
from typing import IO, Any

from PIL import Image

from fairseq_divslt.errors import UserError
from fairseq_divslt.media.frames import RawFrame
from fairseq_divslt.web.feeds.base import Feed
from fairseq_divslt.web.limits import MOST_PICTURE_SIDE, MOST_PICTURES, WORK_SECONDS
from fairseq_divslt.web.models import Choice
from fairseq_divslt.web.uploads import Upload

_PREVIEW_SIDE = 640  # pixels


class _SigningFeed(Feed):
    def _push(self, frame: RawFrame | None) -> None:
        """Hand a frame to the stream, or None at the end."""
        if not self._stream.sentence:
            self._in_force = self._chosen
        self._follow(self._stream.push(frame, last=frame is None), "ms")

    def _update(self, ends: bool) -> dict[str, Any]:
        """The update has the `start` of the sentence that is being signed, if one is."""
        if ends:
            self._push(None)
        start = self._stream.sentence.units[0].start if self._stream.sentence else None
        return self._take_update() | {"start": start, "ended": ends}


class CameraFeed(_SigningFeed):
    """Takes a camera's pictures. None is kept beyond its sentence."""

    def read(self, pictures: Sequence[tuple[float, str]], ends: bool, choice: Choice) -> dict[str, Any]:
        """Translate `pictures`, each a time in milliseconds and JPEG in base64. With `ends`, they are the last."""
        if len(pictures) > MOST_PICTURES:
            raise UserError(f"A request may hold {MOST_PICTURES} pictures, and this one has {len(pictures)}.")
        self._choose(choice)
        for taken, jpeg in pictures:
            self._push(RawFrame(taken / 1000, taken / 1000, _decoded(jpeg)))
        return self._update(ends)


class FileFeed(_SigningFeed):
    """Reads an uploaded video, every frame of it."""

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
            raise UserError("A stream takes one video.")
        with self._pieces as content:
            content.seek(0)
            self._pieces, self._upload, self._skipped = None, Upload(content), start
        return {"duration": self._upload.duration}

    def play(self, until: float | None, with_picture: bool, ends: bool, choice: Choice) -> dict[str, Any]:
        """Translate up to `until` milliseconds, or without that to the end, as far as a short while of work allows.

        The update says which `time` was reached and, `with_picture`, shows that frame. `ends` stops the file here.
        If the rest of the file is damaged, the update ends the sentence and names the `problem`.
        """
        if not (upload := self._upload):
            raise UserError("This stream has no video yet.")
        self._choose(choice)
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
        picture = _preview(shown) if shown and with_picture else None
        return {**self._update(ends or not upload.coming), "time": upload.time, "picture": picture, "problem": problem}

    def close(self) -> None:
        """Close the video too, which frees its space on the disk."""
        super().close()
        if held := self._pieces or self._upload:
            held.close()


def _decoded(jpeg: str) -> Image.Image:
    try:
        picture = Image.open(io.BytesIO(base64.b64decode(jpeg, validate=True)), formats=["JPEG"])
        if max(picture.size) <= MOST_PICTURE_SIDE:
            return picture.convert("RGB")
    except (ValueError, OSError):
        raise UserError("A camera's picture must be JPEG in base64.") from None
    except Image.DecompressionBombError:
        pass
    raise UserError(f"A camera's picture may have {MOST_PICTURE_SIDE} pixels a side.")


def _preview(raw: RawFrame) -> str:
    picture, saved = raw.content.whole(), io.BytesIO()  # type: ignore[union-attr]  # a video's frames are pictures
    picture.thumbnail((_PREVIEW_SIDE, _PREVIEW_SIDE))
    picture.save(saved, "JPEG", quality=85)
    return base64.b64encode(saved.getvalue()).decode()
