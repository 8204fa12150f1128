"""Runs CTranslate2 in a process of its own, because it chooses its matrix library once, from the environment."""

import math
import multiprocessing
import os
import platform
import sys
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec
from typing import Any

IS_INSTALLED = find_spec("ctranslate2") is not None  # without it, no ratio over the fastest peer is reported
# The libraries that it offers on x86. Without these variables it takes MKL on Intel's CPUs, and oneDNN on others.
LIBRARIES = {
    "oneDNN": {"CT2_USE_MKL": "0"},
    "MKL": {"CT2_USE_MKL": "1", "CT2_PACKED_GEMM": "0"},
    "MKL with packed weights": {"CT2_USE_MKL": "1", "CT2_PACKED_GEMM": "1"},
}
TOKEN_BY_TOKEN: dict[str, Any] = {}
ONE_PASS = {"return_alternatives": True}  # it then reads a prefix in one pass, and takes the best token after it
Call = tuple[list[str], list[str], dict[str, Any]]  # the source, the target's prefix, and options of `translate_batch`

_translator: Any = None  # in the other process


class CTranslate2Process:
    """Holds a converted `model`. `environment` is one of `LIBRARIES`, and `settings` go to `Translator`."""

    def __init__(self, model: str, environment: Mapping[str, str], **settings: Any) -> None:
        self._pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self._pool.submit(_load, model, environment, settings).result()

    def translate(self, calls: Sequence[Call], **options: Any) -> list[list[str]]:
        """Make the `calls` one after another, with these further `options`, and return each one's best output."""
        return self._pool.submit(_translate, calls, options).result()

    def close(self) -> None:
        """End the process."""
        self._pool.shutdown()


def fastest_process(
    model: str, trial: Sequence[Call], settings: Mapping[str, Any], **options: Any
) -> tuple[str, CTranslate2Process]:
    """Return the library that makes the `trial`'s calls fastest in one-pass mode, with a process that uses it.

    Without a trial, it is the library that CTranslate2 chooses.
    """
    is_x86 = settings["device"] == "cpu" and platform.machine().lower() in ("x86_64", "amd64")
    libraries = LIBRARIES if is_x86 and trial else {"its default": {}}
    processes = {name: CTranslate2Process(model, environment, **settings) for name, environment in libraries.items()}
    seconds = dict.fromkeys(processes, math.inf)
    for name, process in 2 * list(processes.items()):
        start = time.perf_counter()
        process.translate(trial, **ONE_PASS, **options)
        seconds[name] = min(seconds[name], time.perf_counter() - start)
    fastest = min(seconds, key=seconds.__getitem__)
    for name in processes.keys() - {fastest}:
        processes[name].close()
    return fastest, processes[fastest]


def _load(model: str, environment: Mapping[str, str], settings: Mapping[str, Any]) -> None:
    global _translator
    os.environ.update(environment)
    sys.modules.update(dict.fromkeys(["torch", "transformers"]))  # type: ignore[arg-type]  # only converters need them
    import ctranslate2

    _translator = ctranslate2.Translator(model, **settings)


def _translate(calls: Sequence[Call], options: Mapping[str, Any]) -> list[list[str]]:
    return [
        _translator.translate_batch([source], [prefix] if prefix else None, **limits, **options)[0].hypotheses[0]
        for source, prefix, limits in calls
    ]
