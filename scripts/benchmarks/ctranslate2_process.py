"""Runs CTranslate2 in a process of its own, because it chooses its matrix library once, from the environment."""

import math
import multiprocessing
import os
import platform
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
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

_model: Any = None  # in the other process


class CTranslate2Process:
    """Holds the model that `load` returns, under an `environment` from `LIBRARIES`."""

    def __init__(self, load: Callable[[], Any], environment: Mapping[str, str]) -> None:
        self._pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self._pool.submit(_load, load, environment).result()

    def call(self, function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        """Call `function` in the process, with the model as its first argument."""
        return self._pool.submit(_call, function, *arguments, **options).result()

    def close(self) -> None:
        """End the process."""
        self._pool.shutdown()


def fastest_process(
    load: Callable[[], Any], trial: Callable[[Any], Any] | None, device: str
) -> tuple[str, CTranslate2Process]:
    """Return the library under which the model does the `trial` fastest, with a process that uses it.

    Without a trial, it is the library that CTranslate2 chooses.
    """
    if not (trial and device == "cpu" and platform.machine().lower() in ("x86_64", "amd64")):
        return "its default", CTranslate2Process(load, {})
    processes = {name: CTranslate2Process(load, environment) for name, environment in LIBRARIES.items()}
    seconds = dict.fromkeys(processes, math.inf)
    for name, process in 2 * list(processes.items()):
        start = time.perf_counter()
        process.call(trial)
        seconds[name] = min(seconds[name], time.perf_counter() - start)
    fastest = min(seconds, key=seconds.__getitem__)
    for name in processes.keys() - {fastest}:
        processes[name].close()
    return fastest, processes[fastest]


def fastest_translator(
    model: str, trial: Sequence[Call], settings: Mapping[str, Any], beam: int
) -> tuple[str, CTranslate2Process]:
    """Do that for a converted translation `model`, whose `trial` is in one-pass mode. `settings` go to `Translator`."""
    tried = partial(translate, calls=trial, beam_size=beam, **ONE_PASS) if trial else None
    return fastest_process(partial(_translator, model, settings), tried, settings["device"])


def translate(translator: Any, calls: Sequence[Call], **options: Any) -> list[list[str]]:
    """Make the `calls` one after another, with these further `options`, and return each one's best output."""
    return [
        translator.translate_batch([source], [prefix] if prefix else None, **limits, **options)[0].hypotheses[0]
        for source, prefix, limits in calls
    ]


def _translator(model: str, settings: Mapping[str, Any]) -> Any:
    import ctranslate2

    return ctranslate2.Translator(model, **settings)


def _load(load: Callable[[], Any], environment: Mapping[str, str]) -> None:
    global _model
    os.environ.update(environment)
    sys.modules.update(dict.fromkeys(["torch", "transformers"]))  # type: ignore[arg-type]  # only converters need them
    _model = load()


def _call(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    return function(_model, *arguments, **options)
