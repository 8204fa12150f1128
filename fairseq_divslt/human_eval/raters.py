"""The pools of raters: one for each direction."""

import logging
import secrets
import sqlite3
from collections.abc import Sequence
from itertools import count, islice

from fairseq_divslt.errors import UserError
from fairseq_divslt.human_eval.protocols import Protocol

logger = logging.getLogger(__name__)

MAX_RATERS = 1000  # in one pool


def check_raters(protocol: Protocol, directions: Sequence[str], specs: Sequence[str]) -> None:
    """Refuse what `add_raters` would, before any time has gone into media."""
    _grow(protocol, {direction: [] for direction in directions}, specs)


def add_raters(db: sqlite3.Connection, protocol: Protocol, specs: Sequence[str]) -> None:
    """A spec is `[DIRECTION=]COUNT` or `[DIRECTION=]NAME,NAME`. Without a direction, it is for every one.

    A name that is in the pool already is passed over, and a count is the size that the pool grows to.
    """
    pools: dict[str, list[str]] = {row[0]: [] for row in db.execute("SELECT DISTINCT direction FROM items ORDER BY 1")}
    for direction, name in db.execute("SELECT direction, name FROM raters"):
        pools[direction].append(name)
    _grow(protocol, pools, specs)
    for direction, names in pools.items():
        if protocol.raters and len(names) < protocol.raters + protocol.extra_raters:
            logger.warning(
                "%s, too few for %s: an item on which %d disagree needs %d more, and will stay unfinished. "
                "You can add raters with `divslt human serve --add-raters`.",
                *(_size(direction, names), protocol.name, protocol.raters, protocol.extra_raters),
            )
        db.executemany(
            "INSERT INTO raters (direction, name, token) VALUES (?, ?, ?) ON CONFLICT (direction, name) DO NOTHING",
            [(direction, name, secrets.token_hex(16)) for name in names],
        )
        if protocol.raters is None:
            db.execute("UPDATE items SET wanted = ? WHERE direction = ?", [len(names), direction])
    repeated = db.execute(
        """SELECT name FROM raters JOIN items USING (direction)
           WHERE name IN (SELECT name FROM raters GROUP BY name HAVING count(*) > 1)
           GROUP BY name, panels HAVING count(*) > 1"""
    ).fetchone()
    if repeated:
        raise UserError(
            f"{repeated[0]} is in two directions that share an item, and would get it twice. "
            "Give each direction its own raters, or its own calibration items."
        )


def _grow(protocol: Protocol, pools: dict[str, list[str]], specs: Sequence[str]) -> None:
    directions = list(pools)
    for spec in specs:
        chosen, _, people = (part.strip() for part in spec.rpartition("="))
        if chosen and chosen not in pools:
            raise UserError(f"raters {spec}: no such direction. The campaign has: {', '.join(directions) or 'none'}.")
        for direction in [chosen] if chosen else directions:
            pool = pools[direction]
            if people.isdecimal():
                numbered = (f"{direction if len(directions) > 1 else 'rater'}-{number}" for number in count(1))
                missing = max(min(int(people), MAX_RATERS + 1) - len(pool), 0)
                pool += list(islice((name for name in numbered if name not in pool), missing))
            else:
                pool += [name for name in dict.fromkeys(map(str.strip, people.split(","))) if name and name not in pool]
    least = protocol.raters or 1
    for direction, names in pools.items():
        if len(names) > MAX_RATERS:
            raise UserError(f"A pool may have up to {MAX_RATERS} raters.")
        if len(names) < least:
            raise UserError(
                f"{_size(direction, names)}, and {protocol.name} needs {least} for each item. "
                f"Give --raters {least + protocol.extra_raters} or more."
            )


def _size(direction: str, names: list[str]) -> str:
    return f"The pool{direction and f' of {direction}'} has {len(names)} raters"
