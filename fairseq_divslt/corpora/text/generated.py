"""Reads the output of `fairseq-generate`."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from fairseq_divslt.errors import UserError
from fairseq_divslt.storage.files import iter_lines

_LINE = re.compile(r"([STD])-(\d+)\t(.*)", re.DOTALL)
_SCORE = re.compile(r"-?(\d+(\.\d+)?(e[-+]?\d+)?|inf|nan)")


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
        earlier = sentences.get(index)
        if earlier and (index != previous or (kind != "D" and earlier.hypotheses)):
            raise UserError(
                f"{path}, line {number}: sentence {index} comes a second time. "
                "Give the output of one run of fairseq-generate, unsorted."
            )
        previous = index
        sentence = sentences.setdefault(index, Generated())
        if kind == "D":
            score, _, hypothesis = text.partition("\t")
            if not _SCORE.fullmatch(score):
                raise UserError(
                    f"{path}, line {number}: a D- line has a score, a tab and the translation. "
                    "Give the output of fairseq-generate unchanged."
                )
            sentence.hypotheses.append(hypothesis)
        elif kind == "S":
            sentence.source = text
        else:
            sentence.target = text
    if not any(sentence.hypotheses for sentence in sentences.values()):
        raise UserError(f"{path} holds no D- lines. Give the output of fairseq-generate, run without --quiet.")
    return dict(sorted(sentences.items()))


def read_whole_run(path: Path) -> list[Generated]:
    """For callers that have no corpus to count the sentences by."""
    generated = read_generated(path)
    for expected, (index, sentence) in enumerate(generated.items()):
        if index != expected or not sentence.hypotheses:
            raise UserError(f"{path} has no output for sentence {expected}. Run fairseq-generate again, to its end.")
    return list(generated.values())
