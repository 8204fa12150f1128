"""Runs every CUDA test and a short form of each benchmark within ten minutes, and prints a table for the docs."""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from benchmark import NAMES, ON_ANY_DEVICE, TAKEN_BY
from tabulate import tabulate

ROOT = Path(__file__).resolve().parents[1]
TESTS = "tests"
_RATIOS = ("speedup over the fastest peer", "speedup")


def main() -> None:
    """Run the checks, those that use the GPU first. The exit status is 1 unless all of them passed in time."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checks", nargs="*", metavar="CHECK", help=f"{TESTS}, or a benchmark's name (default: all)")
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda", help="on the CPU, the CUDA tests skip")
    parser.add_argument("--smoke", action="store_true", help="run the benchmarks at their smallest, to try this script")
    parser.add_argument("--minutes", type=float, default=10, help="what is not done by then is stopped (default: 10)")
    parser.add_argument("--model", help="a T5 model's name or folder, in place of t5-small")
    parser.add_argument("--audio", help="a recording of English, without which speech is left out")
    parser.add_argument("--whisper", help="a Whisper model's name or folder, for speech (default: whisper-base)")
    args = parser.parse_args()
    deadline = time.monotonic() + 60 * args.minutes
    if unknown := set(args.checks) - {TESTS, *NAMES}:
        parser.error(f"{min(unknown)} is none of {TESTS}, {', '.join(NAMES)}")
    if args.device == "cuda":
        import torch

        if not torch.cuda.is_available():
            sys.exit(f"check_gpu: torch {torch.__version__} finds no GPU. To try this script, give --device cpu.")

    rows, machine = [], {}
    for name in args.checks or [name for name in (TESTS, *NAMES) if name != "speech" or args.audio]:
        device, start = args.device if name in (TESTS, *ON_ANY_DEVICE) else "cpu", time.monotonic()
        print(f"check_gpu: {name}", file=sys.stderr)
        report: Mapping[str, Any] = {}
        try:
            if name == TESTS:
                result = _run_tests(device, deadline)
            else:
                result, report = _run_benchmark(name, device, args, deadline)
        except subprocess.TimeoutExpired:
            result = "FAILED: out of time"
        machine |= {key: report[key] for key in ("gpu", "cpu", "threads", "torch") if key in report}
        ratios = [f"{report[key]:.2f}×" if key in report else "" for key in _RATIOS]
        rows.append([f"`{name}`", device, result, *ratios, round(time.monotonic() - start)])
    headers = ["Check", "Device", "Result", "Over the fastest peer", "Over the plain baseline", "Seconds"]
    print(", ".join(f"{key} {value}" for key, value in machine.items()), end="\n\n")
    print(tabulate(rows, headers, tablefmt="github"))
    sys.exit(any("FAILED" in row[2] for row in rows))


def _run_tests(device: str, deadline: float) -> str:
    """Return how the tests marked `gpu` fared. With a GPU, one that skips has checked nothing, and so has failed."""
    with tempfile.TemporaryDirectory() as folder:
        record = Path(folder) / "tests.xml"
        status, output = _run(["-m", "pytest", "-q", "-m", "gpu", f"--junitxml={record}"], deadline)
        print(output, file=sys.stderr)
        if not record.exists():
            return f"FAILED: pytest's exit status is {status}"
        suite = ElementTree.parse(record).getroot()[0]
    tests, skipped, failures, errors = (int(suite.attrib[key]) for key in ("tests", "skipped", "failures", "errors"))
    summary = f"{tests - skipped - failures - errors} passed, {failures + errors} failed, {skipped} skipped"
    return f"FAILED: {summary}" if status or (device == "cuda" and skipped) else summary


def _run_benchmark(name: str, device: str, args: argparse.Namespace, deadline: float) -> tuple[str, Mapping[str, Any]]:
    """Return how a benchmark fared, and its report if it gave one. The whole report goes to standard error."""
    flags = ["--smoke" if args.smoke else "--quick", "--json"]
    for option in ("model", "audio", "whisper"):
        if getattr(args, option) and name in TAKEN_BY[option]:
            flags += [f"--{option}", getattr(args, option)]
    status, output = _run([str(ROOT / "scripts/benchmark.py"), name, *flags, "--device", device], deadline)
    print(output, file=sys.stderr)
    if not output:
        return f"FAILED: its exit status is {status}", {}
    report = json.loads(output)
    return "FAILED: outputs differ" if status else "outputs agree" if "agree" in report else "ran", report


def _run(arguments: Sequence[str], deadline: float) -> tuple[int, str]:
    """Run Python, and return its exit status and output. At the `deadline`, end it and all that it has started."""
    if (seconds := deadline - time.monotonic()) <= 0:
        raise subprocess.TimeoutExpired(arguments, 0)
    command = [sys.executable, *arguments]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True, start_new_session=True) as process:
        try:
            output, _ = process.communicate(timeout=seconds)
        except (subprocess.TimeoutExpired, KeyboardInterrupt):
            os.killpg(process.pid, signal.SIGKILL)
            raise
    return process.returncode, output


if __name__ == "__main__":
    main()
