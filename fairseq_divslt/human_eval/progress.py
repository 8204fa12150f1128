"""Measures how far a campaign has come, by item, by direction and by rater."""

import sqlite3
from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import datetime, timezone
from statistics import median
from typing import Any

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


def timestamp(seconds: float) -> str:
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


def reported_items(campaign: Campaign) -> list[dict[str, Any]]:
    """List the raters' reports of broken items."""
    with campaign.transaction() as db:
        rows = db.execute(
            """SELECT direction, system, entries.name AS item, raters.name AS rater, report AS problem
               FROM assignments JOIN entries USING (item) JOIN raters ON raters.id = assignments.rater
               WHERE report IS NOT NULL AND NOT dropped ORDER BY 1, 2, 3, 4"""
        )
        return list(map(dict, rows))


def raters_lacking(db: sqlite3.Connection) -> list[tuple[str, int]]:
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
    return [(direction, lacking) for direction, lacking in rows]


def direction_progress(campaign: Campaign) -> list[dict[str, Any]]:
    """Count each direction's items and ratings.

    An item is `disputed` if it called for extra raters, and `beyond_pool` if it needs more than the pool has left for
    it. The ratings that are `needed` leave out those that disagreements will yet call for.
    """
    with campaign.transaction() as db:
        beyond_pool = Counter(direction for direction, _ in raters_lacking(db))
        rows = db.execute(
            """SELECT direction, sum(wanted > 0) AS items, sum(wanted BETWEEN 1 AND rated) AS finished,
                      sum(wanted > coalesce(?, wanted)) AS disputed, sum(rated * (wanted > 0)) AS ratings,
                      sum(max(wanted - rated, 0)) AS needed
               FROM items GROUP BY direction ORDER BY direction""",
            [campaign.protocol.raters],
        )
        return [dict(row, beyond_pool=beyond_pool[row["direction"]]) for row in rows]


def rater_progress(campaign: Campaign) -> list[dict[str, Any]]:
    """Count and time each rater's work. A rating is `late` if it came after its item had gone to another rater."""
    seconds = defaultdict(list)
    with campaign.transaction() as db:
        for rater, taken in db.execute("SELECT rater, rated_at - shown_at FROM assignments WHERE scores IS NOT NULL"):
            seconds[rater].append(max(taken, 0.0))
        raters = db.execute(
            """SELECT raters.*, max(rated_at) AS latest, count(scores) FILTER (WHERE lapsed) AS late,
                      count(report) AS reports
               FROM raters LEFT JOIN assignments ON rater = raters.id
               GROUP BY raters.id ORDER BY direction, raters.id"""
        ).fetchall()
    return [
        {
            "direction": row["direction"],
            "rater": row["name"],
            "practised": row["practised"],
            "ratings": len(seconds[row["id"]]),
            "median_seconds": median(seconds[row["id"]]) if seconds[row["id"]] else None,
            "last_rating": None if row["latest"] is None else timestamp(row["latest"]),
            "late": row["late"],
            "reports": row["reports"],
            "status": rater_status(row["retired"], row["discarded"]),
        }
        for row in raters
    ]
