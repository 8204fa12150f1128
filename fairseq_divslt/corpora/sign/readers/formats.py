"""The forms that `divslt prepare` takes, and the reader of the one for users' own corpora."""

from collections.abc import Callable
from dataclasses import dataclass

from fairseq_divslt.corpora.sign.corpus import Clip, read_author
from fairseq_divslt.corpora.sign.readers import releases
from fairseq_divslt.corpora.sign.readers.split_files import SplitFile, read_seconds, typed_path
from fairseq_divslt.errors import raise_problems
from fairseq_divslt.storage.tables import read_table
from fairseq_divslt.text.normalise import normalise

_CLIP_COLUMNS = ("clip", "gloss", "signer", "start", "end")


def read_clip_table(file: SplitFile) -> list[Clip]:
    """Rows that repeat an id add references. They may leave the clip's other cells empty, or repeat them."""
    source = "gloss" if file.input == "gloss" else "clip"
    root = file.root_or(".")
    table = read_table(file.path, ["id", source, "text"], [*_CLIP_COLUMNS, "author"])
    clips: dict[str, Clip] = {}
    first_rows: dict[str, dict[str, str]] = {}
    problems = []
    for where, row in table.rows():
        first = first_rows.setdefault(row["id"], row)
        if not row["id"]:
            problems.append(f"{where}: the id is empty. Fill it in, or remove the row.")
        elif row is not first and not normalise(row["text"]):  # a first row is checked with its clip
            problems.append(f"{where}: the text is empty, or only punctuation. Fill it in, or remove the row.")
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
                path="" if file.input == "gloss" else typed_path(root, row["clip"]),
                gloss=row.get("gloss", ""),
                signer=row.get("signer", ""),
                start=read_seconds(row.get("start", ""), where),
                end=read_seconds(row.get("end", ""), where),
                origin=where,
                authors=[read_author(row, "corpus", where)],
            )
    raise_problems(problems)
    return list(clips.values())


@dataclass(frozen=True)
class Format:
    read: Callable[[SplitFile], list[Clip]]
    frame_rate: float | None = None  # of the release's frame folders


FORMATS = {
    "table": Format(read_clip_table),
    "gfslt": Format(releases.read_gfslt),
    "phoenix": Format(releases.read_phoenix, 25),
    "csl-daily": Format(releases.read_csl_daily, 30),
    "signjoey": Format(releases.read_signjoey),
    "how2sign": Format(releases.read_how2sign),
}
