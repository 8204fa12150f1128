"""Reads the output of `fairseq-generate`."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from fairseq_divslt.errors import UserError
from fairseq_divslt.files import iter_lines

_LINE = re.compile(r"([STD])-(\d+)\t(.*)", re.DOTALL)


@dataclass
class Generated:
    hypotheses: list[str] = field(default_factory=list)  # best first
    source: str | None = None
    target: str | None = None


def read_generated(path: Path) -> dict[int, Generated]:
    """Each sentence's lines, by its number in ascending order. Log lines are passed over."""
    sentences: dict[int, Generated] = {}
    previous = None
    for number, line in enumerate(iter_lines(path), 1):
        if not (match := _LINE.fullmatch(line)):
            continue
        kind, index, text = match[1], int(match[2]), match[3]
        if index != previous and index in sentences:
            raise UserError(
                f"{path}, line {number}: sentence {index} comes a second time. "
                "Give the output of one run of fairseq-generate, unsorted."
            )
        previous = index
        sentence = sentences.setdefault(index, Generated())
        if kind == "D":
            sentence.hypotheses.append(text.partition("\t")[2])
        elif kind == "S":
            sentence.source = text
        else:
            sentence.target = text
    if not any(sentence.hypotheses for sentence in sentences.values()):
        raise UserError(f"{path} holds no D- lines. Give the output of fairseq-generate, run without --quiet.")
    return dict(sorted(sentences.items()))
