"""Translates a test set at every point of a sweep that is not finished."""

import logging
from collections.abc import Sequence
from itertools import accumulate, islice, pairwise

from fairseq_divslt.backends.base import TextPrefix
from fairseq_divslt.simul.batched import run_together
from fairseq_divslt.simul.evaluation_checks import written_form
from fairseq_divslt.simul.outputs.events import Event
from fairseq_divslt.simul.sources.base import Source
from fairseq_divslt.simul.sources.kinds import source_kind
from fairseq_divslt.simul.stream import Stream
from fairseq_divslt.simul.sweep.evaluation_set import EvaluationSet
from fairseq_divslt.simul.sweep.points import Point

logger = logging.getLogger(__name__)

# A block of sources is translated at every point, and then saved. These bound its size, and so the memory.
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
        end = start + _block_size(
            sources[start : start + _BLOCK_SOURCES], len(todo), source_kind(points[0].backend).most_held
        )
        due = [(point, done) for point, done in todo if done < end]
        for (point, done), found in zip(due, translate([point for point, _ in due], sources[start:end]), strict=True):
            form = written_form(point.backend)
            point.store.add(
                (evaluation_set.logged(index, events, form), _chunk_lengths(point, sources[index], events))
                for index, events in enumerate(found, start)
                if index >= done
            )
        logger.info("translated %d of %d %s", end, len(sources), "talks" if evaluation_set.talks else "sentences")
        start = end
    for point, _ in todo:
        point.store.finish()


def _block_size(sources: Sequence[Source], points: int, most_held: int) -> int:
    fitting = sum(units <= min(_BLOCK_UNITS // points, most_held) for units in accumulate(map(len, sources)))
    return max(1, min(fitting, _BLOCK_STREAMS // points))


def _in_batches(points: Sequence[Point], sources: Sequence[Source]) -> list[list[list[Event]]]:
    found: dict[int, list[list[Event]]] = {}
    for backend in dict.fromkeys(point.backend for point in points):  # each model reads the sources in its own way
        kind, policies = source_kind(backend), {n: p.policy for n, p in enumerate(points) if p.backend is backend}
        if len(sources[0]) > kind.most_held:
            found |= {n: [list(Stream(backend, policy).run(sources[0]))] for n, policy in policies.items()}
        else:
            runs = run_together(backend.for_batch(), list(policies.values()), list(map(kind.held, sources)))
            found.update(zip(policies, runs, strict=True))
    return [found[number] for number in range(len(points))]


def _one_at_a_time(points: Sequence[Point], sources: Sequence[Source]) -> list[list[list[Event]]]:
    """Run each stream alone, so that its compute time is that of live use."""
    found = []
    for point in points:
        stream = Stream(point.backend, point.policy, in_real_time=True)
        # A model's first search is slower than any later one.
        list(stream.run(list(islice(sources[0].loaded(), _WARM_UP))))
        found.append([list(stream.run(source)) for source in sources])
    return found


def _chunk_lengths(point: Point, units: Source, events: Sequence[Event]) -> list[int]:
    """Count each chunk's source tokens or frames. As in the ICLP paper, one that gave no text joins the next."""
    lengths: list[int] = []
    start, ends = 0, []  # of the open sentence, and of its chunks
    for event in events:
        if event.text or event.ending:
            ends.append(event.translated)
        if event.ending:
            sizes = [start, *dict.fromkeys(ends)]
            if not source_kind(point.backend).is_continuous:
                sizes = [point.backend.count_tokens(TextPrefix.of_units(units[start:end]).text) for end in sizes]
            lengths += [after - before for before, after in pairwise(sizes)]
            start, ends = event.translated, []
    return lengths
