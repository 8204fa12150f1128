"""Makes a campaign out of pairs: checks, samples, merges and shuffles them, and stores their media."""

import hashlib
import json
import logging
import random
import re
import sqlite3
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from fairseq_divslt.errors import UserError, raise_problems
from fairseq_divslt.human_eval.campaign import new_campaign
from fairseq_divslt.human_eval.items import MAX_CHARACTERS, Media, Pair, Side
from fairseq_divslt.human_eval.media import convert
from fairseq_divslt.human_eval.protocols import MOS, Protocol
from fairseq_divslt.human_eval.raters import add_raters, check_raters

logger = logging.getLogger(__name__)

MAX_PAIRS = 200_000

_MODEL_TOKENS = re.compile(r"<unk>|@@ |▁")

_Panels = list[dict[str, Any]]


@dataclass(frozen=True)
class Design:
    protocol: Protocol
    raters: Sequence[str]  # as `add_raters` takes them
    sample: int | None = None  # sentences in each direction
    seed: int = 1
    show_source: bool = True


def create_campaign(path: Path, design: Design, pairs: Sequence[Pair], practice: Sequence[Pair] = ()) -> None:
    protocol, draw = design.protocol, random.Random(design.seed)
    pairs = [_as_shown(pair, design) for pair in _sampled(pairs, design.sample, draw)]
    if len(pairs) > MAX_PAIRS:
        raise UserError(f"{len(pairs)} items are more than the {MAX_PAIRS} that a campaign holds. Use --sample.")
    raise_problems([*_repeated_ids(pairs), *(problem for pair in pairs for problem in _problems(pair, design))])
    check_raters(protocol, sorted({pair.direction for pair in pairs}), design.raters)
    with new_campaign(path, protocol) as db:
        store = _PanelStore(db)
        items: dict[tuple[str, str], tuple[_Panels, list[Pair]]] = {}
        for pair in pairs:
            panels = store.panels(pair)
            items.setdefault((pair.direction, _appearance(panels)), (panels, []))[1].append(pair)
        shuffled = draw.sample(list(items.values()), len(items))
        for number, (panels, entries) in enumerate(shuffled, 1):
            db.execute(
                "INSERT INTO items (id, direction, panels, wanted) VALUES (?, ?, ?, ?)",
                [number, entries[0].direction, json.dumps(panels), protocol.raters or 0],
            )
            db.executemany(
                "INSERT INTO entries VALUES (?, ?, ?, ?)", [(number, p.system, p.id, p.consensus) for p in entries]
            )
        for pair in practice:
            raise_problems([*_overlong(pair)])
            db.execute(
                "INSERT INTO practice (panels, answers, reason) VALUES (?, ?, ?)",
                [json.dumps(store.panels(pair)), json.dumps(pair.answers), pair.reason],
            )
        add_raters(db, protocol, design.raters)
    _describe(shuffled, protocol)


def _sampled(pairs: Sequence[Pair], size: int | None, draw: random.Random) -> Sequence[Pair]:
    """The same sentences for every system, and all calibration items."""
    if size is None:
        return pairs
    kept = {}
    for direction in sorted({pair.direction for pair in pairs}):
        ids = sorted({pair.id for pair in pairs if pair.direction == direction and pair.consensus is None})
        kept[direction] = set(draw.sample(ids, min(size, len(ids))))
    return [pair for pair in pairs if pair.consensus is not None or pair.id in kept[pair.direction]]


def _as_shown(pair: Pair, design: Design) -> Pair:
    """Drop the sides that raters do not see. With the source hidden, a reference takes its place."""
    shows = design.protocol.shows
    if design.show_source or not shows:
        source, reference = pair.source if "source" in shows else "", pair.reference if "reference" in shows else ""
        return replace(pair, source=source, reference=reference)
    # A calibration item has but one sentence to compare with, and must look like the rest.
    return replace(pair, source="", reference=pair.reference or (pair.source if pair.consensus is not None else ""))


def _repeated_ids(pairs: Sequence[Pair]) -> Iterator[str]:
    origins: dict[tuple[str, str, str], str] = {}
    for pair in pairs:
        if (key := (pair.direction, pair.system, pair.id)) in origins:
            yield f"{pair.origin}: the id {pair.id} is taken by {origins[key]}. Give each sentence its own."
        origins.setdefault(key, pair.origin)


def _problems(pair: Pair, design: Design) -> Iterator[str]:
    yield from _overlong(pair)
    if design.protocol is MOS and not isinstance(pair.translations[0], Media):
        yield f"{pair.origin}: MOS rates recordings, and this is text. Give the path of an audio or video file."
    if design.protocol.shows and not pair.source and not pair.reference:
        yield f"{pair.origin}: " + (
            "no source to compare with. Give one, or give references and --no-source."
            if design.show_source
            else "no reference to show in place of the source. Give one, or leave out --no-source."
        )


def _overlong(pair: Pair) -> Iterator[str]:
    if any(isinstance(side, str) and len(side) > MAX_CHARACTERS for _, side in _sides(pair)):
        yield f"{pair.origin}: a text of over {MAX_CHARACTERS} characters. Split it into sentences."


def _sides(pair: Pair) -> list[tuple[str, Side]]:
    beside = [(role, side) for role, side in (("source", pair.source), ("reference", pair.reference)) if side]
    return [*beside, *(("target", translation) for translation in pair.translations)]


class _PanelStore:
    """Turns a pair's sides into panels. Each recording is converted once, and stored once."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self._converted: dict[Media, dict[str, Any]] = {}
        self._ids: dict[bytes, int | None] = {}  # by the content's hash

    def panels(self, pair: Pair) -> _Panels:
        return [{"role": role, **self._panel(side)} for role, side in _sides(pair)]

    def _panel(self, side: Side) -> dict[str, Any]:
        if isinstance(side, str):
            return {"kind": "text", "text": " ".join(side.split())}
        if side not in self._converted:
            kind, content = convert(side)
            if (digest := hashlib.sha256(content).digest()) not in self._ids:
                self._ids[digest] = self._db.execute("INSERT INTO media (content) VALUES (?)", [content]).lastrowid
            self._converted[side] = {"kind": kind, "media": self._ids[digest], "file": str(side.path)}
            if len(self._converted) % 100 == 0:
                logger.info("converted %d recordings", len(self._converted))
        return self._converted[side]


def _appearance(panels: _Panels) -> str:
    return json.dumps([panel.get("text", panel.get("media")) for panel in panels])


def _describe(items: Sequence[tuple[_Panels, list[Pair]]], protocol: Protocol) -> None:
    """Say what was made of the inputs, and what would spoil the study."""
    for direction in sorted({entries[0].direction for _, entries in items}):
        ours = [(panels, entries) for panels, entries in items if entries[0].direction == direction]
        tests, calibration = (
            Counter(_form(panels) for panels, entries in ours for p in entries if (p.consensus is None) == is_test)
            for is_test in (True, False)
        )
        prefix = direction and f"{direction}: "
        for kind, forms in (("test", tests), ("calibration", calibration)):
            for form, count in sorted(forms.items()):
                logger.info("%s%d %s items (%s)", prefix, count, kind, form)
        sizes = Counter(pair.system for _, entries in ours for pair in entries if pair.consensus is None)
        logger.info("%sitems by system: %s", prefix, ", ".join(f"{name!r} {n}" for name, n in sorted(sizes.items())))
        if len(set(sizes.values())) > 1:
            logger.warning("%sThe systems have unequal numbers of items. Check their names and rows.", prefix)
        if merged := tests.total() + calibration.total() - len(ours):
            logger.info("%s%d of them equal another item, and share its ratings", prefix, merged)
        if protocol.calibrates and not calibration:
            logger.warning("%sWithout --calibration-items, scores will be uncalibrated.", prefix)
        for form in sorted(set(calibration) - set(tests)):
            logger.warning("%sNo test item is %s, so raters can tell these calibration items apart.", prefix, form)
    for panels, entries in items:
        if any(panel["role"] != "target" and _MODEL_TOKENS.search(panel.get("text", "")) for panel in panels):
            logger.warning(
                "%s: raters will see <unk> or subword marks. Give the raw text as --source or --ref.",
                entries[0].origin,
            )
            break
    if empty := [pair for _, entries in items for pair in entries if "" in pair.translations]:
        logger.warning(
            "%d translations are empty, and will be rated as such. One is at %s.", len(empty), empty[0].origin
        )


def _form(panels: _Panels) -> str:
    return " to ".join(panel["kind"] for panel in (panels[0], panels[-1])[: len(panels)])
