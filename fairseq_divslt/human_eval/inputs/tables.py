"""Reads tables of pairs, of calibration items and of practice items."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from importlib.resources import files
from pathlib import Path

from fairseq_divslt.errors import UserError
from fairseq_divslt.human_eval.items import Pair, Side, read_column
from fairseq_divslt.human_eval.protocols import Protocol, parse_score
from fairseq_divslt.storage.tables import Table, read_table


def target_columns(protocol: Protocol) -> list[str]:
    """Name the column of each translation that the protocol shows on one page."""
    return ["target", *(f"target_{rank}" for rank in range(2, protocol.translations + 1))]


def read_pairs(path: Path, protocol: Protocol) -> list[Pair]:
    """Read the table of `--pairs`. A row with a consensus is a calibration item."""
    pairs = []
    for pair, cells in _rows(path, protocol, ["system"], ["consensus"]):
        if cells.get("consensus", "") not in ("", "NA"):  # as R writes an empty number
            pairs.append(_calibration_item(pair, cells, protocol))
        elif cells["system"]:
            pairs.append(replace(pair, system=cells["system"]))
        else:
            raise UserError(f"{pair.origin}: no system. Fill it in.")
    return pairs


def read_calibration(path: Path, protocol: Protocol) -> list[Pair]:
    """Read the table of `--calibration-items`, in which every row has a consensus."""
    return [_calibration_item(pair, cells, protocol) for pair, cells in _rows(path, protocol, ["consensus"])]


def read_practice(path: Path, protocol: Protocol) -> list[Pair]:
    """Read the table of `--practice`. The right answers stand in `score`, or in a column named after each question."""
    columns = [question.name for question in protocol.questions] if len(protocol.questions) > 1 else ["score"]
    return [
        replace(
            pair,
            answers=tuple(int(_score(pair, cells, column, protocol, whole=True)) for column in columns),
            reason=cells["reason"],
        )
        for pair, cells in _rows(path, protocol, [*columns, "reason"])
    ]


def builtin_practice(protocol: Protocol) -> list[Pair]:
    """Give the English practice items that come with the package."""
    content = json.loads(files(__package__).joinpath("practice.json").read_text(encoding="utf-8"))
    return [
        Pair(
            f"practice item {number}",
            str(number),
            item.get("source", ""),
            item.get("reference", ""),
            tuple(item["translations"]),
            answers=tuple(item["answers"]),
            reason=f"{item['reason']} ({content['notice']})",
            lang="en",
        )
        for number, item in enumerate(content[protocol.name], 1)
    ]


def _rows(
    path: Path, protocol: Protocol, required: Sequence[str], optional: Sequence[str] = ()
) -> Iterator[tuple[Pair, dict[str, str]]]:
    targets = target_columns(protocol)
    table = read_table(path, [*required, *targets], ["id", "item", "direction", "source", "reference", *optional])
    sides = [_read_sides(table, name) for name in ("source", "reference", *targets)]
    ids = table.columns.get("id") or table.columns.get("item")
    for index, (origin, cells) in enumerate(table.rows()):
        if "direction" in cells and not cells["direction"] and cells.get("system") and any(table.columns["direction"]):
            raise UserError(f"{origin}: no direction, though other rows have one. Fill it in.")
        if ids and not ids[index] and cells.get("system"):
            raise UserError(f"{origin}: no id. Fill it in.")
        source, reference, *translations = (column.get(index, "") for column in sides)
        name = ids[index] if ids else ""
        yield Pair(origin, name, source, reference, tuple(translations), direction=cells.get("direction", "")), cells


def _read_sides(table: Table, name: str) -> dict[int, Side]:
    """Read a column's sides by row. Each system's part is a column of its own, as one may write and another speak."""
    parts: dict[tuple[str, ...], dict[int, tuple[str, str]]] = {}
    for row, cell in enumerate(table.columns.get(name, ())):
        part = tuple(table.columns[key][row] for key in ("direction", "system") if key in table.columns)
        parts.setdefault(part, {})[row] = table.where(row), cell
    return {
        row: side
        for cells in parts.values()
        for row, side in zip(cells, read_column(list(cells.values()), table.path.parent), strict=True)
    }


def _calibration_item(pair: Pair, cells: dict[str, str], protocol: Protocol) -> Pair:
    if not protocol.calibrates:
        raise UserError(f"{pair.origin}: {protocol.name} ratings are never calibrated. Leave out calibration items.")
    if "" in pair.translations:
        raise UserError(f"{pair.origin}: a calibration item with no target. Fill it in.")
    return replace(pair, consensus=_score(pair, cells, "consensus", protocol, whole=False))


def _score(pair: Pair, cells: dict[str, str], column: str, protocol: Protocol, whole: bool) -> float:
    if (score := parse_score(cells[column], protocol, whole)) is None:
        number = "whole number" if whole else "number"
        raise UserError(f"{pair.origin}: the {column} {cells[column]!r} is not a {number} {protocol.span}. Correct it.")
    return score
