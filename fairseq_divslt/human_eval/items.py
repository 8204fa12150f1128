"""Describes what raters are to be shown: as it is read from the organiser's files, and as a campaign stores it.

A *side* is one text or one recording on the rating page: the source, the reference or a translation.
A *pair* holds the sides that are rated together, and says which system and sentence they belong to.
A *panel* is a side as it is stored: a dict with its `role` and `kind`, and either its `text` and, if known, `lang`, or
the id of its converted `media` and the `file` that this came from.
"""

import hashlib
import json
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from sqlite3 import Connection
from typing import Any

import av

from fairseq_divslt.errors import UserError, logger, raise_problems
from fairseq_divslt.human_eval.languages import Languages
from fairseq_divslt.media.audio import silence
from fairseq_divslt.media.transcode import NoSoundError, Playable, is_recording, transcode

MAX_CHARACTERS = 5000
REFERENCE = "reference"  # the name of the references, where they are rated as a system

_MEDIA_NAME = re.compile(
    r"\.(wav|flac|mp3|ogg|oga|opus|m4a|aac|aiff?|sph|wma|caf|amr|mka|w64"
    r"|mp4|m4v|webm|mov|mkv|avi|mpe?g|ogv|mts|m2ts|wmv|flv|3gp|mxf)$"
    r"|^(\S*[/\\])?[^\s./\\]+\.au$",  # but not an Australian web address
    re.IGNORECASE,
)
_SLASH = re.compile(r"\w[/\\]|[/\\]\w")
_SUFFIX = re.compile(r"\w\.[A-Za-z0-9]{1,5}$")
_SILENCE_SECONDS = 1
_FAULTS_NAMED = 100

Panel = dict[str, Any]
_EMPTY: Panel = {"kind": "text", "text": ""}


@dataclass(frozen=True)
class Media:
    """A recording that an input names: an audio or video file, or a folder of frames. It has not been opened yet."""

    path: Path
    origin: str = field(compare=False)  # the file and row that name it, for messages
    start: float | None = None  # in seconds; with `end`, the stretch to show, if not the whole recording
    end: float | None = None
    rate: float | None = None  # frames a second, of a folder
    may_be_text: bool = field(default=False, compare=False)  # whether its line or cell could also hold text
    crop: str = ""  # the part of the picture to show, if not all


Side = str | Media


@dataclass(frozen=True)
class Pair:
    """One thing to rate: a system's output for a sentence, a calibration item or a practice item.

    A *calibration item* has a known score, its `consensus`, which shows how harsh or lenient each rater is.
    A *practice item* comes before the real ones, and the rater is then told its `answers` and their `reason`.
    """

    origin: str  # the file and row that it came from, for messages
    id: str  # of the sentence, so the same for every system
    source: Side  # "" where there is none
    reference: Side
    translations: tuple[Side, ...]  # best first
    system: str = ""
    direction: str = ""
    consensus: float | None = None  # of a calibration item
    answers: tuple[int, ...] = ()  # of a practice item, by question
    reason: str = ""  # for those answers
    lang: str = ""  # of all its sides, where that is not the direction's

    def sides(self) -> list[tuple[str, Side]]:
        """Give the role and the content of each side, in the page's order. An empty translation is a side too."""
        beside = [(role, side) for role, side in (("source", self.source), ("reference", self.reference)) if side]
        return [*beside, *(("target", translation) for translation in self.translations)]


def read_column(cells: Sequence[tuple[str, str]], folder: Path) -> list[Side]:
    """Read one column's `cells`, or one file's lines, as texts or as paths from `folder`. Each comes after its origin.

    A path mistaken for text would be rated as a sentence, and a sentence may well end in a file's name. So the whole
    column decides. It holds recordings if one cell names a recording, or if half of them look like paths; then every
    cell that looks like one is a path, even if nothing is there. `convert` finds out whether it can be played.
    """
    paths = {text: folder / text.replace("\\", "/") for _, cell in cells if (text := cell.strip())}
    like = {text for text, path in paths.items() if _looks_like_path(text, path)}
    # Unlike Path's methods, those of os.path take a sentence that is too long to be a file's name.
    folders = {text for text, path in paths.items() if os.path.isdir(path) and re.search(r"\w", text)}  # noqa: PTH112
    files = {text for text, path in paths.items() if os.path.isfile(path)}  # noqa: PTH113
    media = (folders & like) | {text for text in files if _MEDIA_NAME.search(text) or is_recording(paths[text])}
    # One cell with a space in it and no slash is too little to go by.
    is_telling = len(like) > 1 or any(" " not in text or _SLASH.search(text) for text in like)
    if media or (is_telling and 2 * len(like) >= len(paths)):
        media |= like
    bare = (folders | media) - like  # names without slash or suffix, which count if they are the rule
    if len(bare) > 1 and 2 * len(bare) >= len(paths):
        media |= bare | {text for text in paths if " " not in text}
    sides = ((origin, cell.strip()) for origin, cell in cells)
    return [Media(paths[text], origin, may_be_text=True) if text in media else text for origin, text in sides]


def _looks_like_path(text: str, path: Path) -> bool:
    """It has a recording's suffix, or is a file with another, or has a slash and is one word or lies in a folder."""
    if _MEDIA_NAME.search(text) or (_SUFFIX.search(text) and os.path.isfile(path)):  # noqa: PTH113
        return True
    return bool(_SLASH.search(text) and (re.fullmatch(r"\S*[\w/\\]", text) or os.path.isdir(path.parent)))  # noqa: PTH112


def lookalikes(kind: str, names: Iterable[tuple[str, str]]) -> Iterator[str]:
    """Describe each name that differs from an earlier one only in letter case or a final stop, and so may be a slip.

    `names` holds the place and the name of each `kind` of thing, such as a system.
    """
    spellings: dict[str, list[str]] = {}
    for origin, name in names:
        earlier = spellings.setdefault(unicodedata.normalize("NFKC", name).casefold().rstrip("."), [name])
        if name not in earlier:
            earlier.append(name)
            yield f"{origin}: is the {kind} {name!r} the same as {earlier[0]!r}? Spell them alike, or further apart."


def convert(media: Media, may_be_empty: bool = False) -> Playable | None:
    """Convert `media` to WAV or MP4, or raise a `UserError` that names the row which listed it and the cure.

    Even what browsers could play is converted, as its format or its tags could show which system made it.
    With `may_be_empty`, which is for a system that said nothing, a sound file without samples gives None.
    """
    # Among recordings, a sentence that ends like a file's name, such as "Open intro.mp3", is taken for a path.
    if_text = " If this is text, end it in a full stop." if media.may_be_text else ""
    if not os.path.exists(media.path):  # noqa: PTH110 (Path.exists fails on a name that is too long)
        cure = "Correct the path." if media.may_be_text else "Put it there, or list the sources in --source."
        raise UserError(f"{media.origin}: {media.path} does not exist. {cure}{if_text}")
    try:
        return transcode(media.path, media.start, media.end, media.rate, media.crop)
    except (OSError, ValueError, EOFError, av.FFmpegError) as error:
        if may_be_empty and isinstance(error, NoSoundError):
            return None
        undecodable = isinstance(error, av.InvalidDataError | EOFError)
        reason = "it is cut short, or damaged" if undecodable else getattr(error, "strerror", None) or error
        raise UserError(f"{media.origin}: {media.path} cannot be played ({reason}). Replace it.{if_text}") from None


class PanelStore:
    """Converts each recording once and stores it once. Faults are kept until `finish`, to be mended in one go.

    With `spoken`, every translation is meant to be heard, so an empty one becomes silence.
    """

    def __init__(self, db: Connection, spoken: bool) -> None:
        self._db, self._spoken = db, spoken
        self._converted: dict[tuple[Media, bool], Panel] = {}
        self._ids: dict[bytes, int | None] = {}  # by the content's hash
        self._faults: dict[Media, str] = {}
        self._turned_down: list[Media] = []
        self.empty: list[Pair] = []  # test items with an empty translation

    def panels(self, pair: Pair) -> list[Panel]:
        """Give a panel for each side of `pair`."""
        panels = []
        for role, side in pair.sides():
            is_output = role == "target" and bool(pair.system)
            panel = self.panel(side, may_be_empty=is_output)
            if is_output and panel == _EMPTY:
                self.empty.append(pair)
                if self._spoken:
                    panel = {"kind": "audio", "media": self._store(silence(_SILENCE_SECONDS).to_wav()), "file": ""}
            panels.append({"role": role, **panel})
        return panels

    def finish(self) -> None:
        """Raise one error that names the recordings which could not be converted, if there are any."""
        raise_problems(self._faults.values(), _FAULTS_NAMED)
        if self._turned_down:
            logger.warning(
                "%d recordings are above full scale, and were turned down so as not to be clipped. One is %s.",
                *(len(self._turned_down), self._turned_down[0].path),
            )

    def panel(self, side: Side, may_be_empty: bool = False) -> Panel:
        """Give the panel for `side`, without its role. With `may_be_empty`, a file without samples is no fault."""
        if isinstance(side, str):
            return {"kind": "text", "text": _readable(side)}
        if (side, may_be_empty) not in self._converted:
            self._converted[side, may_be_empty] = self._convert(side, may_be_empty)
            if len(self._converted) % 100 == 0:
                logger.info("converted %d recordings", len(self._converted))
        return self._converted[side, may_be_empty]

    def _convert(self, media: Media, may_be_empty: bool) -> Panel:
        try:
            playable = convert(media, may_be_empty)
            if self._spoken and playable and not playable.has_sound:
                raise UserError(f"{media.origin}: {media.path} has no sound, which is what MOS rates. Replace it.")
        except UserError as error:
            self._faults.setdefault(media, str(error))
            return {"kind": "unplayable"}  # never stored, as `finish` raises
        if playable is None:
            return _EMPTY
        self._turned_down += [media] * playable.turned_down
        return {"kind": playable.kind, "media": self._store(playable.content), "file": str(media.path)}

    def _store(self, content: bytes) -> int | None:
        if (digest := hashlib.sha256(content).digest()) not in self._ids:
            self._ids[digest] = self._db.execute("INSERT INTO media (content) VALUES (?)", [content]).lastrowid
        return self._ids[digest]


def _readable(text: str) -> str:
    """Join the pieces of SentencePiece, BPE and Moses, whose marks would tell raters the system and lower its score."""
    if text.startswith("▁"):
        text = text.replace(" ", "").replace("▁", " ")
    return " ".join(re.sub(r"(?<=[^\s@])@@( |$)", "", text.replace(" @-@ ", "-")).split())


def appearance(panels: list[Panel]) -> str:
    """Give a text that is equal for two items if raters could not tell them apart."""
    return json.dumps([panel.get("text", panel.get("media")) for panel in panels])


def with_languages(panels: list[Panel], languages: Languages) -> list[Panel]:
    """Mark each text panel with its language, where that is known."""
    tags = (languages.source if panel["role"] == "source" else languages.target for panel in panels)
    return [{**one, "lang": tag} if tag and "text" in one else one for one, tag in zip(panels, tags, strict=True)]
