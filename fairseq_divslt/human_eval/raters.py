"""Adds raters to a campaign and retires them. The raters of one direction are its *pool*.

A *spec* names raters on the command line, as `NAME,NAME` or as a number. In a new campaign the number is the size of
the pool, and later it is that many more. Among raters whose names are numbers, one as long as theirs is a name, and
only `+N` is sure to mean N more. A spec is for every direction, unless it starts with `DIRECTION=`.
"""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count, islice
from sqlite3 import Connection, Row
from typing import Any

from fairseq_divslt.errors import UserError, logger
from fairseq_divslt.human_eval.assignment import HELD, recount, recount_pool
from fairseq_divslt.human_eval.protocols import Protocol

MAX_RATERS = 1000  # in one pool


@dataclass
class _Pool:
    """The names of a direction's raters."""

    direction: str
    active: list[str] = field(default_factory=list)
    retired: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        return f"The pool{self.direction and f' of {self.direction}'} has {len(self.active)} raters"


def check_raters(protocol: Protocol, directions: Sequence[str], specs: Sequence[str]) -> None:
    """Refuse specs that would not fill a new campaign's pools, before any time has gone into converting media."""
    pools = {direction: _Pool(direction) for direction in directions}
    for spec in specs:
        _grow(pools, spec, is_new=True)
    least = protocol.raters or 1
    for pool in pools.values():
        if len(pool.active) < least:
            raise UserError(
                f"{pool}, and {protocol.name} needs {least} for each item. "
                f"Give --raters {least + protocol.extra_raters} or more."
            )


def add_raters(db: Connection, protocol: Protocol, specs: Sequence[str]) -> list[tuple[str, str]]:
    """Add the raters that `specs` name, and give the direction and name of each. A known name is passed over."""
    pools = _read_pools(db)
    added, is_new = [], not any(pool.active or pool.retired for pool in pools.values())
    for spec in specs:
        if not (new := _grow(pools, spec, is_new)):
            logger.warning("%s adds nobody who is not in the pool already. For N more raters, write +N.", spec)
        added += new
    with_tokens = [(direction, name, secrets.token_hex(16)) for direction, name in added]
    db.executemany("INSERT INTO raters (direction, name, token) VALUES (?, ?, ?)", with_tokens)
    for direction in {direction for direction, _ in added}:
        recount_pool(db, protocol, direction)
    repeated = db.execute(
        """SELECT name FROM raters JOIN items USING (direction)
           WHERE name IN (SELECT name FROM raters GROUP BY name HAVING count(*) > 1)
           GROUP BY name, panels HAVING count(DISTINCT direction) > 1"""
    ).fetchone()
    if repeated:
        raise UserError(
            f"{repeated[0]} is in two directions that share an item, and would get it twice. "
            "Give each direction its own raters, or its own calibration items."
        )
    for pool in pools.values():
        if protocol.raters and protocol.extra_raters and len(pool.active) < protocol.raters + protocol.extra_raters:
            logger.warning(
                "%s, too few for %s: an item on which %d disagree needs %d more, and will stay unfinished. "
                "You can add raters with `divslt human raters --add`.",
                *(pool, protocol.name, protocol.raters, protocol.extra_raters),
            )
    return added


def change_raters(
    db: Connection, protocol: Protocol, add: list[str], retire: list[str], discard: bool, restore: list[str]
) -> list[tuple[str, str]]:
    """Bring back the raters that the specs `restore` name, retire those of `retire`, and add those of `add`.

    A retired rater's link is closed, and the item that they hold is handed out again. With `discard`, their ratings
    stop counting, and those items are handed out again too. Give the direction and name of each who was added.
    """
    outcomes = [_restore(db, protocol, rater) for rater in _find_raters(db, restore)]
    outcomes += [_retire(db, protocol, rater, discard) for rater in _find_raters(db, retire)]
    added = add_raters(db, protocol, add)
    for outcome in outcomes:  # only now, as a refusal of `add` undoes them
        logger.info("%s", outcome)
    return added


def _restore(db: Connection, protocol: Protocol, rater: Row) -> str:
    """Open one rater's link again, and count their ratings. One whose place has been filled meanwhile is late."""
    if rater["discarded"] and protocol.raters:
        filled = "SELECT id FROM items WHERE wanted BETWEEN 1 AND given"
        db.execute(f"UPDATE assignments SET lapsed = 1 WHERE rater = ? AND item IN ({filled})", [rater["id"]])
    db.execute("UPDATE raters SET retired = 0, discarded = 0 WHERE id = ?", [rater["id"]])
    return f"{rater['name']}'s link is open, and their {_recount_work(db, protocol, rater)} ratings count."


def _recount_work(db: Connection, protocol: Protocol, rater: Row) -> int:
    """Bring the items up to date with a rater's new status, and count that rater's ratings."""
    assigned = db.execute("SELECT item, scores FROM assignments WHERE rater = ?", [rater["id"]]).fetchall()
    recount(db, protocol, [row["item"] for row in assigned])
    recount_pool(db, protocol, rater["direction"])
    return sum(bool(row["scores"]) for row in assigned)


def _retire(db: Connection, protocol: Protocol, rater: Row, discard: bool) -> str:
    """Retire one rater, and say what becomes of their ratings."""
    db.execute("UPDATE raters SET retired = 1, discarded = max(discarded, ?) WHERE id = ?", [discard, rater["id"]])
    db.execute(f"UPDATE assignments SET lapsed = 1 WHERE rater = ? AND {HELD}", [rater["id"]])
    pool = rater["direction"] and f" from {rater['direction']}"
    fate = "are discarded, and stay in the export" if discard or rater["discarded"] else "still count"
    return f"{rater['name']} is retired{pool}. Their {_recount_work(db, protocol, rater)} ratings {fate}."


def list_links(db: Connection, address: str | None = None) -> list[dict[str, Any]]:
    """Give every rater's private link, which is None once they are retired.

    It starts with `address`, or else with the one that the campaign was last served at.
    """
    start = (address or db.execute("SELECT address FROM campaign").fetchone()[0] or "").rstrip("/")
    rows = db.execute("SELECT name, direction, token, retired, discarded FROM raters ORDER BY direction, id")
    return [
        {"rater": name, "direction": direction, "status": rater_status(retired, discarded)}
        | {"link": None if retired else f"{start}/r/{token}/"}
        for name, direction, token, retired, discarded in rows
    ]


def remember_address(db: Connection, address: str) -> None:
    """Store where raters reach the server, for the links of those who are added while it runs."""
    db.execute("UPDATE campaign SET address = ?", [address])


def rater_status(retired: bool, discarded: bool) -> str:
    """Give `active`, `retired` or `discarded`."""
    return "discarded" if discarded else "retired" if retired else "active"


def _find_raters(db: Connection, specs: Sequence[str]) -> list[Row]:
    """Give the rows of the raters that `specs` name. A name without a direction is looked for in every pool."""
    pools, everyone = _read_pools(db), db.execute("SELECT * FROM raters ORDER BY direction, id").fetchall()
    found: dict[int, Row] = {}
    for spec in specs:
        chosen, people = _parse(pools, spec)
        candidates = [rater for rater in everyone if pools[rater["direction"]] in chosen]
        for name in _names(people) or [""]:
            if not (matches := {rater["id"]: rater for rater in candidates if rater["name"] == name}):
                raise UserError(f"raters {spec}: nobody is called {name!r}. `divslt human raters` lists the names.")
            found |= matches
    return list(found.values())


def _read_pools(db: Connection) -> dict[str, _Pool]:
    pools = {row[0]: _Pool(row[0]) for row in db.execute("SELECT DISTINCT direction FROM items ORDER BY 1")}
    for direction, name, retired in db.execute("SELECT direction, name, retired FROM raters ORDER BY id"):
        (pools[direction].retired if retired else pools[direction].active).append(name)
    return pools


def _parse(pools: dict[str, _Pool], spec: str) -> tuple[list[_Pool], str]:
    """Split a spec into the pools that it is for, and its names or number."""
    direction, _, people = (part.strip() for part in spec.rpartition("="))
    if direction and direction not in pools:
        raise UserError(f"raters {spec}: no such direction. The campaign has: {', '.join(pools) or 'none'}.")
    return [pools[direction]] if direction else list(pools.values()), people


def _names(people: str) -> list[str]:
    return [name for name in dict.fromkeys(" ".join(part.split()) for part in people.split(",")) if name]


def _grow(pools: dict[str, _Pool], spec: str, is_new: bool) -> list[tuple[str, str]]:
    """Add one spec's raters to `pools`, and give the direction and name of each."""
    chosen, people = _parse(pools, spec)
    known = (name for pool in pools.values() for name in (*pool.active, *pool.retired))
    is_name = people.isdecimal() and any(name.isdecimal() and len(name) <= len(people) for name in known)
    added = []
    for pool in chosen:
        taken = {*pool.active, *pool.retired}
        if people.removeprefix("+").isdecimal() and not is_name:
            missing = max(int(people) - len(pool.active), 0) if is_new and people.isdecimal() else int(people)
            numbered = (f"{pool.direction if len(pools) > 1 else 'rater'}-{number}" for number in count(1))
            names = list(islice((name for name in numbered if name not in taken), min(missing, MAX_RATERS + 1)))
        elif retired := [name for name in _names(people) if name in pool.retired]:
            raise UserError(f"{retired[0]} is retired, and their link is closed. Give another name, or --restore.")
        else:
            names = [name for name in _names(people) if name not in taken]
        pool.active += names
        if len(pool.active) > MAX_RATERS:
            raise UserError(f"A pool may have up to {MAX_RATERS} raters.")
        added += [(pool.direction, name) for name in names]
    return added
