"""Translates a test set at every point of a sweep that is not finished."""

import logging
from collections.abc import Sequence
from itertools import accumulate, islice, pairwise
from typing import TYPE_CHECKING, cast

from fairseq_divslt.simul.batched import run_together
from fairseq_divslt.simul.evaluation_checks import written_form
from fairseq_divslt.simul.sources.clips import ClipUnits, arriving, read_once
from fairseq_divslt.simul.sources.units import Unit, text_prefix
from fairseq_divslt.simul.stream import Step, Stream
from fairseq_divslt.simul.sweep.evaluation_set import EvaluationSet
from fairseq_divslt.simul.sweep.points import Point

if TYPE_CHECKING:
    from fairseq_divslt.backends.sign_backend import SignBackend

logger = logging.getLogger(__name__)

# A block of sources is translated at every point, and then saved. These bound its size, and so the memory.
_BLOCK_SOURCES = 512
_BLOCK_STREAMS = 8192  # sources times points
_BLOCK_UNITS = 500_000  # units times points, which only talks reach
_BLOCK_FRAMES = 4096  # held in memory for all points to share; a longer clip is read anew for each point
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
            form = written_form(point.backend)
            point.store.add(
                (evaluation_set.logged(index, steps, form), _chunk_lengths(point, sources[index], steps))
                for index, steps in enumerate(found, start)
                if index >= done
            )
        logger.info("translated %d of %d %s", end, len(sources), "talks" if evaluation_set.talks else "sentences")
        start = end
    for point, _ in todo:
        point.store.finish()


def _block_size(sources: Sequence[Sequence[Unit]], points: int) -> int:
    fitting = sum(units * points <= _BLOCK_UNITS for units in accumulate(map(len, sources)))
    if isinstance(sources[0], ClipUnits):
        fitting = min(fitting, sum(frames <= _BLOCK_FRAMES for frames in accumulate(map(len, sources))))
    return max(1, min(fitting, _BLOCK_STREAMS // points))


def _in_batches(points: Sequence[Point], sources: Sequence[Sequence[Unit]]) -> list[list[list[Step]]]:
    if isinstance(sources[0], ClipUnits) and len(sources[0]) > _BLOCK_FRAMES:
        return [[Stream(point.backend, point.policy).read_all(units) for units in sources] for point in points]
    batched = {backend: backend.for_batch() for backend in {point.backend for point in points}}
    if not isinstance(sources[0], ClipUnits):
        return run_together([(batched[point.backend], point.policy) for point in points], sources)
    found: dict[int, list[list[Step]]] = {}
    for backend in dict.fromkeys(point.backend for point in points):  # each model reads the clips in its own way
        clips = [read_once(cast(ClipUnits, clip), cast("SignBackend", backend).checkpoint) for clip in sources]
        jobs = {n: (batched[backend], point.policy) for n, point in enumerate(points) if point.backend is backend}
        found.update(zip(jobs, run_together(list(jobs.values()), clips), strict=True))
        del batched[backend]
    return [found[number] for number in range(len(points))]


def _one_at_a_time(points: Sequence[Point], sources: Sequence[Sequence[Unit]]) -> list[list[list[Step]]]:
    """Run each stream alone, so that its compute time is that of live use."""
    found = []
    for point in points:
        stream = Stream(point.backend, point.policy)
        # A model's first search is slower than any later one.
        stream.read_all(list(islice(arriving(sources[0]), _WARM_UP)))
        found.append([stream.read_all(units) for units in sources])
    return found


def _chunk_lengths(point: Point, units: Sequence[Unit], steps: Sequence[Step]) -> list[int]:
    """Count each chunk's source tokens or frames. As in the ICLP paper, one that gave no text joins the next."""
    lengths: list[int] = []
    start, ends = 0, []  # of the open sentence, and of its chunks
    for step in steps:
        if step.text or step.ends_sentence:
            ends.append(step.translated)
        if step.ends_sentence:
            sizes = [start, *dict.fromkeys(ends)]
            if not point.backend.reads_frames:
                sizes = [point.backend.count_tokens(text_prefix(units[start:end]).text) for end in sizes]
            lengths += [after - before for before, after in pairwise(sizes)]
            start, ends = step.translated, []
    return lengths
