"""Added references: the DivSLT authors' sheets, and tables of one reference a row."""

import logging
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from fairseq_divslt.corpora.sign.corpus import Clip, read_author
from fairseq_divslt.corpora.sign.splits import some_names
from fairseq_divslt.errors import UserError, raise_problems
from fairseq_divslt.storage.tables import MissingColumnsError, Table, read_table
from fairseq_divslt.text.normalise import normalise

logger = logging.getLogger(__name__)

_Added = dict[str, list[tuple[str, str]]]  # for each clip's id, references and their authors
_AUTHOR = "reviewed"  # where a sheet names none: native speakers checked the DivSLT authors' references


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
            logger.warning("%s: %d %s: %s", path, len(strays), what, some_names(strays))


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
