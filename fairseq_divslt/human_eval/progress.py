"""Measures how far a campaign has come, by item, by direction and by rater, and says what it is waiting for."""

import shlex
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path
from sqlite3 import Connection, Row
from statistics import median
from typing import Any

from fairseq_divslt.errors import first_few
from fairseq_divslt.human_eval.assignment import HELD
from fairseq_divslt.human_eval.campaign import Campaign
from fairseq_divslt.human_eval.raters import rater_status


@dataclass(frozen=True)
class Unfinished:
    """A system's item that has fewer ratings than it needs."""

    direction: str
    system: str
    item: str
    raters: int  # who have rated it
    needed: int  # more


def _timestamp(seconds: float) -> str:
    """Write a Unix time in ISO 8601, in UTC."""
    return datetime.fromtimestamp(seconds, timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")


def unfinished_items(campaign: Campaign) -> list[Unfinished]:
    """List the items that need more ratings, also those that have none yet."""
    with campaign.transaction() as db:
        rows = db.execute(
            """SELECT direction, system, name, rated, wanted - rated FROM items JOIN entries ON item = id
               WHERE rated < wanted AND NOT dropped ORDER BY direction, system, name"""
        )
        return [Unfinished(*row) for row in rows]


def _raters_lacking(db: Connection) -> list[tuple[str, int]]:
    """Give, for each item that its pool cannot finish, its direction and how many more raters it takes.

    An item can go only to the active raters who have neither rated nor reported it.
    """
    rows = db.execute(
        """WITH pools AS (SELECT direction, sum(NOT retired) AS active FROM raters GROUP BY direction)
           SELECT direction, wanted - rated - active + (
               SELECT count(*) FROM assignments JOIN raters ON raters.id = rater
               WHERE item = items.id AND NOT retired AND coalesce(scores, report) IS NOT NULL
           ) AS lacking
           FROM items JOIN pools USING (direction) WHERE rated < wanted AND lacking > 0"""
    )
    return list(map(tuple, rows))


def campaign_status(campaign: Campaign) -> tuple[dict[str, list[dict[str, Any]]], list[str]]:
    """Give the tables `directions`, `raters` and `reports`, and a sentence for each thing that holds the campaign up.

    An item is `disputed` if it called for extra raters, and `beyond_pool` if it needs more than the pool has left for
    it. The ratings that are `needed` leave out those that disagreements will yet call for.
    """
    with campaign.transaction() as db:
        lacking, directions, holdups = _raters_lacking(db), [], list[str]()
        for row in db.execute(
            """SELECT direction, sum(wanted > 0) AS items, sum(wanted BETWEEN 1 AND rated) AS finished,
                      sum(wanted > coalesce(?, wanted)) AS disputed, sum(rated * (wanted > 0)) AS ratings,
                      sum(max(wanted - rated, 0)) AS needed
               FROM items GROUP BY direction ORDER BY direction""",
            [campaign.protocol.raters],
        ).fetchall():
            direction = row["direction"]
            beyond_pool = [count for where, count in lacking if where == direction]
            directions.append(dict(row, beyond_pool=len(beyond_pool)))
            if unfinished := row["items"] - row["finished"]:
                reasons = _holdups(db, campaign.path, direction, unfinished, beyond_pool)
                holdups += (f"{direction}: {reason}" if direction else reason for reason in reasons)
        reports = db.execute(
            """SELECT direction, system, entries.name AS item, raters.name AS rater, report AS problem
               FROM assignments JOIN entries USING (item) JOIN raters ON raters.id = assignments.rater
               WHERE report IS NOT NULL AND NOT dropped ORDER BY 1, 2, 3, 4"""
        ).fetchall()
        return {"directions": directions, "raters": _rater_progress(db), "reports": list(map(dict, reports))}, holdups


def _rater_progress(db: Connection) -> list[dict[str, Any]]:
    """Count and time each rater's work. A rating is `late` if it came after its item had gone to another rater."""
    seconds = defaultdict(list)
    for rater, taken in db.execute("SELECT rater, rated_at - shown_at FROM assignments WHERE scores IS NOT NULL"):
        seconds[rater].append(max(taken, 0.0))
    raters = db.execute(
        """SELECT raters.*, max(rated_at) AS latest, count(scores) FILTER (WHERE lapsed) AS late,
                  count(report) AS reports
           FROM raters LEFT JOIN assignments ON rater = raters.id GROUP BY raters.id ORDER BY direction, raters.id"""
    )
    return [
        {
            "direction": row["direction"],
            "rater": row["name"],
            "practised": row["practised"],
            "ratings": len(seconds[row["id"]]),
            "median_seconds": median(seconds[row["id"]]) if seconds[row["id"]] else None,
            "last_rating": None if row["latest"] is None else _timestamp(row["latest"]),
            "late": row["late"],
            "reports": row["reports"],
            "status": rater_status(row["retired"], row["discarded"]),
        }
        for row in raters
    ]


def _holdups(db: Connection, path: Path, direction: str, unfinished: int, lacking: list[int]) -> Iterator[str]:
    """Say what a direction's `unfinished` items wait for, and what the organiser can do about that."""
    if lacking:
        spec = f"{direction}=+{max(lacking)}" if direction else f"+{max(lacking)}"
        yield (
            f"Items that need more raters than the pool has left for them: {len(lacking)}. "
            f"Run `divslt human raters {shlex.quote(str(path))} --add {shlex.quote(spec)}`."
        )

    (count,) = db.execute(
        """SELECT count(DISTINCT item) FROM assignments JOIN items ON items.id = item
           WHERE report IS NOT NULL AND rated < wanted AND direction = ?""",
        [direction],
    ).fetchone()
    if count:
        yield f"Unfinished items that were reported as broken: {count}. Drop or mend them with `divslt human items`."

    # The active raters who could rate an unfinished item, starting with the one who has been away longest.
    raters = db.execute(
        """SELECT name, practised, max(coalesce(rated_at, seen_at, shown_at)) AS latest,
                  :unfinished - count(coalesce(scores, report)) FILTER (WHERE rated < wanted) AS open
           FROM raters LEFT JOIN assignments ON rater = raters.id LEFT JOIN items ON items.id = item
           WHERE raters.direction = :direction AND NOT retired
           GROUP BY raters.id HAVING open > 0 ORDER BY latest, raters.id""",
        {"direction": direction, "unfinished": unfinished},
    ).fetchall()
    if raters:
        named = first_few([f"{rater['name']} ({_whereabouts(rater)}; could rate {rater['open']})" for rater in raters])
        yield f"The unfinished items wait for {named}. Ask them to open their links, or add raters."

    # The raters who hold an item that has no place left for anyone else.
    holders = db.execute(
        f"""SELECT name, coalesce(seen_at, shown_at) AS since
            FROM assignments JOIN raters ON raters.id = rater JOIN items ON items.id = item
            WHERE {HELD} AND items.direction = ? AND given >= wanted AND rated < wanted ORDER BY since""",
        [direction],
    ).fetchall()
    if holders:
        named = first_few([f"{name} (since {_timestamp(since)})" for name, since in holders])
        yield f"An item is open on the screen of {named}. It can go to another rater after --abandon-after minutes."


def _whereabouts(rater: Row) -> str:
    if rater["latest"] is not None:
        return f"last active {_timestamp(rater['latest'])}"
    return "has only practised" if rater["practised"] else "has not started"
