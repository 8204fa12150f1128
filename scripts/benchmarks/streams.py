"""Times 16 live streams that share a model, each in a thread, against the same streams one after another.

Each stream is given its next word as soon as it has dealt with the last, so this is the most that the machine bears.
A word's delay is the time from giving it to getting the text that it commits. One after another, that is the
delay of a stream that has the machine to itself, and leaves out its wait for the others.
"""

import argparse
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import in_turn, sized
from benchmarks.live_text import open_model, sentences
from benchmarks.rates import profile
from fairseq_divslt.backends.base import Unit
from fairseq_divslt.simul.outputs.events import written
from fairseq_divslt.simul.stream import Stream

_TOGETHER, _IN_TURN = "at once", "one after another"


def run(args: argparse.Namespace, folder: Path) -> dict[str, Any]:
    """Translate a sentence in each stream, in both ways, and compare the text that each word commits."""
    backend, policy = open_model(args)
    sources = sentences(args, sized(args, full=16, quick=16, smoke=3), start_apart=True)

    def translate(units: list[Unit]) -> list[tuple[str, float]]:
        stream, words = Stream(backend, policy), []
        for number, unit in enumerate(units, 1):
            start = time.perf_counter()
            words.append((written(stream.read(unit, number == len(units))), time.perf_counter() - start))
        return words

    with ThreadPoolExecutor(len(sources)) as threads:
        runs = {
            _TOGETHER: lambda: [word for words in threads.map(translate, sources) for word in words],
            _IN_TURN: lambda: [word for words in map(translate, sources) for word in words],
        }
        translate(sources[0])
        seconds, found = in_turn(runs, sized(args, full=3, quick=1, smoke=1))
        profiled = {"profile": profile(runs[_TOGETHER], seconds[_TOGETHER], args.smoke)} if args.device == "cpu" else {}
    differing = sum(one != other for (one, _), (other, _) in zip(*found.values(), strict=True))
    return {
        "data": str(args.source or "built-in sentences"),
        "streams": len(sources),
        "words": len(found[_TOGETHER]),
        "words a second": {name: len(found[name]) / taken for name, taken in seconds.items()},
        "95th percentile of a word's delay, in milliseconds": {
            name: 1000 * float(np.percentile([delay for _, delay in words], 95)) for name, words in found.items()
        },
        "differing outputs": differing,
        "agree": not differing,
        "speedup": seconds[_IN_TURN] / seconds[_TOGETHER],
        **profiled,
    }
