"""Translates a test set at every point of a sweep that is not finished.

The sources are cut into blocks, which are shared among this machine's cores or GPUs, or among a cluster's machines.
Within a block, all streams run side by side, so that their chunks are translated in batches, and equal ones only once.
"""

import argparse
import copy
import gc
import math
import multiprocessing
import os
import shutil
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import accumulate, islice, pairwise
from pathlib import Path
from typing import Any, cast

import torch

from fairseq_divslt.backends.base import Backend, Continuation, Request, TextPrefix
from fairseq_divslt.errors import UserError, import_extra, logger
from fairseq_divslt.simul.evaluation_checks import written_form
from fairseq_divslt.simul.outputs.events import Event
from fairseq_divslt.simul.policies.parts import Predictor
from fairseq_divslt.simul.policies.policy import Policy
from fairseq_divslt.simul.policies.predicted import PredictingSegmenter
from fairseq_divslt.simul.sources.base import Source
from fairseq_divslt.simul.sources.kinds import source_kind
from fairseq_divslt.simul.stream import Exchange, Stream
from fairseq_divslt.simul.sweep.evaluation_set import EvaluationSet
from fairseq_divslt.simul.sweep.points import Point, open_sweep

# A block of sources is translated at every point, and then saved. These bound its size, and so the memory.
_BLOCK_SOURCES = 512
_BLOCK_STREAMS = 8192  # sources times points
_BLOCK_UNITS = 500_000  # units times points, which only talks reach
_WARM_UP = 5  # units that are translated before any time is taken
_Block = tuple[int, int, list[int]]  # its first source, the one after its last, and the numbers of its points

_work: Any = None  # in a worker, what does a job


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
            found |= {n: [_kept(Stream(backend, p).run(sources[0], pipelined=True))] for n, p in policies.items()}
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
        found.append([_kept(stream.run(source)) for source in sources])
    return found


def _kept(events: Iterable[Event]) -> list[Event]:
    return [replace(event, source=None) for event in events]  # or all of a recording would stay in memory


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


def run_together(backend: Backend, policies: Sequence[Policy], sources: Sequence[Source]) -> list[list[list[Event]]]:
    """Return, for each policy and each source, the events that a stream of its own would give."""
    events: list[list[list[Event]]] = [[[] for _ in sources] for _ in policies]
    pairs, usual = zip(_sharing_predictions(policies, sources), events, strict=True), gc.get_threshold()
    streams = ((policy, pair) for policy, by_source in pairs for pair in zip(sources, by_source, strict=True))
    gc.set_threshold(200_000)  # or Python would spend a fifth of the time searching the streams' objects for cycles
    try:
        _answer_in_rounds(backend, [_exchange(Stream(backend, policy), *pair) for policy, pair in streams])
    finally:
        gc.set_threshold(*usual)
    return events


def _sharing_predictions(policies: Sequence[Policy], sources: Sequence[Source]) -> list[Policy]:
    """Return copies of the policies that make each prediction once between them."""
    sentences = [[unit.text for unit in units[:-1]] for units in sources]  # no cut is sought at the last unit
    shared: dict[Predictor[Any], Predictor[Any]] = {}

    def sharing(policy: Policy) -> Policy:
        segmenter = copy.copy(policy.segmenter)
        if isinstance(segmenter, PredictingSegmenter):
            if segmenter.predictor not in shared:
                shared[segmenter.predictor] = segmenter.predictor.for_batch(sentences)
            segmenter.predictor = shared[segmenter.predictor]
        return replace(policy, segmenter=segmenter)

    return list(map(sharing, policies))


def _exchange(stream: Stream, source: Source, events: list[Event]) -> Exchange:
    stream.start(source)
    for item, last in source.arriving():
        events += yield from stream.take(item, last)
    return events


def _answer_in_rounds(backend: Backend, exchanges: Sequence[Exchange]) -> None:
    """In each round, every stream goes on until it makes a request that has not been answered before."""
    known: dict[Request, Continuation] = {}

    def next_unknown(exchange: Exchange, answered: Request | None) -> Request | None:
        try:
            request = exchange.send(known[answered]) if answered else next(exchange)
            while request in known:
                request = exchange.send(known[request])
        except StopIteration:
            return None
        return request

    waiting: list[tuple[Exchange, Any]] = [(exchange, None) for exchange in exchanges]
    while waiting := [(exchange, new) for exchange, old in waiting if (new := next_unknown(exchange, old))]:
        requests = list(dict.fromkeys(request for _, request in waiting))
        known.update(zip(requests, backend.extend(requests), strict=True))


def in_processes(work: Callable[..., Any], jobs: Sequence[Any], devices: Sequence[str], forked: bool) -> Iterator[Any]:
    """Call `work(device, job)` in a process of one thread for each device. `forked` ones share this one's models."""
    context = multiprocessing.get_context("fork" if forked else "spawn")
    free = context.SimpleQueue()
    for device in devices:
        free.put(device)
    try:
        with ProcessPoolExecutor(len(devices), context, _become_worker, (work, free)) as pool:
            yield from pool.map(_do, jobs)
    except BrokenExecutor:
        raise UserError("a worker was killed, perhaps for lack of memory. Lower OMP_NUM_THREADS, and go on.") from None


def _become_worker(work: Callable[..., Any], free: Any) -> None:
    global _work
    _work, parent = partial(work, free.get()), cast(Any, multiprocessing.parent_process())
    torch.set_num_threads(1)
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C ends it without a traceback
    # A worker that outlived a killed sweep would keep its lock on the output.
    threading.Thread(target=lambda: (parent.join(), os._exit(1)), daemon=True).start()


def _do(job: Any) -> Any:
    return _work(job)


def on_cluster(work: Callable[[Any], Any], jobs: Sequence[Any], given: Sequence[str], logs: Path) -> Iterator[Any]:
    """Submit the `jobs` through submitit. `given` has how many may run at once, and then its settings as KEY=VALUE."""
    submitit, most, running = import_extra("submitit", "cluster"), int(given[0]), deque[Any]()
    settings = {key: int(v) if v.isdecimal() else v for key, _, v in (one.partition("=") for one in given[1:])}
    try:
        executor = submitit.AutoExecutor(logs)
        executor.update_parameters(**{"name": "divslt-sweep", "timeout_min": 60} | settings)
        for number in range(len(jobs)):
            running += [executor.submit(work, job) for job in jobs[number + len(running) : number + most]]
            yield running[0].result()
            running.popleft()
    except (NameError, AssertionError, submitit.core.utils.UncompletedJobError) as error:  # two are for bad settings
        raise UserError(f"--submitit: {str(error).strip()}") from None
    finally:
        for job in running:
            job.cancel(check=False)
    shutil.rmtree(logs)
