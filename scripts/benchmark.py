"""Times ours beside its baselines, in turn, on the same work and threads. docs/performance.md has the figures."""

import argparse
import importlib
import json
import logging
import os
import sys
import tempfile
import warnings
from contextlib import redirect_stdout
from pathlib import Path

NAMES = ("chunk-decoding", "sweep", "stage-1", "reward", "loading", "memory", "scale")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=NAMES)
    parser.add_argument("--quick", action="store_true", help="less work, to end within a minute")
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--threads", type=int, help="default: torch's")
    parser.add_argument(
        "--recipe",
        type=Path,
        nargs=2,
        metavar=("OUT", "SOURCE"),
        help="sweep: the output folder of examples/english-japanese/run.sh, and the test set's English. "
        "Without it, tiny models are trained on synthetic text",
    )
    args = parser.parse_args()
    if args.threads:
        os.environ["OMP_NUM_THREADS"] = str(args.threads)
    logging.basicConfig(level=logging.WARNING)
    warnings.simplefilter("ignore")
    from benchmarks.harness import machine, show

    with tempfile.TemporaryDirectory() as folder, redirect_stdout(sys.stderr):
        module = importlib.import_module(f"benchmarks.{args.name.replace('-', '_')}")
        report = {"name": args.name, "quick": args.quick, **machine(), **module.run(args, Path(folder))}
    print(json.dumps(report, indent=2) if args.json else show(report))
    if not report.get("agree", True):
        sys.exit("benchmark: ours and the baseline disagree")


if __name__ == "__main__":
    main()
