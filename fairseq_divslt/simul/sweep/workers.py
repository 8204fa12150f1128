"""Shares a sweep's jobs among this machine's cores or GPUs, or among a cluster's machines. Results keep their order."""

import multiprocessing
import os
import shutil
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, cast

import torch

from fairseq_divslt.errors import UserError, import_extra

_work: Any = None  # in a worker, what does a job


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
