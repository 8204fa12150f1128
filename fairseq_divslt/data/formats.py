"""Readers of one split of a sign corpus, in each form that `divslt prepare` takes."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

from fairseq_divslt.data.corpus import Clip, read_author
from fairseq_divslt.data.pickles import read_gzipped_pickle
from fairseq_divslt.data.tables import read_table
from fairseq_divslt.errors import UserError, raise_problems

_CLIP_COLUMNS = ("clip", "gloss", "signer", "start", "end")


def read_clip_table(path: Path, input_kind: str, root: Path) -> list[Clip]:
    """Rows that repeat an id add references. They may leave the clip's other cells empty, or repeat them."""
    source = "gloss" if input_kind == "gloss" else "clip"
    table = read_table(path, ["id", source, "text"], [*_CLIP_COLUMNS, "author"])
    clips: dict[str, Clip] = {}
    first_rows: dict[str, dict[str, str]] = {}
    problems = []
    for where, row in table.rows():
        first = first_rows.setdefault(row["id"], row)
        if empty := [name for name in ("id", "text") if not row[name]]:
            problems.append(f"{where}: the {empty[0]} is empty. Fill it in, or remove the row.")
        elif not first[source]:
            problems.append(f"{where}: the {source} of {row['id']} is empty. Give it in the id's first row.")
        elif changed := [name for name in _CLIP_COLUMNS if row.get(name) and row[name] != first[name]]:
            problems.append(
                f"{where}: {row['id']} came before with another {changed[0]} ({first[changed[0]]!r}). "
                "Give each clip an id of its own."
            )
        elif row["id"] in clips:
            clips[row["id"]].add_reference(row["text"], read_author(row, "corpus", where))
        else:
            clips[row["id"]] = Clip(
                id=row["id"],
                references=[row["text"]],
                path="" if input_kind == "gloss" else str(root / row["clip"].replace("\\", "/")),
                gloss=row.get("gloss", ""),
                signer=row.get("signer", ""),
                start=_seconds(row.get("start", ""), where),
                end=_seconds(row.get("end", ""), where),
                origin=where,
                authors=[read_author(row, "corpus", where)],
            )
    raise_problems(problems)
    return list(clips.values())


def _seconds(cell: str, where: str) -> float | None:
    """`83.5`, `83,5` and `1:23.5` are the same time."""
    if not cell:
        return None
    try:
        parts = [float(part) for part in cell.replace(",", ".").split(":")]
    except ValueError:
        parts = [math.nan]
    if len(parts) > 3 or not all(0 <= part < math.inf for part in parts):
        raise UserError(f"{where}: {cell!r} is not a time. Write seconds (83.5) or minutes and seconds (1:23.5).")
    return sum(part * 60.0**power for power, part in enumerate(reversed(parts)))


def read_gfslt(path: Path, input_kind: str, root: Path) -> list[Clip]:
    """The `labels.*` files of GFSLT-VLP and Uni-Sign."""
    entries = read_gzipped_pickle(path)
    if not isinstance(entries, dict) or not entries:
        raise UserError(f"{path}: not a GFSLT labels file, which holds a dict of clips by name.")
    clips = []
    for number, (name, entry) in enumerate(entries.items(), 1):
        where = f"{path}, entry {number} ({name})"
        if not isinstance(entry, dict) or not isinstance(entry.get("text"), str):
            raise UserError(f"{where}: has no text. Each entry needs name, gloss, text and imgs_path or video_path.")
        gloss = entry.get("gloss") or ""
        clips.append(
            Clip(
                id=str(name),
                references=[entry["text"].strip()],
                path="" if input_kind == "gloss" else str(root / _gfslt_path(entry, str(name), input_kind, where)),
                gloss=gloss.strip() if isinstance(gloss, str) else " ".join(map(str, gloss)),
                origin=where,
            )
        )
    return clips


def _gfslt_path(entry: dict[str, Any], name: str, input_kind: str, where: str) -> Path:
    if input_kind == "features":
        return Path(f"{name}.npy")
    if entry.get("imgs_path"):
        return Path(entry["imgs_path"][0]).parent
    if entry.get("video_path"):
        return Path(entry["video_path"])
    raise UserError(f"{where}: has neither imgs_path nor video_path, so it cannot serve --input video.")


READERS: dict[str, Callable[[Path, str, Path], list[Clip]]] = {"table": read_clip_table, "gfslt": read_gfslt}
