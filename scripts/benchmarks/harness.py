"""Timing, and what every report says of the machine."""

import os
import platform
import re
import shlex
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from statistics import median
from typing import Any

import torch


def machine() -> dict[str, Any]:
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    cpu = named[1] if named else platform.processor()
    return {"cpu": cpu, "threads": torch.get_num_threads(), "torch": torch.__version__, "bfloat16": has_bfloat16()}


def has_bfloat16() -> bool:
    """Whether the CPU has instructions for it. Others emulate it, slowly."""
    info = Path("/proc/cpuinfo")
    return info.exists() and bool(re.search(r"\b(avx512_bf16|amx_bf16|bf16)\b", info.read_text()))


def in_turn(runs: Mapping[str, Callable[[], Any]], rounds: int) -> tuple[dict[str, float], dict[str, Any]]:
    """Each one's median seconds, and its last result. Taking turns spreads any drift of the machine over all."""
    seconds: dict[str, list[float]] = {name: [] for name in runs}
    results = {}
    for _ in range(rounds):
        for name, run in runs.items():
            start = time.perf_counter()
            results[name] = run()
            seconds[name].append(time.perf_counter() - start)
    return {name: median(own) for name, own in seconds.items()}, results


def measure_command(command: str, folder: Path) -> tuple[float, float]:
    """Its seconds, and its peak memory in GB."""
    program, *arguments = shlex.split(command)
    start = time.perf_counter()
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(
            [Path(sysconfig.get_path("scripts")) / program, *arguments], cwd=folder, stdout=log, stderr=log
        )
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            log.seek(0)
            sys.exit(f"{command} failed:\n{log.read()[-2000:]}")
    return time.perf_counter() - start, usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e9 / 1024)


def show(report: Mapping[str, Any], indent: str = "") -> str:
    lines = []
    for key, value in report.items():
        if isinstance(value, Mapping):
            lines += [f"{indent}{key}", show(value, f"{indent}  ")]
        else:
            lines.append(f"{indent + key:<48}{f'{value:.4g}' if isinstance(value, float) else value}")
    return "\n".join(lines)
