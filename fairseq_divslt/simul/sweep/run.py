"""Translates a test set at every point of a sweep that is not finished."""

import logging
from collections.abc import Sequence
from itertools import accumulate, pairwise

from fairseq_divslt.simul.batched import run_together
from fairseq_divslt.simul.logs import instance_record
from fairseq_divslt.simul.sources.units import Unit, text_prefix
from fairseq_divslt.simul.stream import Step, Stream
from fairseq_divslt.simul.sweep.evaluation_set import EvaluationSet
from fairseq_divslt.simul.sweep.points import Point

logger = logging.getLogger(__name__)

# A block of sources is translated at every point, and then saved. These bound its size.
_BLOCK_SOURCES = 512
_BLOCK_STREAMS = 8192  # sources times points
_BLOCK_UNITS = 500_000  # units times points, which only talks reach
_WARM_UP = 5  # units that are translated before any time is taken


def translate_points(points: Sequence[Point], evaluation_set: EvaluationSet) -> None:
    """Bring every point's store to its end, going on from what it holds."""
    sources = evaluation_set.sources
    todo = [(point, point.store.resume()) for point in points if not point.store.finished]
    logger.info("%d of %d points are finished", len(points) - len(todo), len(points))
    translate = _one_at_a_time if evaluation_set.measures.computation_aware else _in_batches
    start = min((done for _, done in todo), default=len(sources))
    while start < len(sources):
        end = start + _block_size(sources[start : start + _BLOCK_SOURCES], len(todo))
        due = [(point, done) for point, done in todo if done < end]
        for (point, done), found in zip(due, translate([point for point, _ in due], sources[start:end]), strict=True):
            point.store.add(
                (
                    instance_record(
                        index, sources[index], evaluation_set.references[index], steps, evaluation_set.latency_unit
                    ),
                    _chunk_lengths(point, sources[index], steps),
                )
                for index, steps in enumerate(found, start)
                if index >= done
            )
        logger.info("translated %d of %d %s", end, len(sources), "talks" if evaluation_set.talks else "sentences")
        start = end
    for point, _ in todo:
        point.store.finish()


def _block_size(sources: Sequence[Sequence[Unit]], points: int) -> int:
    fitting = sum(units * points <= _BLOCK_UNITS for units in accumulate(map(len, sources)))
    return max(1, min(fitting, _BLOCK_STREAMS // points))


def _in_batches(points: Sequence[Point], sources: Sequence[Sequence[Unit]]) -> list[list[list[Step]]]:
    return run_together([(point.backend, point.policy) for point in points], sources)


def _one_at_a_time(points: Sequence[Point], sources: Sequence[Sequence[Unit]]) -> list[list[list[Step]]]:
    """Run each stream alone, so that its compute time is that of live use."""
    found = []
    for point in points:
        stream = Stream(point.backend, point.policy)
        stream.read_all(sources[0][:_WARM_UP])  # a model's first search is slower than any later one
        found.append([stream.read_all(units) for units in sources])
    return found


def _chunk_lengths(point: Point, units: Sequence[Unit], steps: Sequence[Step]) -> list[int]:
    """Count each chunk's source tokens. As in the ICLP paper, a chunk that gave no text counts as part of the next."""
    lengths: list[int] = []
    start, ends = 0, []  # of the open sentence, and of its chunks
    for step in steps:
        if step.text or step.ends_sentence:
            ends.append(step.translated)
        if step.ends_sentence:
            prefixes = [text_prefix(units[start:end]).text for end in [start, *dict.fromkeys(ends)]]
            lengths += [after - before for before, after in pairwise(map(point.backend.count_tokens, prefixes))]
            start, ends = step.translated, []
    return lengths
