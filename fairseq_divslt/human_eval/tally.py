"""Counts, for an item, the raters that it needs and those that it has.

A rater *holds* the item on their screen until they rate it, report it as broken, or leave it for so long that it
*lapses*, which is to say goes to another rater. Held and rated assignments fill the item's places.
"""

import json
import sqlite3
from collections.abc import Iterable

from fairseq_divslt.human_eval.protocols import DISAGREEMENT, Protocol

# Conditions on a row of `assignments`, in SQL.
HELD = "scores IS NULL AND NOT lapsed AND report IS NULL"
SPENT = "(scores IS NOT NULL OR NOT lapsed OR report IS NOT NULL)"  # the item cannot go to this rater again


def recount(db: sqlite3.Connection, protocol: Protocol, items: Iterable[int]) -> None:
    """Set `wanted`, `given` and `rated` of each of `items` from its assignments."""
    for item in items:
        assignments = db.execute(
            f"""SELECT scores, lapsed, report, retired, {HELD} AS held
                FROM assignments JOIN raters ON raters.id = rater WHERE item = ? AND NOT discarded""",
            [item],
        ).fetchall()
        placed = [row for row in assignments if row["scores"] or row["held"]]
        if protocol.raters is None:
            wanted = _wanted_of_whole_pool(db, item, assignments)
        else:
            wanted = protocol.raters + protocol.extra_raters * _needs_extra_raters(protocol.raters, placed)
        db.execute(
            "UPDATE items SET wanted = ?, given = ?, rated = ? WHERE id = ?",
            [wanted, len(placed), sum(bool(row["scores"]) for row in placed), item],
        )


def recount_pool(db: sqlite3.Connection, protocol: Protocol, direction: str) -> None:
    """Bring a direction's items up to date after its pool has changed, if the whole pool rates each of them."""
    if protocol.raters is None:
        items = db.execute("SELECT id FROM items WHERE direction = ?", [direction]).fetchall()
        recount(db, protocol, [row["id"] for row in items])


def _needs_extra_raters(usual: int, placed: list[sqlite3.Row]) -> bool:
    """A correction can start or end a disagreement. Once one extra rater has the item, all are due regardless."""
    by_question = zip(*(json.loads(row["scores"]) for row in placed if row["scores"]), strict=True)
    disagree = any(len(scores) >= usual and max(scores) - min(scores) >= DISAGREEMENT for scores in by_question)
    return disagree or sum(not row["lapsed"] for row in placed) > usual


def _wanted_of_whole_pool(db: sqlite3.Connection, item: int, assignments: list[sqlite3.Row]) -> int:
    """Count the active raters, less those who reported the item, plus those who rated it before they retired."""
    (active,) = db.execute(
        "SELECT count(*) FROM raters JOIN items USING (direction) WHERE items.id = ? AND NOT retired", [item]
    ).fetchone()
    reported = sum(row["report"] is not None and not row["retired"] for row in assignments)
    rated_and_retired = sum(bool(row["scores"] and row["retired"]) for row in assignments)
    return max(active - reported + rated_and_retired, 1)  # an item without any rating is never finished
