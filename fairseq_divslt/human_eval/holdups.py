"""Says in words what an unfinished campaign is waiting for, and what its organiser can do about that."""

import shlex
import sqlite3
from collections.abc import Iterator

from fairseq_divslt.human_eval.assignment import HELD
from fairseq_divslt.human_eval.campaign import Campaign
from fairseq_divslt.human_eval.progress import raters_lacking, timestamp

_NAMED = 10  # raters in one sentence


def find_holdups(campaign: Campaign) -> list[str]:
    """Give a sentence for each thing that keeps a direction from finishing. A finished campaign has none."""
    sentences = []
    with campaign.transaction() as db:
        lacking = raters_lacking(db)
        unfinished = db.execute("SELECT direction, count(*) FROM items WHERE rated < wanted GROUP BY 1 ORDER BY 1")
        for direction, items in unfinished.fetchall():
            reasons = [
                *_too_few_raters(campaign, direction, [count for where, count in lacking if where == direction]),
                *_reported(db, direction),
                *_awaited_raters(db, direction, items),
                *_held(db, direction),
            ]
            sentences += [f"{direction}: {reason}" if direction else reason for reason in reasons]
    return sentences


def _too_few_raters(campaign: Campaign, direction: str, lacking: list[int]) -> Iterator[str]:
    if lacking:
        spec = f"{direction}=+{max(lacking)}" if direction else f"+{max(lacking)}"
        yield (
            f"Items that need more raters than the pool has left for them: {len(lacking)}. "
            f"Run `divslt human raters {shlex.quote(str(campaign.path))} --add {shlex.quote(spec)}`."
        )


def _reported(db: sqlite3.Connection, direction: str) -> Iterator[str]:
    (count,) = db.execute(
        """SELECT count(DISTINCT item) FROM assignments JOIN items ON items.id = item
           WHERE report IS NOT NULL AND rated < wanted AND direction = ?""",
        [direction],
    ).fetchone()
    if count:
        yield f"Unfinished items that were reported as broken: {count}. Drop or mend them with `divslt human items`."


def _awaited_raters(db: sqlite3.Connection, direction: str, unfinished: int) -> Iterator[str]:
    """Name the active raters who could rate an unfinished item, starting with the one who has been away longest."""
    raters = db.execute(
        """SELECT name, practised, max(coalesce(rated_at, seen_at, shown_at)) AS latest,
                  :unfinished - count(coalesce(scores, report)) FILTER (WHERE rated < wanted) AS open
           FROM raters LEFT JOIN assignments ON rater = raters.id LEFT JOIN items ON items.id = item
           WHERE raters.direction = :direction AND NOT retired
           GROUP BY raters.id HAVING open > 0 ORDER BY latest, raters.id""",
        {"direction": direction, "unfinished": unfinished},
    ).fetchall()
    if raters:
        named = _join([f"{rater['name']} ({_whereabouts(rater)}; could rate {rater['open']})" for rater in raters])
        yield f"The unfinished items wait for {named}. Ask them to open their links, or add raters."


def _whereabouts(rater: sqlite3.Row) -> str:
    if rater["latest"] is not None:
        return f"last active {timestamp(rater['latest'])}"
    return "has only practised" if rater["practised"] else "has not started"


def _held(db: sqlite3.Connection, direction: str) -> Iterator[str]:
    """Name the raters who hold an item that has no place left for anyone else."""
    holders = db.execute(
        f"""SELECT name, coalesce(seen_at, shown_at) AS since
            FROM assignments JOIN raters ON raters.id = rater JOIN items ON items.id = item
            WHERE {HELD} AND items.direction = ? AND given >= wanted AND rated < wanted ORDER BY since""",
        [direction],
    ).fetchall()
    if holders:
        named = _join([f"{name} (since {timestamp(since)})" for name, since in holders])
        yield f"An item is open on the screen of {named}. It can go to another rater after --abandon-after minutes."


def _join(raters: list[str]) -> str:
    return ", ".join(raters[:_NAMED]) + (f" and {len(raters) - _NAMED} more" if len(raters) > _NAMED else "")
