"""Reads the sentences to paraphrase, and checks them all before a request is paid for."""

from collections.abc import Sequence
from pathlib import Path

from fairseq_divslt.corpora.sign.corpus import Clip
from fairseq_divslt.corpora.text.generated import read_whole_run
from fairseq_divslt.errors import UserError, raise_problems
from fairseq_divslt.references.checks import wording
from fairseq_divslt.references.prompts import MAX_SENTENCE
from fairseq_divslt.storage.files import read_lines
from fairseq_divslt.storage.tables import read_table

_TOO_LONG = f"more than {MAX_SENTENCE} characters. Give one sentence at a time."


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
            problems.append(f"{clip.origin}: {_TOO_LONG}")
        elif sentence != first.references[0]:
            problems.append(f"{clip.origin}: {clip.id} has another sentence in {first.origin}. Give each its own id.")
    raise_problems(problems)
    return list(firsts.values())


def generated_outputs(path: Path) -> list[str]:
    """Return each clip's top hypothesis from the output of `fairseq-generate`, in the corpus's order."""
    outputs = [sentence.hypotheses[0] for sentence in read_whole_run(path)]
    raise_problems([f"{path}, line D-{n}: {_TOO_LONG}" for n, text in enumerate(outputs) if len(text) > MAX_SENTENCE])
    return outputs


def line_outputs(path: Path) -> list[str]:
    """Read a system's output, one sentence a line, refusing an empty file or an overlong line."""
    lines = read_lines(path)
    if not any(map(wording, lines)):
        raise UserError(f"{path} is empty.")
    raise_problems([f"{path}, line {n}: {_TOO_LONG}" for n, line in enumerate(lines, 1) if len(line) > MAX_SENTENCE])
    return lines
