"""Reads a user's own tables: of clips, with the names that people give to the columns, and of added references.

Added references come in the DivSLT authors' sheets, or in a table with one reference a row.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from fairseq_divslt.corpora.sign.corpus import Clip, read_author
from fairseq_divslt.corpora.sign.readers.split_files import SplitFile, read_seconds
from fairseq_divslt.errors import UserError, first_few, logger, raise_problems
from fairseq_divslt.storage.files import typed_file
from fairseq_divslt.storage.tables import MissingColumnsError, Table, read_table
from fairseq_divslt.text.normalise import normalise

_CLIP_COLUMNS = ("clip", "gloss", "signer", "start", "end", "duration", "split", "recording")
_UNIT = r"(?:s|secs?|seconds?|ms|msecs?|millis|milliseconds?|ssmsec|hhmmss\w*)"
_TIME = rf"(?:time|timestamp|timecode|at)?(?:in)?(?P<unit>{_UNIT})?"
_SPELLINGS = {  # of a header, without its spaces and punctuation
    "start": rf"(?:clip|segment|time|t)?(?:start|begin|onset){_TIME}",
    "end": rf"(?:clip|segment|time|t)?(?:end|stop|finish){_TIME}",
    "duration": rf"duration{_TIME}",
    "split": r"(?:data(?:set)?)?(?:split|subset|partition)(?:name)?",
    "signer": r"(?:signer|speaker|participant)(?:id|name)?",
    "recording": r"recording(?:id|name)?",
}
_LIKE_A_CUT = re.compile(r"start|begin|onset|offset|time|\b(end\w*|stop|from|to|until|in|out)\b")
_LIKE_A_SPLIT = re.compile(r"split|fold(?!er)|\b(set|phase|train|test)\b")
_NUMBER_BUT_NO_DATE = re.compile(r"(?!\d+[-/]\d+[-/]\d|\d+\.\d+\.\d{4})\d")
_AUTHOR = "reviewed"  # where a sheet names none: native speakers checked the DivSLT authors' references

_Added = dict[str, list[tuple[str, str]]]  # for each clip's id, references and their authors


def read_clip_table(file: SplitFile) -> list[Clip]:
    """Read one clip for each id. Rows that repeat an id add references, and may leave its other cells empty."""
    source = "gloss" if file.input == "gloss" else "clip"
    root = file.root_or(".")
    table, seconds_per_unit = _read_columns(file, source)
    clips: dict[tuple[str, str], Clip] = {}
    first_rows: dict[tuple[str, str], dict[str, str]] = {}
    latest_split: dict[str, str] = {}
    problems = []
    for where, row in table.rows():
        row = row | {"text": ""} if file.unlabelled else row
        # Each split may count its clips from 1. A row without a split belongs to the last clip of its id.
        latest_split[row["id"]] = row.get("split") or latest_split.get(row["id"], "")
        key = latest_split[row["id"]].lower(), row["id"]
        first = first_rows.setdefault(key, row)
        if not row["id"]:
            problems.append(f"{where}: the id is empty. Fill it in, or remove the row.")
        elif row is not first and not normalise(row["text"]):  # a first row is checked with its clip
            problems.append(f"{where}: the text is empty, or only punctuation. Fill it in, or remove the row.")
        elif not first[source]:
            problems.append(f"{where}: the {source} of {row['id']} is empty. Give it in the id's first row.")
        elif changed := [
            name for name in _CLIP_COLUMNS if name != "split" and row.get(name) not in (None, "", first.get(name))
        ]:
            problems.append(
                f"{where}: {row['id']} came before with another {changed[0]} ({first[changed[0]]!r}). "
                "Give each clip an id of its own."
            )
        elif key in clips:
            clips[key].add_reference(row["text"], read_author(row, "corpus", where))
        else:
            start, end = _cut(row, seconds_per_unit, where)
            path = "" if source == "gloss" else typed_file(root, row["clip"]) or root / row["clip"].replace("\\", "/")
            given: dict[str, Any] = {name: row.get(name, "") for name in ("gloss", "signer", "split", "recording")}
            clips[key] = Clip(row["id"], [], str(path), start=start, end=end, origin=where, **given)
            clips[key].add_reference(row["text"], read_author(row, "corpus", where))
    raise_problems(problems)
    return list(clips.values())


def _cut(row: dict[str, str], seconds_per_unit: dict[str, float], where: str) -> tuple[float | None, float | None]:
    """Return a row's start and end in seconds. A duration counts only beside a start, and in the absence of an end."""
    times = {}
    for name, unit in seconds_per_unit.items():
        if (time := read_seconds(row[name], where)) is not None:
            times[name] = time if ":" in row[name] else time * unit
    if "start" in times and "duration" in times:
        times.setdefault("end", times["start"] + times["duration"])
    return times.get("start"), times.get("end")


def _read_columns(file: SplitFile, source: str) -> tuple[Table, dict[str, float]]:
    """Return the table with its columns under our names, and how many seconds the unit of each column of times is."""
    required, optional = ["id", source, *["text"] * (not file.unlabelled)], ["clip", "gloss", "author"]
    table = read_table(file.path, required, optional)
    spelled, units = {}, {}  # by our name for the column
    for name, pattern in _SPELLINGS.items():
        matches = {header: re.fullmatch(pattern, re.sub(r"[\W_]+", "", header.lower())) for header in table.header}
        found = [header for header in matches if header.lower() == name] or list(filter(matches.get, matches))
        if len(found) > 1 and name in ("start", "end", "split"):
            raise UserError(f"{file.path}: both {found[0]!r} and {found[1]!r} could be the {name}. Name one `{name}`.")
        if found and (match := matches[found[0]]):
            spelled[name] = found[0]
            if "unit" in match.groupdict():
                units[name] = 0.001 if (match["unit"] or "").startswith("m") else 1
    if "end" in spelled or "start" not in spelled:
        spelled.pop("duration", None)
    _refuse_unread_columns(file, table.header, spelled)
    if not spelled:
        return table, {}
    table = read_table(file.path, required, [*optional, *spelled.values()])
    names = {header: name for name, header in spelled.items()}
    columns = {names.get(header, header): cells for header, cells in table.columns.items()}
    return replace(table, columns=columns), {name: unit for name, unit in units.items() if name in spelled}


def _refuse_unread_columns(file: SplitFile, headers: Sequence[str], spelled: dict[str, str]) -> None:
    """Refuse a column that may cut the clips or assign them to splits, where no column that is read does so.

    To pass over it could put whole recordings in the place of sentences, or test clips into training.
    """
    is_cut = file.input == "gloss" or ("start" in spelled and spelled.keys() & {"end", "duration"})
    for header in dict.fromkeys(header for header in headers if header not in spelled.values()):
        words = re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", header).lower()
        may_cut, may_split = _LIKE_A_CUT.search(words) and not is_cut, _LIKE_A_SPLIT.search(words)
        if may_cut or (may_split and "split" not in spelled):
            cells = set(read_table(file.path, ["id"], [header]).columns[header]) - {""}
            cure = "cuts the clips, name it start or end and give seconds" if may_cut else "holds splits, name it split"
            if any(map(_NUMBER_BUT_NO_DATE.match, cells)) if may_cut else len(cells) > 1:
                raise UserError(f"{file.path}: the column {header!r} is unknown. If it {cure}. If not, name it note.")


def add_references(clips: Sequence[Clip], path: Path) -> None:
    """Add the sheet's references to `clips`, by id: the sheet's own sentence often differs from the corpus's."""
    sheet = _read_sheet(path)
    ids = {clip.id for clip in clips}
    if not ids & sheet.keys():
        raise UserError(
            f"{path}: none of its ids (such as {next(iter(sheet))}) is a clip's (such as {clips[0].id}). "
            "Check that the sheet belongs to this corpus."
        )
    firsts: dict[str, Clip] = {}
    problems = []
    for clip in clips:
        # Splits that each count their clips from 1 would get one another's references.
        if clip.id in sheet and (first := firsts.setdefault(clip.id, clip)).references[0] != clip.references[0]:
            problems.append(
                f"{clip.origin}: {clip.id} is also the id of another sentence ({first.origin}), so {path} could mean "
                "either. Give each clip an id of its own."
            )
        for text, author in sheet.get(clip.id, []):
            clip.add_reference(text, author)
    raise_problems(problems)
    for strays, what in (
        (ids - sheet.keys(), "clips are not in it, and keep their own references only"),
        (sheet.keys() - ids, "of its ids are in none of the splits given"),
    ):
        if strays:
            logger.warning("%s: %d %s: %s", path, len(strays), what, first_few(sorted(strays)))


def _read_sheet(path: Path) -> _Added:
    with suppress(MissingColumnsError):
        return _from_lists(read_table(path, ["Multi_Reference", "Data_ID"], ["author"], multiline=["Multi_Reference"]))
    try:
        return _from_rows(read_table(path, ["id", "text"], ["author"]))
    except MissingColumnsError as error:
        raise MissingColumnsError(path, "id and text, or Data_ID and Multi_Reference", error.first_row) from None


def _from_rows(table: Table) -> _Added:
    sheet: _Added = {}
    problems = []
    for where, row in table.rows():
        if not row["id"]:
            problems.append(f"{where}: the id is empty. Name the clip that this reference belongs to.")
        elif not normalise(row["text"]):
            problems.append(f"{where}: the reference is empty, or only punctuation. Fill it in, or remove the row.")
        sheet.setdefault(row["id"], []).append((row["text"], read_author(row, _AUTHOR, where)))
    raise_problems(problems)
    return sheet


def _from_lists(table: Table) -> _Added:
    sheet: _Added = {}
    problems = []
    for where, row in table.rows():
        lines = [line.strip() for line in row["Multi_Reference"].split("\n") if line.strip()]
        # Only a line's own number is dropped: "2. 3. Mai" keeps its date.
        references = [re.sub(rf"^{number}\s*[.)．、]\s*", "", line) for number, line in enumerate(lines, 1)]
        ids = [part.strip() for part in row["Data_ID"].split("|") if part.strip()]
        numbered = [reference != line for reference, line in zip(references, lines, strict=True)]
        if not references or not all(map(normalise, references)):
            problems.append(f"{where}: a reference is empty. Fill it in, or remove its line.")
        elif not all(numbered) and any(re.match(r"\d+\s*[.)．、]", line) for line in lines):
            problems.append(f"{where}: number the references 1., 2., 3. and so on, one to a line.")
        elif not ids:
            problems.append(f"{where}: Data_ID is empty. Name the clips that these references belong to.")
        elif repeated := [clip_id for clip_id in ids if clip_id in sheet]:
            problems.append(f"{where}: {repeated[0]} is in an earlier row too. Merge the two rows.")
        author = read_author(row, _AUTHOR, where)
        sheet.update({clip_id: [(text, author) for text in references] for clip_id in ids})
    raise_problems(problems)
    return sheet
