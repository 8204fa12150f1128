"""Reads the output of `fairseq-generate`."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fairseq_divslt.errors import UserError
from fairseq_divslt.storage.files import iter_lines

_LINE = re.compile(r"([STD])-(\d+)\t(.*)", re.DOTALL)
_SCORE = re.compile(r"-?(\d+(\.\d+)?(e[-+]?\d+)?|inf|nan)")


@dataclass
class Generated:
    """What fairseq-generate printed for one sentence."""

    hypotheses: list[str] = field(default_factory=list)  # best first
    source: str | None = None
    target: str | None = None


def read_generated(path: Path) -> dict[int, Generated]:
    """Return what was printed for each sentence, by its number in ascending order. Log lines are passed over."""
    sentences: dict[int, Generated] = {}
    scores: dict[int, list[str]] = {}
    previous, only_d_lines = None, True
    for number, line in enumerate(iter_lines(path), 1):
        only_d_lines &= line.startswith("D-") or not line.strip()
        if not (match := _LINE.fullmatch(line)):
            continue
        kind, index, text = match[1], int(match[2]), match[3]
        earlier = sentences.get(index)
        if earlier and (index != previous or (kind != "D" and earlier.hypotheses)):
            cure = "Give the output of one run of fairseq-generate, unsorted."
            raise UserError(f"{path}, line {number}: sentence {index} comes a second time. {cure}")
        previous = index
        sentence = sentences.setdefault(index, Generated())
        if kind == "D":
            score, _, hypothesis = text.partition("\t")
            if not _SCORE.fullmatch(score):
                cure = "Give the output of fairseq-generate unchanged."
                raise UserError(f"{path}, line {number}: a D- line has a score, a tab and the translation. {cure}")
            sentence.hypotheses.append(hypothesis)
            scores.setdefault(index, []).append(score)
        elif kind == "S":
            sentence.source = text
        else:
            sentence.target = text
    if not any(sentence.hypotheses for sentence in sentences.values()):
        raise UserError(f"{path} holds no D- lines. Give the output of fairseq-generate, run without --quiet.")
    if only_d_lines and _ranks_were_sorted(list(scores.values())):
        raise UserError(
            f"{path}: its lines were sorted, as by `sort -V`, which has changed the order of a sentence's "
            "translations. Give the output of fairseq-generate unchanged: its sentences may come in any order."
        )
    return dict(sorted(sentences.items()))


def _ranks_were_sorted(scores: list[list[str]]) -> bool:
    """Whether some sentence's best score is out of place, and all follow the order of `sort`, `sort -V` or `sort -g`.

    The first alone proves nothing: consensus search ranks by more than the score that is printed.
    """

    def as_version(score: str) -> list[int | str]:
        return [int(part) if part.isdigit() else part for part in re.split(r"(\d+)", score)]

    def all_follow(key: Callable[[str], Any]) -> bool:
        return all(ranked == sorted(ranked, key=key) for ranked in scores)

    return not all_follow(lambda score: -float(score)) and any(map(all_follow, (str, as_version, float)))


def read_whole_run(path: Path) -> list[Generated]:
    """Return the sentences in order, refusing a gap in their numbers. It serves callers with no corpus to count by."""
    generated = read_generated(path)
    for expected, (index, sentence) in enumerate(generated.items()):
        if index != expected or not sentence.hypotheses:
            raise UserError(f"{path} has no output for sentence {expected}. Run fairseq-generate again, to its end.")
    return list(generated.values())
