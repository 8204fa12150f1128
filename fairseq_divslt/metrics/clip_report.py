"""Ranks the clips of a test set from worst to best, and marks where each translation departs from its reference."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from pathlib import Path
from statistics import fmean

from fairseq_divslt.metrics.bleu import Sentence
from fairseq_divslt.metrics.edits import edit_distance
from fairseq_divslt.metrics.score_inputs import References, Texts
from fairseq_divslt.metrics.usual import sentence_chrf
from fairseq_divslt.storage.table_writer import write_table

_MOST_ALIGNED = 500  # tokens; difflib can take cubic time, so a longer sentence is marked as a whole

Difference = tuple[str, str]  # "same", "missing" (from the translation) or "extra" (in it), and some text


@dataclass(frozen=True)
class Attempt:
    """One system's translations of a clip. The figures compare the first with the reference closest to it by chrF."""

    system: str
    translations: Sequence[str]
    reference: int  # which that is, counted from 0
    chrf: float
    errors: int
    differences: list[Difference]


@dataclass(frozen=True)
class ClipResult:
    """Holds a clip's references and every system's translations of it."""

    number: int  # its place in the test set, counted from 0
    id: str
    signer: str
    gloss: str
    references: Sequence[str]
    attempts: list[Attempt]


def worst_first(
    systems: Mapping[str, Texts], references: References, split: Callable[[str], Sentence], space: str
) -> list[ClipResult]:
    """Order the clips by their mean chrF over the `systems`. `split` gives a text's tokens, and `space` joins them."""
    results = []
    for number, texts in enumerate(references.texts):
        answers, attempts = [split(text) for text in texts], []
        for name, outputs in systems.items():
            tokens = split(outputs[number][0])
            scores = [sentence_chrf(tokens, answer) for answer in answers]
            closest = scores.index(max(scores))
            errors, marked = edit_distance(tokens, answers[closest]), _differences(answers[closest], tokens, space)
            attempts.append(Attempt(name, outputs[number], closest, scores[closest], errors, marked))
        clip = references.clips[number] if references.clips else None
        names = (clip.id, clip.signer, clip.gloss) if clip else (f"line {number + 1}", "", "")
        results.append(ClipResult(number, *names, texts, attempts))
    return sorted(results, key=lambda result: fmean(attempt.chrf for attempt in result.attempts))


def write_clip_table(path: Path, results: Sequence[ClipResult], space: str) -> None:
    """Write a row for each clip and system. Differences are marked as git does: `[-missing-]` and `{+extra+}`."""
    forms = {"same": "{}", "missing": "[-{}-]", "extra": "{{+{}+}}"}
    ranks, most = len(results[0].attempts[0].translations), max(len(result.references) for result in results)
    header = [
        *("id", "signer", "gloss", "system", "chrf", "errors", "differences"),
        *(f"translation_{rank + 1}" for rank in range(ranks)),
        *(f"reference_{number + 1}" for number in range(most)),
    ]
    rows = (
        [
            *(result.id, result.signer, result.gloss, attempt.system, round(attempt.chrf, 2), attempt.errors),
            space.join(forms[kind].format(text) for kind, text in attempt.differences),
            *attempt.translations,
            *result.references,
            *[None] * (most - len(result.references)),
        ]
        for result in results
        for attempt in result.attempts
    )
    write_table(path, header, rows)


def _differences(reference: Sentence, translation: Sentence, space: str) -> list[Difference]:
    if max(len(reference), len(translation)) > _MOST_ALIGNED:
        steps = [("equal" if reference == translation else "replace", 0, len(reference), 0, len(translation))]
    else:
        steps = list(SequenceMatcher(None, reference, translation, autojunk=False).get_opcodes())
    stretches = []
    for step, start, end, other_start, other_end in steps:
        wanted, written = space.join(reference[start:end]), space.join(translation[other_start:other_end])
        stretches += [("same", wanted)] if step == "equal" else [("missing", wanted), ("extra", written)]
    return [(kind, text) for kind, text in stretches if text]
