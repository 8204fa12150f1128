"""Exports a campaign's raw ratings, with one row for each system, item, rater and question."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import astuple
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, TextIO

from fairseq_divslt.errors import UserError
from fairseq_divslt.human_eval.campaign import Campaign
from fairseq_divslt.human_eval.inputs.tables import target_columns
from fairseq_divslt.human_eval.progress import Unfinished, unfinished_items
from fairseq_divslt.storage.outputs import atomic_file
from fairseq_divslt.storage.table_writer import write_csv, write_table
from fairseq_divslt.storage.tables import Table

_COLUMNS = [
    *("protocol", "direction", "system", "item", "rater", "question", "score", "consensus", "campaign_item"),
    *("rated_at", "seconds", "corrections", "late", "discarded"),
]
_SUFFIXES = (".csv", ".tsv", ".xlsx", ".jsonl")
_LONGEST_CELL = 32_767  # characters, in a spreadsheet


def rating_table(campaign: Campaign) -> Table:
    """Give the ratings as if they had been read from an export, without the texts that raters saw."""
    columns = zip(*_ratings(campaign), strict=True)
    text = lru_cache(None, typed=True)(lambda cell: "" if cell is None else str(cell))
    cells = {name: list(map(text, column)) for name, column in zip(_COLUMNS, columns, strict=True)}
    return Table(campaign.path, list(range(2, len(cells["score"]) + 2)), cells)


def export_ratings(campaign: Campaign, out: Path | TextIO) -> int:
    """Write the ratings to `out`, as CSV to a stream or in the format that a path ends in, and count the rows."""
    if isinstance(out, Path) and out.suffix.lower() not in _SUFFIXES:
        raise UserError(f"{out}: name a file that ends in {', '.join(_SUFFIXES)}.")
    header, rows = _full_rows(campaign)
    if not isinstance(out, Path):
        write_csv(out, [header, *rows])
    elif out.suffix.lower() == ".jsonl":
        with atomic_file(out) as scratch, scratch.open("w", encoding="utf-8") as stream:
            stream.writelines(json.dumps(dict(zip(header, row, strict=True))) + "\n" for row in rows)
    else:
        write_table(out, header, rows)
    return len(rows)


def _ratings(campaign: Campaign) -> Iterator[tuple[Any, ...]]:
    """Yield the cells of `_COLUMNS` for each rating of each question."""
    with campaign.transaction() as db:
        rows = db.execute(
            """SELECT direction, system, entries.name, raters.name, scores, consensus, item,
                      strftime('%Y-%m-%dT%H:%M:%SZ', rated_at, 'unixepoch'), round(max(rated_at - shown_at, 0), 1),
                      corrections, lapsed, max(discarded, dropped)
               FROM assignments JOIN entries USING (item) JOIN raters ON raters.id = rater
               WHERE scores IS NOT NULL ORDER BY entries.rowid, assignments.id"""
        ).fetchall()
    if not rows:
        raise UserError(f"{campaign.path} holds no ratings yet. Practice answers are not kept.")
    protocol, parse = campaign.protocol, cache(json.loads)
    for direction, system, name, rater, scores, *rest in rows:
        for question, score in zip(protocol.questions, parse(scores), strict=True):
            yield (protocol.name, direction, system, name, rater, question.name, score, *rest)


def _full_rows(campaign: Campaign) -> tuple[list[str], list[tuple[Any, ...]]]:
    """Give the export's header and rows."""
    with campaign.transaction() as db:
        panels = dict(map(tuple, db.execute("SELECT id, panels FROM items")))

    @cache
    def shown(item: int) -> tuple[str, ...]:
        """Give the item's texts, and the names of the files that its recordings were made from."""
        sides = [(panel["role"], panel.get("text", panel.get("file"))) for panel in json.loads(panels[item])]
        beside = (dict(sides).get(role, "") for role in ("source", "reference"))
        return (*beside, *(side for role, side in sides if role == "target"))

    header = [*_COLUMNS, "unfinished", "source", "reference", *target_columns(campaign.protocol)]
    item_column = _COLUMNS.index("campaign_item")
    ratings = list(_ratings(campaign))
    # An item that nobody has rated has no row, so the first row lists all unfinished items, if they fit in a cell.
    items = list(map(astuple, unfinished_items(campaign)))
    listed = json.dumps({"total": len(items), "rows": len(ratings), "items": items})
    unfinished = [listed if len(listed) <= _LONGEST_CELL else "", *[""] * (len(ratings) - 1)]
    return header, [(*row, cell, *shown(row[item_column])) for row, cell in zip(ratings, unfinished, strict=True)]


def read_unfinished(cells: Sequence[str]) -> list[Unfinished] | None:
    """Read an export's column `unfinished`. Give None if it lists nothing, or rows have been added or removed since."""
    try:
        (listed,) = map(json.loads, filter(None, cells))
        items = [
            Unfinished(str(direction), str(system), str(item), int(raters), int(needed))
            for direction, system, item, raters, needed in listed["items"]
        ]
        return items if (listed["total"], listed["rows"]) == (len(items), len(cells)) else None
    except (ValueError, TypeError, LookupError, OverflowError, RecursionError):
        return None
