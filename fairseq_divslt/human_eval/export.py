"""A campaign's raw ratings, one row for each system, item, rater and question."""

import json
from collections.abc import Iterator
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, TextIO

from fairseq_divslt.errors import UserError
from fairseq_divslt.human_eval.campaign import Campaign
from fairseq_divslt.human_eval.inputs.tables import target_columns
from fairseq_divslt.human_eval.progress import timestamp
from fairseq_divslt.storage.outputs import atomic_file
from fairseq_divslt.storage.table_writer import write_csv, write_table
from fairseq_divslt.storage.tables import Table

_SCORED = ["protocol", "direction", "system", "item", "rater", "question", "score", "consensus", "campaign_item"]
_SUFFIXES = (".csv", ".tsv", ".xlsx", ".jsonl")


def rating_table(campaign: Campaign) -> Table:
    """What scoring needs, as if it had been read from an export."""
    columns = zip(*(row for row, _ in _ratings(campaign)), strict=True)
    text = lru_cache(None, typed=True)(lambda cell: "" if cell is None else str(cell))
    cells = {name: list(map(text, column)) for name, column in zip(_SCORED, columns, strict=True)}
    return Table(campaign.path, list(range(2, len(cells["score"]) + 2)), cells)


def export_ratings(campaign: Campaign, out: Path | TextIO) -> int:
    """Write CSV to a stream, or the format that a path ends in. Gives the number of rows."""
    if isinstance(out, Path) and (out.suffix.lower() not in _SUFFIXES or out.resolve() == campaign.path.resolve()):
        raise UserError(f"{out}: name a file other than the campaign that ends in {', '.join(_SUFFIXES)}.")
    header, rows = _full_rows(campaign)
    if not isinstance(out, Path):
        write_csv(out, [header, *rows])
    elif out.suffix.lower() == ".jsonl":
        with atomic_file(out) as scratch, scratch.open("w", encoding="utf-8") as stream:
            stream.writelines(json.dumps(dict(zip(header, row, strict=True))) + "\n" for row in rows)
    else:
        write_table(out, header, rows)
    return len(rows)


def _ratings(campaign: Campaign) -> Iterator[tuple[tuple[Any, ...], list[Any]]]:
    """Each rating's `_SCORED` cells, and its item, times and number of corrections."""
    with campaign.transaction() as db:
        rows = db.execute(
            """SELECT direction, system, entries.name, raters.name, scores, consensus,
                      item, shown_at, rated_at, corrections
               FROM assignments JOIN entries USING (item) JOIN raters ON raters.id = rater
               WHERE scores IS NOT NULL ORDER BY entries.rowid, assignments.id"""
        ).fetchall()
    if not rows:
        raise UserError(f"{campaign.path} holds no ratings yet. Practice answers are not kept.")
    protocol, parse = campaign.protocol, cache(json.loads)
    for direction, system, name, rater, scores, consensus, *rest in rows:
        for question, score in zip(protocol.questions, parse(scores), strict=True):
            yield (protocol.name, direction, system, name, rater, question.name, score, consensus, rest[0]), rest


def _full_rows(campaign: Campaign) -> tuple[list[str], list[tuple[Any, ...]]]:
    with campaign.transaction() as db:
        panels = dict(map(tuple, db.execute("SELECT id, panels FROM items")))

    @cache
    def shown(item: int) -> tuple[str, ...]:
        """Texts, and the files that recordings were made from."""
        sides = [(panel["role"], panel.get("text", panel.get("file"))) for panel in json.loads(panels[item])]
        beside = (dict(sides).get(role, "") for role in ("source", "reference"))
        return (*beside, *(side for role, side in sides if role == "target"))

    header = [*_SCORED, "rated_at", "seconds", "corrections", "source", "reference", *target_columns(campaign.protocol)]
    return header, [
        (*row, timestamp(rated_at), round(rated_at - shown_at, 1), corrections, *shown(item))
        for row, (item, shown_at, rated_at, corrections) in _ratings(campaign)
    ]
