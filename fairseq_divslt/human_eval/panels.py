"""Turns pairs into panels, and stores their recordings in a new campaign.

A panel is one side of an item as the campaign stores it: a dict with the side's `role` and `kind`, and either its
`text` and, if known, `lang`, or the id of its converted `media` and the `file` that this came from.
"""

import hashlib
import json
import logging
import re
import sqlite3
from typing import Any

from fairseq_divslt.errors import UserError
from fairseq_divslt.human_eval.items import Media, Pair, Side, convert
from fairseq_divslt.human_eval.languages import Languages
from fairseq_divslt.media.audio import silence

logger = logging.getLogger(__name__)

Panel = dict[str, Any]

_EMPTY: Panel = {"kind": "text", "text": ""}
_SILENCE_SECONDS = 1
_FAULTS_NAMED = 100


class PanelStore:
    """Converts each recording once and stores it once. Faults are kept until `finish`, to be mended in one go.

    With `spoken`, every translation is meant to be heard, so an empty one becomes silence.
    """

    def __init__(self, db: sqlite3.Connection, spoken: bool) -> None:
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
        if faults := list(self._faults.values()):
            more = [f"... and {len(faults) - _FAULTS_NAMED} more"] * (len(faults) > _FAULTS_NAMED)
            raise UserError("\n".join(faults[:_FAULTS_NAMED] + more))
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
    return [
        {**panel, "lang": tag} if tag and panel["kind"] == "text" else panel
        for panel, tag in zip(panels, tags, strict=True)
    ]
