"""Reads an uploaded recording, and leaves nothing of it behind."""

import shutil
import tempfile
from collections.abc import Generator
from pathlib import Path
from typing import IO

import av

from fairseq_divslt.backends.base import Unit
from fairseq_divslt.errors import UserError
from fairseq_divslt.media.video import Video, open_recording
from fairseq_divslt.simul.sentences.signing import frame_unit
from fairseq_divslt.simul.sources.base import SourceKind
from fairseq_divslt.simul.sources.speech import SoundSource

_PLAYLISTS = ("concat", "hls", "dash", "imf")  # FFmpeg's formats that would show other files of this machine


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
