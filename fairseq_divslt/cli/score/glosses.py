"""Runs `divslt score --glosses`: the word error rate of recognised glosses."""

import argparse
import json
import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace

from fairseq_divslt.cli.common import format_table
from fairseq_divslt.cli.score.arguments import Output
from fairseq_divslt.errors import UserError
from fairseq_divslt.metrics import bootstrap, score_inputs
from fairseq_divslt.metrics.recognition import RecognitionScores, score_recognition
from fairseq_divslt.metrics.score_inputs import References

logger = logging.getLogger(__name__)

_FOR_TRANSLATIONS = ("top", "fill", "bleurt", "similarity", "latex", "by", "seeds", "plot", "plot_ranks", "report")
_COLUMNS = {"wer": "WER", "substitutions": "sub", "deletions": "del", "insertions": "ins", "exact_match": "exact"}


def score_glosses(args: argparse.Namespace, references: References, names: Sequence[str], resamples: int) -> None:
    """Print the scores of the systems with these `names`. A corpus's clips that have no glosses are left out."""
    if given := [name for name in _FOR_TRANSLATIONS if getattr(args, name) not in (None, False, [])]:
        raise UserError(f"--{given[0].replace('_', '-')} is for translations. Leave it out with --glosses.")
    if len(args.ref or []) > 1 or any(len(system.paths) > 1 for system in args.systems):
        raise UserError("--glosses takes one --ref file, and one file after each --hyp.")
    if references.clips:
        clips = [replace(clip, references=[clip.gloss]) for clip in references.clips]
        references = References([clip.references for clip in clips], references.source, clips)
    true = [texts[0] for texts in references.texts]
    if not (scored := [index for index, line in enumerate(true) if line.strip()]):
        raise UserError(f"{references.source} has no glosses to compare with.")
    if len(scored) < len(true):
        logger.warning("%d clips of %s have no glosses, and are not scored", len(true) - len(scored), references.source)
    systems = {}
    for name, system in zip(names, args.systems, strict=True):
        lines = _lines(system, references)
        systems[name] = [lines[index] for index in scored]
    seed = bootstrap.SEED if args.seed is None else args.seed
    scores = score_recognition(systems, [true[index] for index in scored], resamples, seed)
    print(_as_json(scores) if args.json else _as_text(scores))


def _lines(system: Output, references: References) -> list[str]:
    if not system.generated:
        return [ranked[0] for ranked in score_inputs.aligned_hypotheses(system.paths, references)]
    try:
        return [ranked[0] for ranked in score_inputs.generated_hypotheses(system.paths[0], references, 1)]
    except UserError as error:
        raise UserError(f"{error} For glosses, run it with --recognise.") from None


def _as_json(scores: Mapping[str, RecognitionScores]) -> str:
    rows = [{key: value for key, value in asdict(one).items() if value is not None} for one in scores.values()]
    named = [{"system": name, **row} for name, row in zip(scores, rows, strict=True)]
    return json.dumps(rows[0] if len(rows) == 1 else {"baseline": named[0]["system"], "systems": named}, indent=2)


def _as_text(scores: Mapping[str, RecognitionScores]) -> str:
    (baseline, first), *_ = scores.items()
    header = ["system", *_COLUMNS.values()]
    header += ["95% interval", *[f"less {baseline}"] * (len(scores) > 1)] if first.interval else []
    rows = []
    for name, one in scores.items():
        row = [name, *(getattr(one, key) for key in _COLUMNS)]
        if one.interval:
            row.append(f"[{one.interval.low:.2f}, {one.interval.high:.2f}]")
        if gap := one.difference:
            row.append(f"{'*' * gap.excludes_zero()}{gap.value:+.2f} [{gap.low:+.2f}, {gap.high:+.2f}]")
        rows.append(row + [None] * (len(header) - len(row)))
    return f"{format_table(header, rows)}\n\n{first.clips} clips, {first.glosses} glosses"
