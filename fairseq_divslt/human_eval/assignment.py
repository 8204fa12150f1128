"""Hands items to raters and takes their ratings. Each function runs inside one transaction."""

import json
import random
import secrets
import sqlite3
from collections.abc import Sequence

from fairseq_divslt.human_eval.protocols import DISAGREEMENT, Protocol

_WINDOW = 32  # the earliest open items, among which a rater's next is drawn

_NOT_MINE = "NOT EXISTS (SELECT 1 FROM assignments mine WHERE mine.item = items.id AND mine.rater = :id)"
_SHOWN = "SELECT ticket, scores, panels FROM assignments JOIN items ON items.id = item WHERE rater = ?"


class Refused(Exception):
    """A rating that came too late. The message is for the rater."""


def current_item(db: sqlite3.Connection, rater: sqlite3.Row, now: float, patience: float) -> sqlite3.Row | None:
    """The rater's unrated item, a new one if they have none, or None if nothing needs them at present.

    An item that has been on someone's screen for over `patience` seconds counts as abandoned.
    """
    if not db.execute(
        "UPDATE assignments SET shown_at = ? WHERE rater = ? AND scores IS NULL", [now, rater["id"]]
    ).rowcount:
        item = _take_abandoned(db, rater, now - patience) or _take_open(db, rater)
        if item is None:
            return None
        db.execute(
            "INSERT INTO assignments (ticket, rater, item, shown_at) VALUES (?, ?, ?, ?)",
            [secrets.token_hex(8), rater["id"], item, now],
        )
    return db.execute(f"{_SHOWN} AND scores IS NULL", [rater["id"]]).fetchone()


def _take_abandoned(db: sqlite3.Connection, rater: sqlite3.Row, before: float) -> int | None:
    """A slow rater loses an item only at the moment when another has a use for their place."""
    abandoned = db.execute(
        f"""SELECT assignments.id, item FROM assignments INDEXED BY one_unrated_each JOIN items ON items.id = item
            WHERE scores IS NULL AND shown_at < :before AND direction = :direction AND given >= wanted AND {_NOT_MINE}
            ORDER BY shown_at LIMIT 1""",
        {**rater, "before": before},
    ).fetchone()
    if abandoned is None:
        return None
    db.execute("DELETE FROM assignments WHERE id = ?", [abandoned["id"]])
    return abandoned["item"]


def _take_open(db: sqlite3.Connection, rater: sqlite3.Row) -> int | None:
    """Items fill up roughly in their shuffled order, so a campaign that stops early has finished a random sample."""
    candidates = db.execute(
        f"""SELECT id FROM items WHERE direction = :direction AND given < wanted AND {_NOT_MINE}
            ORDER BY id LIMIT {_WINDOW}""",
        dict(rater),
    ).fetchall()
    if not candidates:
        return None
    item = random.choice(candidates)["id"]
    db.execute("UPDATE items SET given = given + 1 WHERE id = ?", [item])
    return item


def last_rated(db: sqlite3.Connection, rater: sqlite3.Row) -> sqlite3.Row | None:
    return db.execute(f"{_SHOWN} AND scores IS NOT NULL ORDER BY assignments.id DESC LIMIT 1", [rater["id"]]).fetchone()


def shown_item(db: sqlite3.Connection, rater: sqlite3.Row, ticket: str) -> sqlite3.Row | None:
    return db.execute(f"{_SHOWN} AND ticket = ?", [rater["id"], ticket]).fetchone()


def count_rated(db: sqlite3.Connection, rater: sqlite3.Row) -> int:
    return db.execute("SELECT count(scores) FROM assignments WHERE rater = ?", [rater["id"]]).fetchone()[0]


def may_be_needed(db: sqlite3.Connection, rater: sqlite3.Row) -> bool:
    """Whether an item that others are rating could yet come to this rater, by disagreement or abandonment."""
    query = f"SELECT 1 FROM items WHERE direction = :direction AND rated < wanted AND {_NOT_MINE} LIMIT 1"
    return db.execute(query, dict(rater)).fetchone() is not None


def record_rating(
    db: sqlite3.Connection, protocol: Protocol, rater: sqlite3.Row, ticket: str, scores: Sequence[int], now: float
) -> None:
    """Rate the rater's current item, or correct their last. To send a rating again changes nothing."""
    assignment = db.execute(
        "SELECT * FROM assignments WHERE rater = ? AND ticket = ?", [rater["id"], ticket]
    ).fetchone()
    if assignment is None:
        raise Refused("That item waited so long that it went to someone else. Your rating of it was not saved.")
    stored = json.dumps(scores)
    if assignment["scores"] == stored:
        return
    if assignment["scores"] is None:
        db.execute("UPDATE assignments SET scores = ?, rated_at = ? WHERE ticket = ?", [stored, now, ticket])
        db.execute("UPDATE items SET rated = rated + 1 WHERE id = ?", [assignment["item"]])
    elif (last := last_rated(db, rater)) and last["ticket"] == ticket:
        db.execute(
            "UPDATE assignments SET scores = ?, corrections = corrections + 1 WHERE ticket = ?", [stored, ticket]
        )
    else:
        raise Refused("You have rated that item already, and only your last rating can be changed.")
    _settle_extra_raters(db, protocol, assignment["item"])


def _settle_extra_raters(db: sqlite3.Connection, protocol: Protocol, item: int) -> None:
    """A correction can start or end a disagreement. Once an extra rater has the item, both are due all the same."""
    if not protocol.raters or not protocol.extra_raters:
        return
    given = [row[0] for row in db.execute("SELECT scores FROM assignments WHERE item = ?", [item])]
    by_question = zip(*(json.loads(scores) for scores in given if scores), strict=True)
    disagree = any(len(each) >= protocol.raters and max(each) - min(each) >= DISAGREEMENT for each in by_question)
    wanted = protocol.raters + protocol.extra_raters * (disagree or len(given) > protocol.raters)
    db.execute("UPDATE items SET wanted = ? WHERE id = ?", [wanted, item])
