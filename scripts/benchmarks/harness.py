"""Timing, and what every report says of the machine."""

import argparse
import os
import platform
import re
import shlex
import sys
import sysconfig
import tempfile
import time
import traceback
from collections.abc import Callable, Collection, Mapping
from importlib.metadata import entry_points
from pathlib import Path
from statistics import median
from typing import Any, NoReturn, TypeVar

import torch

_Size = TypeVar("_Size")


def sized(args: argparse.Namespace, full: _Size, quick: _Size, smoke: _Size) -> _Size:
    """Return the amount of work that the flags ask for."""
    return smoke if args.smoke else quick if args.quick else full


def machine(device: str) -> dict[str, Any]:
    """Describe what the figures depend on."""
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    cpu = named[1] if named else platform.processor()
    found = {"cpu": cpu, "threads": torch.get_num_threads(), "torch": torch.__version__}
    gpu = {} if device == "cpu" else {"gpu": torch.cuda.get_device_name()}
    return {**found, **gpu, "bfloat16": has_bfloat16(device)}


def has_bfloat16(device: str = "cpu") -> bool:
    """Tell whether the device has instructions for it. Others emulate it, slowly."""
    if device != "cpu":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    info = Path("/proc/cpuinfo")
    return info.exists() and bool(re.search(r"\b(avx512_bf16|amx_bf16|bf16)\b", info.read_text()))


def in_turn(
    runs: Mapping[str, Callable[[], Any]], rounds: int, once: Collection[str] = ()
) -> tuple[dict[str, float], dict[str, Any]]:
    """Return each run's median seconds, and its last result. Taking turns spreads any drift of the machine over all.

    The slow runs that `once` names take part only in the middle round.
    """
    seconds: dict[str, list[float]] = {name: [] for name in runs}
    results = {}
    for number in range(rounds):
        for name, run in runs.items():
            if name not in once or number == rounds // 2:
                start = time.perf_counter()
                results[name] = run()
                seconds[name].append(time.perf_counter() - start)
    return {name: median(taken) for name, taken in seconds.items()}, {name: results[name] for name in runs}


def measure_command(command: str, folder: Path, forked: bool = False) -> tuple[float, float]:
    """Run a command in a process of its own, and return its seconds and its peak memory in GB.

    A `forked` one starts with our imports, which saves seconds and spoils the figures. torch must not have run yet.
    """
    start = time.perf_counter()
    with tempfile.TemporaryFile("w+") as log:
        if not (process := os.fork()):
            _become(shlex.split(command), folder, log.fileno(), forked)
        _, status, usage = os.wait4(process, 0)
        if status:
            log.seek(0)
            sys.exit(f"{command} failed:\n{log.read()[-2000:]}")
    return time.perf_counter() - start, usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e9 / 1024)


def _become(argv: list[str], folder: Path, log: int, keeps_imports: bool) -> NoReturn:
    status = 1
    try:
        os.chdir(folder)
        for stream in (1, 2):
            os.dup2(log, stream)
        if not keeps_imports:
            os.execv(Path(sysconfig.get_path("scripts")) / argv[0], argv)
        sys.argv = argv
        status = bool(entry_points(group="console_scripts")[argv[0]].load()())
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stderr.flush()
        os._exit(status)


def show(report: Mapping[str, Any], indent: str = "") -> str:
    """Lay a report out as lines of text."""
    lines = []
    for key, value in report.items():
        if isinstance(value, Mapping):
            lines += [f"{indent}{key}", show(value, f"{indent}  ")]
        else:
            lines.append(f"{indent + key:<55}{f'{value:.4g}' if isinstance(value, float) else value}")
    return "\n".join(lines)
