"""Reads and checks ratings, from any tool's table or from a campaign, and exports a campaign's.

An export has one row for each system, item, rater and question.
"""

import json
import re
import sys
from array import array
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass
from functools import cache, lru_cache
from itertools import compress
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pandas as pd

from fairseq_divslt.errors import UserError, logger, raise_problems
from fairseq_divslt.human_eval.campaign import Campaign, is_campaign
from fairseq_divslt.human_eval.items import lookalikes
from fairseq_divslt.human_eval.progress import Unfinished, unfinished_items
from fairseq_divslt.human_eval.protocols import PROTOCOLS, Protocol, parse_score
from fairseq_divslt.storage.files import iter_lines
from fairseq_divslt.storage.outputs import atomic_file
from fairseq_divslt.storage.tables import Table, read_table, write_csv, write_table

_REQUIRED = ("system", "item", "rater", "score")
_OPTIONAL = ("direction", "question", "consensus", "seconds")
_EXPORTED = ("protocol", "campaign_item", "discarded")  # in our own exports
_NOT_DISCARDED = ("", "0", "0.0", "false", "no", "na")  # as we, pandas, spreadsheets and R write it
_ITEM = ["direction", "question", "system", "item"]
_COLUMNS = [  # of an export
    *("protocol", "direction", "system", "item", "rater", "question", "score", "consensus", "campaign_item"),
    *("rated_at", "seconds", "corrections", "late", "discarded"),
]
_SUFFIXES = (".csv", ".tsv", ".xlsx", ".jsonl")
_LONGEST_CELL = 32_767  # characters, in a spreadsheet

_Conditions = Sequence[tuple[str, bool, str]]  # of --where, as `_parse_condition` gives them


@dataclass(frozen=True)
class Ratings:
    """Checked ratings of one protocol, with one row of `frame` for each.

    The columns `direction`, `question`, `system`, `item` and `rater` are categories in sorted order, and "" where the
    table has none. `score` is an integer. `consensus` is NaN but for calibration items, and `seconds` is NaN where the
    time taken is unknown. `unit` numbers what gets a score: one system's item, for one question. `shown` numbers what
    raters saw, and differs from `unit` where a campaign showed two systems' identical outputs once.
    """

    protocol: Protocol
    frame: pd.DataFrame
    unfinished: list[Unfinished] | None = None  # known to a campaign and its export; None for other tables
    discarded: int = 0  # rows that are not in `frame`, because the organiser set their rater or item aside
    from_campaign: bool = False  # or from its export
    lost_calibration: bool = False  # whether --where left out ratings of calibration items


def read_ratings(
    path: Path, protocol: str | None = None, columns: Mapping[str, str] | None = None, where: Sequence[str] = ()
) -> Ratings:
    """Read the campaign, table or JSON lines at `path`.

    `protocol` is needed unless the file states its own. `columns` maps our column names to the table's. Only the rows
    that meet all of `where`, each written COLUMN=VALUE or COLUMN!=VALUE, are kept.
    """
    columns = columns or {}
    if unknown := set(columns) - {*_REQUIRED, *_OPTIONAL}:
        raise UserError(f"--column {min(unknown)}=...: name one of {', '.join(_REQUIRED + _OPTIONAL)} before the =.")
    conditions = [_parse_condition(text) for text in where]
    names = {role: columns.get(role, role) for role in (*_REQUIRED, *_OPTIONAL, *_EXPORTED)}
    if is_campaign(path):
        with Campaign(path) as campaign:
            table, unfinished = rating_table(campaign), unfinished_items(campaign)
        return _parse_table(table, names, protocol, conditions, unfinished)
    required = list(dict.fromkeys(names[role] for role in (*_REQUIRED, *columns)))
    optional = [*names.values(), "unfinished", *(names.get(column, column) for column, _, _ in conditions)]
    is_json_lines = path.name.lower().removesuffix(".gz").endswith((".jsonl", ".ndjson"))
    table = (_read_json_lines if is_json_lines else read_table)(path, required, optional)
    return _parse_table(table, names, protocol, conditions, read_unfinished(table.columns.get("unfinished", ())))


def _read_json_lines(path: Path, required: Sequence[str], optional: Sequence[str] = ()) -> Table:
    """Read the named keys, in any letter case, as `read_table` reads columns. Null or no value is an empty cell."""
    columns: dict[str, list[str]] = {name: [] for name in (*required, *optional)}
    numbers = array("q")
    keys: set[str] = set()
    for number, line in enumerate(iter_lines(path), 1):
        if not line.strip():
            continue
        try:
            record = {key.casefold(): value for key, value in json.loads(line).items()}
        except (ValueError, AttributeError, RecursionError):
            raise UserError(f"{path}, row {number}: not a whole JSON object. Write one rating a line.") from None
        numbers.append(number)
        keys.update(record)
        for name, cells in columns.items():
            value = record.get(name.casefold())
            cells.append("" if value is None else sys.intern(str(value).strip()))
    if missing := [name for name in required if name.casefold() not in keys]:
        raise UserError(f"{path}: no row has the key {missing[0]}. Add it, or give yours with --column.")
    return Table(path, numbers, {name: cells for name, cells in columns.items() if name.casefold() in keys})


def _parse_table(
    table: Table, names: Mapping[str, str], asked: str | None, where: _Conditions, unfinished: list[Unfinished] | None
) -> Ratings:
    """`names` gives the table's name for each of our columns, and `asked` is the value of --protocol."""
    rows = len(table.numbers)
    cells = pd.DataFrame({role: _categories(table.columns.get(name), rows) for role, name in names.items()})
    known, lost_calibration = ~cells["consensus"].isin(["", "NA"]).to_numpy(), False
    if where:
        keep = _kept(table, names, where, known)
        cells, lost_calibration = cells[keep], bool((known & ~keep).any())
    chosen = _choose_protocol(table.path, asked, cells)
    marks = [mark for mark in cells["discarded"].cat.categories if mark.lower() not in _NOT_DISCARDED]
    ours = cells["campaign_item"] != ""  # another tool's column may mean something else
    discarded = cells["discarded"].isin(marks) & ours
    frame = _checked(table, cells[~discarded] if discarded.any() else cells, chosen)
    # Such names would split a score in two. Raters' do not, and a campaign's are known to be meant.
    for column in () if ours.all() else ("direction", "question", "system"):
        firsts = frame[column].drop_duplicates().items()
        raise_problems(lookalikes(column, ((table.where(index), name) for index, name in firsts)))
    unfinished = None if where else unfinished
    return Ratings(chosen, frame, unfinished, int(discarded.sum()), bool(ours.all()), lost_calibration)


def _categories(cells: Sequence[str] | None, rows: int) -> pd.Categorical:
    """Store each distinct text of a column once. A column that the table lacks is all empty."""
    if cells is None:
        return pd.Categorical.from_codes(np.zeros(rows, dtype=np.int8), pd.Index([""]))
    return pd.Categorical(np.array(cells, dtype=object))


def _parse_condition(text: str) -> tuple[str, bool, str]:
    """Give the column that `text` names, whether it must equal the value, and the value."""
    if not (match := re.fullmatch(r"\s*(.+?)\s*(!=|==?)\s*(.*?)\s*", text)):
        raise UserError(f"--where {text}: write COLUMN=VALUE or COLUMN!=VALUE.")
    return match[1], match[2] != "!=", match[3]


def _kept(table: Table, names: Mapping[str, str], conditions: _Conditions, known: np.ndarray) -> np.ndarray:
    """Tell which rows meet the conditions. `known` marks the ratings of calibration items, which serve all test items.

    So these stay when a condition picks a system, an item, or a value in a column that they leave empty.
    """
    keep, meets_all = np.ones((2, len(table.numbers)), dtype=bool)
    for column, equal, value in conditions:
        if (cells := table.columns.get(names.get(column, column))) is None:
            raise UserError(f"{table.path} has no column {column}. Correct --where.")
        matches = np.array(cells, dtype=object) == value
        if value and not matches.any():
            some = ", ".join(map(repr, sorted(set(cells))[:5]))
            raise UserError(f"{table.path}: no row has {value!r} as its {column}, which holds {some}. Correct --where.")
        picks_items = names.get(column.lower(), column).lower() in (names["system"].lower(), names["item"].lower())
        spared = equal and (picks_items or not any(compress(cells, known)))
        keep &= (matches == equal) | (known & spared)
        meets_all &= matches == equal
    if not meets_all.any():
        raise UserError(f"{table.path}: no row meets all of --where. Drop a condition.")
    logger.info("--where keeps %d of %d ratings.", keep.sum(), len(keep))
    return keep


def _choose_protocol(path: Path, asked: str | None, cells: pd.DataFrame) -> Protocol:
    """The protocols' scales are not comparable, so a table that says it holds another's ratings is refused."""
    stated = {name.lower() for name in cells["protocol"].unique()} & set(PROTOCOLS)
    if len(stated) > 1:
        raise UserError(f"{path} mixes {' and '.join(sorted(stated))} ratings. Pick one with --where protocol=NAME.")
    if asked and stated and stated != {asked}:
        raise UserError(f"{path} holds {min(stated)} ratings, not {asked}. Leave out --protocol.")
    if not asked and not stated:
        raise UserError(f"{path} does not say how it was rated. Give --protocol {'|'.join(PROTOCOLS)}.")
    protocol = PROTOCOLS[asked or stated.pop()]
    elsewhere = {q.name for other in PROTOCOLS.values() if other is not protocol for q in other.questions}
    if protocol.calibrates and (foreign := {name.lower() for name in cells["question"].unique()} & elsewhere):
        raise UserError(
            f"{path}: {min(foreign)} is no question of {protocol.name}, and must not be calibrated. "
            f"Correct --protocol, or give --where 'question!={min(foreign)}'."
        )
    return protocol


def _checked(table: Table, cells: pd.DataFrame, protocol: Protocol) -> pd.DataFrame:
    """Check `cells`, which is indexed by position in `table`, and turn it into `Ratings.frame`."""

    def numbers(column: str, whole: bool) -> np.ndarray:
        values = [parse_score(text, protocol, whole) for text in cells[column].cat.categories]
        return np.array(values, dtype=float)[cells[column].cat.codes]

    score, consensus = numbers("score", whole=True), numbers("consensus", whole=False)
    scale = protocol.span
    blank = {column: (cells[column] == "").to_numpy() for column in (*_REQUIRED, *_OPTIONAL)}
    blank["consensus"] = blank["consensus"] | (cells["consensus"] == "NA").to_numpy()  # as R writes an empty number
    odd_consensus = f"the consensus {{!r}} is not a number {scale}. Leave it empty unless this is a calibration item."
    partly_filled = [column for column in ("direction", "question") if not blank[column].all()]
    faults = [  # a column, the rows in which it is at fault, and the message
        ("score", np.isnan(score) & ~blank["score"], f"the score {{!r}} is not a whole number {scale}. Correct it."),
        ("score", blank["score"], "no score. Fill it in, or leave such rows out with --where 'score!='."),
        ("consensus", np.isnan(consensus) & ~blank["consensus"], odd_consensus),
        ("system", blank["system"] & blank["consensus"], "no system. Fill it in."),
        *((name, blank[name], f"no {name}. Fill it in.") for name in ("item", "rater")),
        *((name, blank[name], f"no {name}, though other rows have one. Fill it in.") for name in partly_filled),
    ]
    problems = ((row, fault.format(text)) for name, rows, fault in faults for row, text in cells[name][rows].items())
    raise_problems(f"{table.where(row)}: {message}" for row, message in sorted(problems))

    unit = cells.groupby(_ITEM, observed=True).ngroup()
    shown = unit if (cells["campaign_item"] == "").any() else cells["campaign_item"].cat.codes
    times = pd.to_numeric(cells["seconds"].cat.categories.str.replace(",", "."), errors="coerce").to_numpy(float)
    seconds = np.where(np.isfinite(times) & (times >= 0), times, np.nan)[cells["seconds"].cat.codes]
    frame = cells[[*_ITEM, "rater"]].assign(score=score.astype(int), consensus=consensus)
    frame = frame.assign(seconds=seconds, unit=unit, shown=shown)
    versions = frame.drop_duplicates(["unit", "consensus"])
    raise_problems(
        f"{table.where(index)}: item {item} has another consensus, or none, in an earlier row. Give all its rows "
        "the same, and give calibration items ids of their own."
        for index, item in versions["item"][versions.duplicated("unit")].items()
    )
    return frame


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

    header = [*_COLUMNS, "unfinished", "source", "reference", *campaign.protocol.target_columns]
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
