"""What raters are shown, before it is stored in a campaign."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from fairseq_divslt.errors import UserError

MAX_CHARACTERS = 5000

_MEDIA_NAME = re.compile(
    r"\.(wav|flac|mp3|ogg|oga|opus|m4a|aac|aiff?|mp4|m4v|webm|mov|mkv|avi|mpe?g|ogv)$", re.IGNORECASE
)


@dataclass(frozen=True)
class Media:
    """An audio or video file, or a folder of frames."""

    path: Path
    origin: str = field(compare=False)  # the file and row, for messages
    start: float | None = None  # seconds
    end: float | None = None
    rate: float | None = None  # frames a second, of a folder


Side = str | Media


@dataclass(frozen=True)
class Pair:
    """One system's output for one sentence, a calibration item or a practice item."""

    origin: str
    id: str
    source: Side  # "" where there is none
    reference: Side
    translations: tuple[Side, ...]  # best first
    system: str = ""
    direction: str = ""
    consensus: float | None = None  # of a calibration item
    answers: tuple[int, ...] = ()  # of a practice item, by question
    reason: str = ""


def text_or_media(cell: str, folder: Path, origin: str) -> Side:
    """A cell is a path, from `folder`, if it ends like a media file's name, or has a slash and names a folder."""
    cell = cell.strip()
    path = folder / cell.replace("\\", "/")
    # Unlike Path's methods, these take a sentence that is too long to be a file's name.
    if re.search(r"\w[/\\]|[/\\]\w", cell) and os.path.isdir(path):  # noqa: PTH112
        return Media(path, origin)
    if not _MEDIA_NAME.search(cell):
        return cell
    if not os.path.isfile(path):  # noqa: PTH113
        raise UserError(
            f"{origin}: {path} does not exist. Correct the path or, if this is text, end it in a full stop."
        )
    return Media(path, origin)
