"""Reads the log of a `simuleval` run, and checks that it translates the test set against which it is to be scored."""

import json
import logging
import math
from collections.abc import Sequence
from pathlib import Path

from omnisteval import Instance as Sentence

from fairseq_divslt.errors import UserError
from fairseq_divslt.simul.logs import delay_after
from fairseq_divslt.simul.sources.units import text_prefix
from fairseq_divslt.simul.sweep.evaluation_set import EvaluationSet
from fairseq_divslt.simul.sweep.sentences import (
    logged_sentences,
    output_units,
    resegmented,
    resegmented_sentences,
)
from fairseq_divslt.simul.sweep.store import INSTANCES, Instance
from fairseq_divslt.storage.files import iter_lines

logger = logging.getLogger(__name__)


def read_run(run: Path, evaluation_set: EvaluationSet) -> list[Instance]:
    """Return the instances in the file or folder `run`, with the test set's references in place of the log's."""
    path, sources = run / INSTANCES if run.is_dir() else run, evaluation_set.sources
    lines = [(number, line) for number, line in enumerate(iter_lines(path), 1) if line.strip()]
    if len(lines) != len(sources):
        raise UserError(
            f"{path} has {len(lines)} lines, and the test set has {len(sources)} "
            f"{'talks' if evaluation_set.talks else 'lines'}. Finish the run, or give the files that it translated."
        )
    return [
        _checked(line, f"{path}, line {number}", index, evaluation_set) for index, (number, line) in enumerate(lines)
    ]


def _checked(line: str, place: str, index: int, evaluation_set: EvaluationSet) -> Instance:
    source = evaluation_set.sources[index]
    expected = delay_after(source, len(source))
    try:
        instance = json.loads(line)
        units = output_units(instance["prediction"], evaluation_set.latency_unit)
        delays, length = list(map(float, instance["delays"])), float(instance["source_length"])
        elapsed = list(map(float, instance.get("elapsed") or [0] * len(delays)))
    except (ValueError, TypeError, KeyError, AttributeError):
        raise UserError(f"{place}: not a line of SimulEval's {INSTANCES}.") from None
    if instance.get("index", index) != index:
        raise UserError(f"{place} is for source {instance['index']}, not {index}. Sort the lines by their index.")
    if not len(units) == len(delays) == len(elapsed):
        raise UserError(
            f"{place}: {len(delays)} delays for {len(units)} units of output. Give the run's own --eval-latency-unit."
        )
    if not math.isclose(length, expected):
        raise UserError(
            f"{place}: its source has the length {length:g}, and that in the test set has {expected:g}. "
            "Give the files that the run translated."
        )
    if evaluation_set.measures.computation_aware and delays and (elapsed == delays or not any(elapsed)):
        raise UserError(f"{place} holds no compute times. Leave out --computation-aware.")
    return instance | {"reference": f"{evaluation_set.references[index]}\n", "elapsed": elapsed}


def run_sentences(instances: Sequence[Instance], evaluation_set: EvaluationSet) -> list[Sentence]:
    """Return the sentences of a run's `instances`, into which talks are first resegmented."""
    talks, unit = evaluation_set.talks, evaluation_set.latency_unit
    if talks:
        return resegmented_sentences(resegmented(instances, talks, unit), unit)
    return logged_sentences(instances, unit)


def unseen_lines(evaluation_set: EvaluationSet, seen: Path) -> list[int]:
    """Return the places of the sentences whose source, spacing aside, is no line of the file `seen`."""
    if evaluation_set.talks or evaluation_set.timed:
        raise UserError("--leave-out compares lines of text, so it takes neither talks nor timed sources.")
    texts = [text_prefix(units).text for units in evaluation_set.sources]
    found = set(texts).intersection(" ".join(line.split()) for line in iter_lines(seen))
    kept = [place for place, text in enumerate(texts) if text not in found]
    if not kept:
        raise UserError(f"every source is a line of {seen}, so nothing is left to score.")
    logger.info("left out %d of %d sentences, whose source is in %s", len(texts) - len(kept), len(texts), seen)
    return kept
