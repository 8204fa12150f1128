"""Translates a test set at every point of a sweep that is not finished."""

import argparse
import logging
import math
import sys
from collections.abc import Sequence
from functools import partial
from itertools import accumulate, islice, pairwise
from typing import Any

import torch

from fairseq_divslt.backends.base import TextPrefix
from fairseq_divslt.simul.batched import run_together
from fairseq_divslt.simul.evaluation_checks import written_form
from fairseq_divslt.simul.outputs.events import Event
from fairseq_divslt.simul.sources.base import Source
from fairseq_divslt.simul.sources.kinds import source_kind
from fairseq_divslt.simul.stream import Stream
from fairseq_divslt.simul.sweep.evaluation_set import EvaluationSet
from fairseq_divslt.simul.sweep.points import Point, open_sweep
from fairseq_divslt.simul.sweep.workers import in_processes, on_cluster

logger = logging.getLogger(__name__)

# A block of sources is translated at every point, and then saved. These bound its size, and so the memory.
_BLOCK_SOURCES = 512
_BLOCK_STREAMS = 8192  # sources times points
_BLOCK_UNITS = 500_000  # units times points, which only talks reach
_WARM_UP = 5  # units that are translated before any time is taken
_Block = tuple[int, int, list[int]]  # its first source, the one after its last, and the numbers of its points


def translate_points(points: Sequence[Point], evaluation_set: EvaluationSet, args: argparse.Namespace) -> None:
    """Bring every point's store to its end, going on from what it holds. `args` says where the work is done."""
    sources, devices, blocks = evaluation_set.sources, args.device.split(","), list[_Block]()
    todo = {number: point.store.resume() for number, point in enumerate(points) if not point.store.finished}
    logger.info("%d of %d points are finished", len(points) - len(todo), len(points))
    start, forks = min(todo.values(), default=len(sources)), torch.get_num_threads()
    # Much of a sweep's work is Python's, which threads do not share. So each thread becomes a process, if it can.
    can_fork = args.device == "cpu" and sys.platform == "linux" and not (args.submitit or args.computation_aware)
    forks = forks if can_fork and len(sources) - start >= forks else 1
    share = math.ceil((len(sources) - start) / (int(args.submitit[0]) if args.submitit else forks * len(devices)))
    while start < len(sources):
        most = min(_BLOCK_UNITS // len(todo), source_kind(points[0].backend).most_held) // forks
        sizes = accumulate(map(len, sources[start : start + min(share, _BLOCK_SOURCES, _BLOCK_STREAMS // len(todo))]))
        end = start + max(1, sum(units <= most for units in sizes))
        blocks.append((start, end, [number for number, done in todo.items() if done < end]))
        start = end
    flags = argparse.Namespace(**vars(args) | {"run": None})  # the command's function cannot be pickled
    here, elsewhere = partial(_translate, points, evaluation_set), partial(_elsewhere, flags, [])
    if args.submitit:
        found = on_cluster(partial(elsewhere, args.device), blocks, args.submitit, args.out / ".submitit")
    elif len(devices) > 1:
        found = in_processes(elsewhere, blocks, devices, forked=False)
    else:
        found = in_processes(lambda _, b: here(b), blocks, devices * forks, True) if forks > 1 else map(here, blocks)
    for by_point, (start, end, due) in zip(found, blocks, strict=True):
        for number, entries in zip(due, by_point, strict=True):
            points[number].store.add(entries[max(0, todo[number] - start) :])
        logger.info("translated %d of %d %s", end, len(sources), "talks" if evaluation_set.talks else "sentences")
    for number in todo:
        points[number].store.finish()


def _elsewhere(args: argparse.Namespace, opened: list[Any], device: str, block: _Block) -> list[Any]:
    """Translate in a process that has only the flags, and what it has `opened`. Points check that nothing changed."""
    opened[:] = opened or open_sweep(args, device)
    return _translate(opened[0], opened[1], block)


def _translate(points: Sequence[Point], evaluation_set: EvaluationSet, block: _Block) -> list[Any]:
    """Return, for each point of the `block` and each of its sources, what the point's store takes."""
    start, due, sources = block[0], [points[number] for number in block[2]], evaluation_set.sources[block[0] : block[1]]
    runs = (_one_at_a_time if evaluation_set.measures.computation_aware else _in_batches)(due, sources)

    def entry(point: Point, n: int, events: list[Event]) -> Any:
        logged = evaluation_set.logged(start + n, events, written_form(point.backend))
        return logged, _chunk_lengths(point, sources[n], events)

    return [[entry(point, *one) for one in enumerate(found)] for point, found in zip(due, runs, strict=True)]


def _in_batches(points: Sequence[Point], sources: Sequence[Source]) -> list[list[list[Event]]]:
    found: dict[int, list[list[Event]]] = {}
    for backend in dict.fromkeys(point.backend for point in points):  # each model reads the sources in its own way
        kind, policies = source_kind(backend), {n: p.policy for n, p in enumerate(points) if p.backend is backend}
        if len(sources[0]) > kind.most_held:
            found |= {n: [list(Stream(backend, p).run(sources[0], pipelined=True))] for n, p in policies.items()}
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
