"""Drops a running campaign's broken items, brings them back, or mends them.

A *spec* names items on the command line: `ID` for that sentence in every system, or `SYSTEM=ID`. A dropped item is
handed out no more, and its ratings stay in the export, marked as discarded. To mend one is to drop it and add a
corrected copy, which is rated afresh.
"""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from sqlite3 import Connection, Row

from fairseq_divslt.errors import UserError, logger
from fairseq_divslt.human_eval.assignment import recount
from fairseq_divslt.human_eval.items import MAX_CHARACTERS, Panel, PanelStore, read_column
from fairseq_divslt.human_eval.protocols import MOS, Protocol


def set_dropped(db: Connection, protocol: Protocol, specs: Sequence[str], direction: str | None, dropped: bool) -> None:
    """Drop the items that `specs` name, or bring them back with their ratings."""
    for entry in [entry for spec in specs for entry in _find_entries(db, spec, direction)]:
        db.execute("UPDATE entries SET dropped = ? WHERE rowid = ?", [dropped, entry["entry"]])
        recount(db, protocol, [entry["item"]])
        logger.info("%s is %s.", entry["spec"], "dropped, and its ratings do not count" if dropped else "restored")


def mend(
    db: Connection, protocol: Protocol, spec: str, direction: str | None, sides: Mapping[str, Sequence[str]]
) -> None:
    """Replace some panels of the items that `spec` names. `sides` gives, by role, the new texts or recordings."""
    entries, store = _find_entries(db, spec, direction), PanelStore(db, spoken=protocol is MOS)
    if "target" in sides and len(entries) > 1:
        raise UserError(f"--target is one system's output. Say whose, as in --mend {entries[0]['spec']}.")
    copies: dict[int, int | None] = {}  # systems that shared an item share its copy
    for entry in entries:
        if entry["item"] not in copies:
            panels = json.dumps(_replaced(json.loads(entry["panels"]), sides, store))
            insert = "INSERT INTO items (direction, panels, wanted) VALUES (?, ?, 0)"
            copies[entry["item"]] = db.execute(insert, [entry["direction"], panels]).lastrowid
        db.execute("UPDATE entries SET dropped = 1 WHERE rowid = ?", [entry["entry"]])
        copied = copies[entry["item"]], entry["system"], entry["name"], entry["consensus"]
        db.execute("INSERT INTO entries (item, system, name, consensus) VALUES (?, ?, ?, ?)", copied)
    store.finish()
    recount(db, protocol, [*copies, *filter(None, copies.values())])
    logger.info("mended %s. Earlier ratings do not count.", ", ".join(entry["spec"] for entry in entries))


def _replaced(panels: list[Panel], sides: Mapping[str, Sequence[str]], store: PanelStore) -> list[Panel]:
    for role, cells in sides.items():
        places = [place for place, panel in enumerate(panels) if panel["role"] == role]
        if len(places) != len(cells):
            raise UserError(f"--{role}: raters see {len(places)} of these in that item, and you gave {len(cells)}.")
        for place, side in zip(places, read_column([(f"--{role}", cell) for cell in cells], Path()), strict=True):
            old = panels[place]
            if isinstance(side, str) and old["kind"] != "text":
                raise UserError(f"--{role} {side}: no such recording. Give the path of an audio or video file.")
            if isinstance(side, str) and not 0 < len(side) <= MAX_CHARACTERS:
                raise UserError(f"--{role}: give a text of 1 to {MAX_CHARACTERS} characters.")
            panels[place] = {key: old[key] for key in ("role", "lang") if key in old} | store.panel(side)
    return panels


def _find_entries(db: Connection, spec: str, direction: str | None) -> list[Row]:
    """Give the rows of `entries` that `spec` names. Of an item that has been mended, only the latest copy is meant."""
    entries = db.execute(
        """SELECT max(entries.rowid) AS entry, system || '=' || name AS spec, *
           FROM entries JOIN items ON items.id = item
           WHERE :spec IN (name, system || '=' || name) AND direction = coalesce(:direction, direction)
           GROUP BY direction, system, name""",
        {"spec": spec, "direction": direction},
    ).fetchall()
    if not entries:
        raise UserError(f"There is no item {spec}. Give ID or SYSTEM=ID, as `divslt human status` lists them.")
    if len(directions := sorted({entry["direction"] for entry in entries})) > 1:
        raise UserError(f"There is an item {spec} in each of {', '.join(directions)}. Give --direction.")
    return entries
