"""How far a campaign has come."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime, timezone
from statistics import median

from fairseq_divslt.human_eval.campaign import Campaign


@dataclass(frozen=True)
class Unfinished:
    direction: str
    system: str
    item: str
    raters: int
    needed: int  # more


@dataclass(frozen=True)
class DirectionProgress:
    direction: str
    items: int
    finished: int
    disputed: int  # that called for extra raters
    ratings: int
    needed: int  # more ratings, not counting disagreements to come
    beyond_pool: int  # items that need more raters than the pool has


@dataclass(frozen=True)
class RaterProgress:
    direction: str
    rater: str
    practised: int
    ratings: int
    median_seconds: float | None
    last_rating: str | None


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")


def unfinished_items(campaign: Campaign) -> list[Unfinished]:
    with campaign.transaction() as db:
        rows = db.execute(
            """SELECT direction, system, name, rated, wanted - rated FROM items JOIN entries ON item = id
               WHERE rated < wanted ORDER BY direction, system, name"""
        )
        return [Unfinished(*row) for row in rows]


def direction_progress(campaign: Campaign) -> list[DirectionProgress]:
    with campaign.transaction() as db:
        rows = db.execute(
            """SELECT direction, count(*), sum(rated >= wanted), sum(wanted > coalesce(?, wanted)), sum(rated),
                      sum(wanted - rated), sum(wanted > size)
               FROM items JOIN (SELECT direction, count(*) AS size FROM raters GROUP BY direction) USING (direction)
               GROUP BY direction ORDER BY direction""",
            [campaign.protocol.raters],
        )
        return [DirectionProgress(*row) for row in rows]


def rater_progress(campaign: Campaign) -> list[RaterProgress]:
    seconds, latest = defaultdict(list), {}
    with campaign.transaction() as db:
        rated = db.execute("SELECT rater, shown_at, rated_at FROM assignments WHERE scores IS NOT NULL ORDER BY id")
        for rater, shown_at, rated_at in rated:
            seconds[rater].append(rated_at - shown_at)
            latest[rater] = rated_at
        raters = db.execute("SELECT id, direction, name, practised FROM raters ORDER BY direction, id").fetchall()
    return [
        RaterProgress(direction, name, practised, len(seconds[key]), median(seconds[key]), timestamp(latest[key]))
        if key in latest
        else RaterProgress(direction, name, practised, 0, None, None)
        for key, direction, name, practised in raters
    ]
