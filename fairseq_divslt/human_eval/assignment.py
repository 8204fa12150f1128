"""Hands items to raters, and takes their ratings and reports. Each function runs inside one transaction.

`rater` is always a row of the table `raters`. A *ticket* is the random name under which one rater knows one item.
A rater *holds* the item on their screen until they rate it, report it as broken, or leave it for so long that it
*lapses*, which is to say goes to another rater. Held and rated assignments fill the item's *places*.
"""

import json
import random
import secrets
from collections.abc import Iterable, Sequence
from sqlite3 import Connection, Row

from fairseq_divslt.human_eval.protocols import DISAGREEMENT, Protocol

_WINDOW = 32  # the earliest open items, among which a rater's next is drawn

# Conditions on a row of `assignments`, in SQL.
HELD = "scores IS NULL AND NOT lapsed AND report IS NULL"
SPENT = "(scores IS NOT NULL OR NOT lapsed OR report IS NOT NULL)"  # the item cannot go to this rater again
_NEW_TO_RATER = f"NOT EXISTS (SELECT 1 FROM assignments WHERE item = items.id AND rater = :id AND {SPENT})"
_SHOWN = """SELECT ticket, scores, panels, coalesce(chosen_at, rated_at) AS chosen
            FROM assignments JOIN items ON items.id = item WHERE rater = ?"""


class Refused(Exception):
    """A rating or report that cannot be taken. Its argument is the key, in `words.json`, of the rater's message."""


def current_item(db: Connection, protocol: Protocol, rater: Row, now: float, absent_since: float) -> Row | None:
    """Give the item that the rater holds, a new one if they hold none, or None if nothing needs them at present.

    The new one may be taken from a rater whose page has not asked for it since the time `absent_since`.
    """
    if not db.execute(f"UPDATE assignments SET seen_at = ? WHERE rater = ? AND {HELD}", [now, rater["id"]]).rowcount:
        item = _take_abandoned(db, rater, absent_since) or _draw_open(db, rater)
        if item is None:
            return None
        # If the rater had this item before and it lapsed, the old ticket stays: a tab may still show it.
        db.execute(
            """INSERT OR REPLACE INTO assignments (ticket, rater, item, shown_at)
               VALUES (coalesce((SELECT ticket FROM assignments WHERE item = :item AND rater = :id), :new),
                       :id, :item, :now)""",
            {"id": rater["id"], "item": item, "new": secrets.token_hex(8), "now": now},
        )
        recount(db, protocol, [item])
    return db.execute(f"{_SHOWN} AND {HELD}", [rater["id"]]).fetchone()


def _take_abandoned(db: Connection, rater: Row, absent_since: float) -> int | None:
    """A slow rater loses an item only at the moment when another has a use for their place."""
    abandoned = db.execute(
        f"""SELECT assignments.id, item FROM assignments INDEXED BY one_held_each JOIN items ON items.id = item
            WHERE {HELD} AND coalesce(seen_at, shown_at) < :absent_since AND direction = :direction
                  AND given >= wanted AND rated < wanted AND {_NEW_TO_RATER}
            ORDER BY coalesce(seen_at, shown_at) LIMIT 1""",
        {**rater, "absent_since": absent_since},
    ).fetchone()
    if abandoned is None:
        return None
    db.execute("UPDATE assignments SET lapsed = 1 WHERE id = ?", [abandoned["id"]])
    return abandoned["item"]


def _draw_open(db: Connection, rater: Row) -> int | None:
    """Items fill up roughly in their shuffled order, so a campaign that stops early has finished a random sample."""
    candidates = db.execute(
        f"""SELECT id FROM items WHERE direction = :direction AND given < wanted AND {_NEW_TO_RATER}
            ORDER BY id LIMIT {_WINDOW}""",
        dict(rater),
    ).fetchall()
    return random.choice(candidates)["id"] if candidates else None


def last_rated(db: Connection, rater: Row) -> Row | None:
    """Give the item that the rater rated last, which is the one that they may correct."""
    query = f"{_SHOWN} AND scores IS NOT NULL ORDER BY chosen DESC, assignments.id DESC LIMIT 1"
    return db.execute(query, [rater["id"]]).fetchone()


def shown_item(db: Connection, rater: Row, ticket: str) -> Row | None:
    """Give the item that `ticket` names, if it was ever handed to this rater."""
    return db.execute(f"{_SHOWN} AND ticket = ?", [rater["id"], ticket]).fetchone()


def count_rated(db: Connection, rater: Row) -> int:
    """Count the rater's saved ratings."""
    return db.execute("SELECT count(scores) FROM assignments WHERE rater = ?", [rater["id"]]).fetchone()[0]


def count_open(db: Connection, rater: Row) -> int:
    """Count the items that have a free place which this rater could take."""
    return db.execute(
        f"""SELECT (SELECT count(*) FROM items WHERE direction = :direction AND given < wanted) - count(*)
            FROM assignments JOIN items ON items.id = item WHERE rater = :id AND {SPENT} AND given < wanted""",
        dict(rater),
    ).fetchone()[0]


def may_be_needed(db: Connection, rater: Row) -> bool:
    """Tell whether an item that others are rating could yet come to this rater, by disagreement or by lapsing."""
    query = f"SELECT 1 FROM items WHERE direction = :direction AND rated < wanted AND {_NEW_TO_RATER} LIMIT 1"
    return db.execute(query, dict(rater)).fetchone() is not None


def record_rating(
    db: Connection, protocol: Protocol, rater: Row, ticket: str, scores: Sequence[int], now: float, chosen_at: float
) -> None:
    """Store the rating of an item, even one that has lapsed, or correct it. To send it twice does no harm.

    The rater's latest choice wins, in whichever tab they made it. A request whose `chosen_at` is before that of the
    stored scores is an old one, which was held up on its way or is being sent again.
    """
    assignment, chosen = _find(db, rater, ticket), json.dumps(scores)
    stored = assignment["scores"]
    if stored and chosen_at < (assignment["chosen_at"] or assignment["rated_at"]):
        if stored == chosen:
            return
        raise Refused("rated_elsewhere")
    db.execute(
        """UPDATE assignments SET scores = ?, chosen_at = ?, rated_at = coalesce(rated_at, ?), report = NULL,
                                  corrections = corrections + ? WHERE ticket = ?""",
        [chosen, chosen_at, now, stored not in (None, chosen), ticket],
    )
    recount(db, protocol, [assignment["item"]])


def record_report(db: Connection, protocol: Protocol, rater: Row, ticket: str, problem: str) -> None:
    """Note that the rater cannot rate an item because of `problem`, and free their place for another rater."""
    assignment = _find(db, rater, ticket)
    if assignment["scores"]:
        raise Refused("rated_elsewhere")
    db.execute("UPDATE assignments SET report = ? WHERE ticket = ?", [problem, ticket])
    recount(db, protocol, [assignment["item"]])


def _find(db: Connection, rater: Row, ticket: str) -> Row:
    query = "SELECT * FROM assignments WHERE rater = ? AND ticket = ?"
    if (assignment := db.execute(query, [rater["id"], ticket]).fetchone()) is None:
        raise Refused("unknown_item")
    return assignment


def recount(db: Connection, protocol: Protocol, items: Iterable[int]) -> None:
    """Set `wanted`, `given` and `rated` of each of `items` from its assignments."""
    for item in items:
        dropped = not db.execute("SELECT 1 FROM entries WHERE item = ? AND NOT dropped", [item]).fetchone()
        if dropped:
            db.execute(f"UPDATE assignments SET lapsed = 1 WHERE item = ? AND {HELD}", [item])
        assignments = db.execute(
            f"""SELECT scores, lapsed, report, retired, {HELD} AS held
                FROM assignments JOIN raters ON raters.id = rater WHERE item = ? AND NOT discarded""",
            [item],
        ).fetchall()
        placed = [row for row in assignments if row["scores"] or row["held"]]
        if dropped:
            wanted = 0
        elif protocol.raters is None:
            wanted = _wanted_of_whole_pool(db, item, assignments)
        else:
            wanted = protocol.raters + protocol.extra_raters * _needs_extra_raters(protocol.raters, placed)
        counts = wanted, len(placed), sum(bool(row["scores"]) for row in placed)
        db.execute("UPDATE items SET wanted = ?, given = ?, rated = ? WHERE id = ?", [*counts, item])


def recount_pool(db: Connection, protocol: Protocol, direction: str) -> None:
    """Bring a direction's items up to date after its pool has changed, if the whole pool rates each of them."""
    if protocol.raters is None:
        items = db.execute("SELECT id FROM items WHERE direction = ?", [direction]).fetchall()
        recount(db, protocol, [row["id"] for row in items])


def _needs_extra_raters(usual: int, placed: list[Row]) -> bool:
    """A correction can start or end a disagreement. Once one extra rater has the item, all are due regardless."""
    by_question = zip(*(json.loads(row["scores"]) for row in placed if row["scores"]), strict=True)
    disagree = any(len(scores) >= usual and max(scores) - min(scores) >= DISAGREEMENT for scores in by_question)
    return disagree or sum(not row["lapsed"] for row in placed) > usual


def _wanted_of_whole_pool(db: Connection, item: int, assignments: list[Row]) -> int:
    """Count the active raters, less those who reported the item, plus those who rated it before they retired."""
    pool = "SELECT count(*) FROM raters JOIN items USING (direction) WHERE items.id = ? AND NOT retired"
    (active,) = db.execute(pool, [item]).fetchone()
    reported = sum(row["report"] is not None and not row["retired"] for row in assignments)
    rated_and_retired = sum(bool(row["scores"] and row["retired"]) for row in assignments)
    return max(active - reported + rated_and_retired, 1)  # an item without any rating is never finished
