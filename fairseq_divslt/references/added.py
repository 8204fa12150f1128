"""Makes *added references*, a language model's paraphrases of a corpus's references, and reads and writes their table.

The table has a row for each reference, in the form that `divslt prepare --references` reads.
"""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass, fields
from pathlib import Path

from fairseq_divslt.corpora.sign.corpus import Clip, read_author
from fairseq_divslt.errors import UserError, raise_problems
from fairseq_divslt.references.checks import changed_numbers, wording
from fairseq_divslt.references.paraphrase import Paraphraser
from fairseq_divslt.references.prompts import MAX_SENTENCE, TOO_LONG
from fairseq_divslt.storage.table_writer import write_table
from fairseq_divslt.storage.tables import read_table

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Reference:
    """One added reference, `text`, which the language model `model` wrote as a paraphrase of `original`."""

    id: str  # of its clip
    text: str
    author: str  # "model" until a person has judged it, then "reviewed"
    original: str
    flag: str  # what a reviewer should look at
    model: str


def write_references(path: Path, references: Iterable[Reference]) -> None:
    """Write `references` as a table, with a column for each field of `Reference`."""
    write_table(path, [column.name for column in fields(Reference)], map(astuple, references))


def read_references(path: Path) -> list[Reference]:
    """Read a table that `write_references` wrote, refusing rows with an empty id, text, author or original."""
    rows = list(read_table(path, ["id", "text", "author", "original"], ["flag", "model"]).rows())
    raise_problems(
        [
            f"{where}: the {name} is empty. Fill it in, or remove the row."
            for where, row in rows
            for name in ("id", "text", "author", "original")
            if not row[name]
        ]
    )
    return [
        Reference(**{"flag": "", "model": "", **row, "author": read_author(row, "model", where)}) for where, row in rows
    ]


def table_clips(path: Path) -> list[Clip]:
    """Read clips from a table with the columns id and text. The first row of an id gives its original reference."""
    clips: dict[str, Clip] = {}
    for where, row in read_table(path, ["id", "text"]).rows():
        if not row["id"]:
            raise UserError(f"{where}: the id is empty. Fill it in, or remove the row.")
        clips.setdefault(row["id"], Clip(row["id"], [], origin=where)).add_reference(row["text"], "corpus")
    return list(clips.values())


def checked_clips(clips: Sequence[Clip]) -> list[Clip]:
    """Return one clip for each id, refusing an empty or overlong sentence, and an id that has two sentences.

    Ids must be unambiguous because added references are joined to their clips by id alone.
    """
    firsts: dict[str, Clip] = {}
    problems = []
    for clip in clips:
        first, sentence = firsts.setdefault(clip.id, clip), clip.references[0]
        if not wording(sentence):
            problems.append(f"{clip.origin}: the text is empty, or only punctuation. Fill it in, or remove the row.")
        elif len(sentence) > MAX_SENTENCE:
            problems.append(f"{clip.origin}: {TOO_LONG}")
        elif sentence != first.references[0]:
            problems.append(f"{clip.origin}: {clip.id} has another sentence in {first.origin}. Give each its own id.")
    raise_problems(problems)
    return list(firsts.values())


def paraphrase_clips(clips: Sequence[Clip], paraphraser: Paraphraser, lang: str, model: str) -> list[Reference]:
    """Paraphrase each clip's original reference. Clips with the same sentence share its paraphrases."""
    originals = [" ".join(clip.references[0].split()) for clip in clips]
    known: dict[str, set[str]] = {}
    for clip, original in zip(clips, originals, strict=True):
        known.setdefault(original, set()).update(clip.references)
    results = paraphraser.paraphrase_all(known)
    flags = {
        (original, text): changed_numbers(original, text, lang)
        for original, result in results.items()
        for text in result.texts
    }
    if bare := [clip.id for clip, original in zip(clips, originals, strict=True) if not results[original].texts]:
        logger.warning("%d clips got no paraphrase: %s", len(bare), ", ".join(bare[:10]) + ", ..." * (len(bare) > 10))
    return [
        Reference(clip.id, text, "model", original, flags[original, text], model)
        for clip, original in zip(clips, originals, strict=True)
        for text in results[original].texts
    ]
