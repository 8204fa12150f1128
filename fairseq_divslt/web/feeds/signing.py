"""The feeds of pictures: a camera's, which the page sends, and a file's, which is read as the page plays it."""

import base64
import io
import math
import time
from collections.abc import Iterable, Sequence
from typing import IO, Any

from PIL import Image

from fairseq_divslt.errors import UserError
from fairseq_divslt.media.frames import RawFrame
from fairseq_divslt.simul.captioner import Caption
from fairseq_divslt.web.feeds.base import Feed
from fairseq_divslt.web.limits import MOST_PICTURE_SIDE, MOST_PICTURES, WORK_SECONDS
from fairseq_divslt.web.models import ServedModel, Setting
from fairseq_divslt.web.uploads import Upload

_PREVIEW_SIDE = 640  # pixels


class _SigningFeed(Feed):
    """Translates pictures. Another policy takes over between sentences, so that none is cut in two."""

    def __init__(self, model: ServedModel, setting: Setting) -> None:
        super().__init__(model, setting)
        self._in_force = setting  # for the open sentence

    def _push(self, raw: RawFrame, setting: Setting) -> None:
        if setting != self._setting:
            self.model.change_policy(self._captioner, setting)
            self._setting = setting
        if not self._captioner.signing:
            self._in_force = setting
        self._gather(self._captioner.push_raw(raw))

    def _gather(self, captions: Iterable[Caption]) -> None:
        self._sentences.add(captions, "ms", self._in_force.description)

    def _update(self, ends: bool) -> dict[str, Any]:
        if ends:
            self._gather(self._captioner.finish())
        state = {"signing": self._captioner.signing, "start": self._sentences.start, "ended": ends}
        return self._sentences.take_update() | state


class CameraFeed(_SigningFeed):
    """Takes a camera's pictures. None is kept beyond its sentence."""

    def read(self, pictures: Sequence[tuple[float, str]], ends: bool, setting: Setting) -> dict[str, Any]:
        """Translate `pictures`, each a time in milliseconds and JPEG in base64. With `ends`, they are the last."""
        if len(pictures) > MOST_PICTURES:
            raise UserError(f"A request may hold {MOST_PICTURES} pictures, and this one has {len(pictures)}.")
        for taken, jpeg in pictures:
            self._push(RawFrame(taken / 1000, taken / 1000, _decoded(jpeg)), setting)
        return self._update(ends)


class FileFeed(_SigningFeed):
    """Reads an uploaded video, every frame of it."""

    _upload: Upload | None = None

    def load(self, content: IO[bytes], start: float) -> dict[str, Any]:
        """Take the file, whose first `start` milliseconds are passed over."""
        if self._upload:
            raise UserError("This stream has its video already.")
        self._upload, self._start = Upload(content), start
        return {"duration": self._upload.duration}

    def play(self, until: float | None, with_picture: bool, ends: bool, setting: Setting) -> dict[str, Any]:
        """Translate up to `until` milliseconds, or without that to the end, as far as a short while of work allows.

        The update says which `time` was reached and, `with_picture`, shows that frame. `ends` stops the file here.
        If the rest of the file is damaged, the update ends the sentence and names the `problem`.
        """
        if not (upload := self._upload):
            raise UserError("This stream has no video yet.")
        deadline, shown, problem = time.monotonic() + WORK_SECONDS, None, None
        try:
            while not ends and upload.coming and upload.time <= (math.inf if until is None else until):
                if upload.time >= self._start:
                    self._push(shown := upload.coming, setting)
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
        if self._upload:
            self._upload.close()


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
