"""Writes the spreadsheets in which native speakers review added references, and applies their verdicts.

A *sheet* has a row for each different (original, reference), so a sentence that many clips share is judged once. The
row's *key*, a hash of that pair, finds the reference again after an edit. A *verdict* is `ok`, `drop` or an edit.
"""

import hashlib
import json
import math
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from fairseq_divslt.errors import UserError, raise_problems
from fairseq_divslt.references.paraphrase import Reference, read_references, wording, write_references
from fairseq_divslt.storage.tables import check_table_name, read_table, write_table

_COLUMNS = ("key", "original", "reference", "flag", "verdict")


@dataclass(frozen=True)
class _Verdict:
    text: str | None  # None drops the reference
    where: str


def _key(reference: Reference) -> str:
    """Hash a reference with its original. The key starts with a letter, so no spreadsheet takes it for a number."""
    return "r" + hashlib.sha256(json.dumps([reference.original, reference.text]).encode()).hexdigest()[:12]


def _spaced(text: str) -> str:
    return " ".join(text.split())


def export_sheets(table: Path, out: Path, parts: int = 1, cross_check: float | None = None) -> dict[Path, int]:
    """Write the unreviewed references of `table` to `parts` sheets, and return each sheet's number of rows.

    With `cross_check`, write the reviewed references of that share of the sentences instead, for a second opinion.
    """
    check_table_name(out)
    author = "reviewed" if cross_check else "model"
    groups: dict[str, dict[str, Reference]] = {}
    for reference in read_references(table):
        if reference.author == author:
            groups.setdefault(reference.original, {})[_key(reference)] = reference
    sentences = list(groups.values())
    if not sentences:
        raise UserError(f"{table} has no reference whose author is {author}, so there is nothing to export.")
    if cross_check:
        sentences = random.Random(0).sample(sentences, math.ceil(cross_check * len(sentences)))
    if parts > len(sentences):
        raise UserError(f"there are only {len(sentences)} sentences to share out. Give a smaller --parts.")
    paths = [out] if parts == 1 else [out.with_stem(f"{out.stem}-{part + 1}") for part in range(parts)]
    raise_problems([f"{path} exists, and may hold a reviewer's work. Name another." for path in paths if path.exists()])
    written = {}
    for part, path in enumerate(paths):
        rows = [[key, r.original, r.text, r.flag, ""] for group in sentences[part::parts] for key, r in group.items()]
        write_table(path, _COLUMNS, rows)
        written[path] = len(rows)
    return written


def import_sheets(table: Path, sheets: Sequence[Path], out: Path) -> dict[str, float]:
    """Write `table` to `out` with the verdicts of `sheets` applied. A reference with no verdict stays as it is.

    Return what the review did, in counts of different references. Those still marked as the model's are `unreviewed`.
    """
    check_table_name(out)
    references = read_references(table)
    by_key = {_key(reference): reference for reference in references}
    verdicts = _read_verdicts(sheets, by_key, table)
    if not verdicts:
        raise UserError(f"{sheets[0]}: no row has a verdict or an edit. Write ok beside each reference that is good.")
    _refuse_copies(verdicts, by_key)

    result = []
    for reference in references:
        if (verdict := verdicts.get(_key(reference))) is None:
            result.append(reference)
        elif verdict.text is not None:
            result.append(replace(reference, text=verdict.text, author="reviewed", flag=""))
    write_references(out, result)
    accepted = sum(verdict.text == _spaced(by_key[key].text) for key, verdict in verdicts.items())
    dropped = sum(verdict.text is None for verdict in verdicts.values())
    return {
        "reviewed": len(verdicts),
        "accepted": accepted,
        "edited": len(verdicts) - accepted - dropped,
        "dropped": dropped,
        "share_changed": (len(verdicts) - accepted) / len(verdicts),
        "unreviewed": len({_key(reference) for reference in result if reference.author == "model"}),
    }


def _read_verdicts(sheets: Sequence[Path], by_key: Mapping[str, Reference], table: Path) -> dict[str, _Verdict]:
    verdicts: dict[str, _Verdict] = {}
    problems = []
    for sheet in sheets:
        for where, row in read_table(sheet, ["key", "original", "reference", "verdict"]).rows():
            reference, text, word = by_key.get(row["key"]), _spaced(row["reference"]), row["verdict"].lower()
            if reference is None:
                problems.append(f"{where}: its key is not in {table}. Give the table that the sheet was made from.")
            elif _spaced(row["original"]) != _spaced(reference.original):
                problems.append(
                    f"{where}: the original is no longer {reference.original!r}. "
                    "Edit only the reference and the verdict, and sort whole rows."
                )
            elif word not in ("", "ok", "drop"):
                problems.append(f"{where}: the verdict is {row['verdict']!r}. Write ok, drop or nothing.")
            elif word != "drop" and not wording(text):
                problems.append(f"{where}: the reference is empty. To remove it, write drop as the verdict.")
            elif word or text != _spaced(reference.text):
                verdict = _Verdict(None if word == "drop" else text, where)
                if (earlier := verdicts.setdefault(row["key"], verdict)).text != verdict.text:
                    problems.append(f"{where} and {earlier.where} judge one reference differently. Make them agree.")
    raise_problems(problems)
    return verdicts


def _refuse_copies(verdicts: Mapping[str, _Verdict], by_key: Mapping[str, Reference]) -> None:
    """Refuse an edit that repeats the original, or another kept reference of the same original."""
    texts = {key: verdicts[key].text if key in verdicts else reference.text for key, reference in by_key.items()}
    holders: dict[tuple[str, str], list[str]] = {}
    for key, text in texts.items():
        if text is not None:
            holders.setdefault((by_key[key].original, wording(text)), []).append(key)
    raise_problems(
        f"{verdicts[key].where}: the edit repeats the original or another of its references. Reword it, or drop it."
        for (original, worded), keys in holders.items()
        for key in keys
        if wording(by_key[key].text) != worded and (len(keys) > 1 or worded == wording(original))
    )
