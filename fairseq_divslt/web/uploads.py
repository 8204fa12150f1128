"""Reads an uploaded video, and leaves nothing of it behind."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

import av

from fairseq_divslt.errors import UserError
from fairseq_divslt.media.frames import RawFrame
from fairseq_divslt.media.video import Video, open_recording

_PLAYLISTS = ("concat", "hls", "dash", "imf")  # FFmpeg's formats that would show other files of this machine


class Upload:
    """A video whose frames are taken one by one. `coming` is the next, or None at the end, and starts at `time`.

    Its file is deleted as soon as it is open, so that even a server that is killed leaves no copy. Times, and the
    `duration` if the file states one, are in milliseconds.
    """

    def __init__(self, content: IO[bytes]) -> None:
        self.time = 0.0
        self.coming: RawFrame | None = None
        with ExitStack() as stack, tempfile.TemporaryDirectory(prefix="divslt-upload-") as folder:
            with tempfile.NamedTemporaryFile(dir=folder, delete=False) as file:
                shutil.copyfileobj(content, file)
            with _explained("This is not a video that can be read"):
                self.duration = _stated_duration(Path(file.name))
                self._frames = stack.enter_context(Video(file.name)).raw_frames()
                if (first := next(self._frames, None)) is None:
                    raise ValueError("it has no frames")
            self.coming, self.close = first, stack.pop_all().close

    def advance(self) -> None:
        """Pass to the next frame. Raise a UserError if the file is damaged there."""
        assert self.coming
        self.time, self.coming = 1000 * self.coming.end, None
        with _explained(f"The video cannot be read beyond {self.time / 1000:.1f} seconds"):
            self.coming = next(self._frames, None)


def _stated_duration(path: Path) -> float | None:
    with open_recording(str(path)) as container:
        if container.format.name in _PLAYLISTS:
            raise ValueError("it is a playlist")
        return 1000 * container.duration / av.time_base if container.duration else None


@contextmanager
def _explained(problem: str) -> Iterator[None]:
    """Turn a failure to read into a UserError, without FFmpeg's mention of the file's path here."""
    try:
        yield
    except (av.FFmpegError, ValueError) as error:
        raise UserError(f"{problem} ({getattr(error, 'strerror', None) or error}).") from None
