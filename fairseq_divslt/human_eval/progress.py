"""Measures how far a campaign has come, by item, by direction and by rater."""

import sqlite3
from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import datetime, timezone
from statistics import median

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


@dataclass(frozen=True)
class DirectionProgress:
    """Counts of one direction's items and ratings."""

    direction: str
    items: int
    finished: int
    disputed: int  # items that called for extra raters
    ratings: int  # that count
    needed: int  # more ratings, not counting disagreements to come
    beyond_pool: int  # items that need more raters than the pool has left for them


@dataclass(frozen=True)
class RaterProgress:
    """What one rater has done."""

    direction: str
    rater: str
    practised: int  # practice items
    ratings: int
    median_seconds: float | None  # from being handed an item to saving its rating
    last_rating: str | None
    late: int  # ratings that came after the item had gone to another rater
    reports: int  # of broken items
    status: str  # active, retired or discarded


@dataclass(frozen=True)
class ReportedItem:
    """A rater's report that a system's item is broken."""

    direction: str
    system: str
    item: str
    rater: str
    problem: str


def timestamp(seconds: float) -> str:
    """Write a Unix time in ISO 8601, in UTC."""
    return datetime.fromtimestamp(seconds, timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")


def unfinished_items(campaign: Campaign) -> list[Unfinished]:
    """List the items that need more ratings, also those that have none yet."""
    with campaign.transaction() as db:
        rows = db.execute(
            """SELECT direction, system, name, rated, wanted - rated FROM items JOIN entries ON item = id
               WHERE rated < wanted ORDER BY direction, system, name"""
        )
        return [Unfinished(*row) for row in rows]


def reported_items(campaign: Campaign) -> list[ReportedItem]:
    """List the raters' reports of broken items."""
    with campaign.transaction() as db:
        rows = db.execute(
            """SELECT direction, system, entries.name, raters.name, report
               FROM assignments JOIN entries USING (item) JOIN raters ON raters.id = rater
               WHERE report IS NOT NULL ORDER BY 1, 2, 3, 4"""
        )
        return [ReportedItem(*row) for row in rows]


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


def direction_progress(campaign: Campaign) -> list[DirectionProgress]:
    """Count each direction's items and ratings."""
    with campaign.transaction() as db:
        beyond_pool = Counter(direction for direction, _ in raters_lacking(db))
        rows = db.execute(
            """SELECT direction, count(*) AS items, sum(rated >= wanted) AS finished,
                      sum(wanted > coalesce(?, wanted)) AS disputed, sum(rated) AS ratings,
                      sum(max(wanted - rated, 0)) AS needed
               FROM items GROUP BY direction ORDER BY direction""",
            [campaign.protocol.raters],
        )
        return [DirectionProgress(**row, beyond_pool=beyond_pool[row["direction"]]) for row in rows]


def rater_progress(campaign: Campaign) -> list[RaterProgress]:
    """Count and time each rater's work."""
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
        RaterProgress(
            direction=row["direction"],
            rater=row["name"],
            practised=row["practised"],
            ratings=len(seconds[row["id"]]),
            median_seconds=median(seconds[row["id"]]) if seconds[row["id"]] else None,
            last_rating=None if row["latest"] is None else timestamp(row["latest"]),
            late=row["late"],
            reports=row["reports"],
            status=rater_status(row["retired"], row["discarded"]),
        )
        for row in raters
    ]
