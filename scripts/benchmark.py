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

ON_ANY_DEVICE = ("live", "streams", "chunk-decoding", "sweep", "speech", "precision", "stage-1")
NAMES = (*ON_ANY_DEVICE, "reward", "loading", "memory", "scale", "signing")
TAKEN_BY = {
    "device": ON_ANY_DEVICE,
    "source": ("live", "streams", "precision"),
    "references": ("speech", "precision"),
    "model": ("live", "streams", "speech", "precision"),
    **dict.fromkeys(("audio", "whisper"), ("speech",)),
    "recipe": ("sweep",),
    "video": ("signing",),
}


def main() -> None:
    """Run the benchmark that the command line names, and print its report."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=NAMES)
    parser.add_argument("--quick", action="store_true", help="less work, and rougher ratios")
    parser.add_argument(
        "--smoke", action="store_true", help="the least work that runs the code; its times mean nothing"
    )
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu", help=f"of {', '.join(ON_ANY_DEVICE)}")
    parser.add_argument("--source", type=Path, help="live, streams, precision: English text (default: built in)")
    parser.add_argument("--model", default="google-t5/t5-small", help="the name or folder of a T5 model to translate")
    parser.add_argument("--video", type=Path, help="signing: a video of a signer, or a folder of such clips")
    parser.add_argument("--audio", type=Path, help="speech: a recording of English, or a list of clips to join")
    parser.add_argument("--references", type=Path, help="precision: German for --source. speech: a line for each clip")
    parser.add_argument("--whisper", default="openai/whisper-base", help="speech: a Whisper model's name or folder")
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
    for option, names in TAKEN_BY.items():
        if getattr(args, option) != parser.get_default(option) and args.name not in names:
            parser.error(f"--{option} is only for {', '.join(names)}")
    args.quick |= args.smoke
    if args.threads:
        os.environ["OMP_NUM_THREADS"] = str(args.threads)
    logging.basicConfig(level=logging.WARNING)
    warnings.simplefilter("ignore")
    from benchmarks.harness import machine, show

    from fairseq_divslt.compat.devices import find_device
    from fairseq_divslt.errors import UserError

    with tempfile.TemporaryDirectory() as folder, redirect_stdout(sys.stderr):
        module = importlib.import_module(f"benchmarks.{args.name.replace('-', '_')}")
        try:
            find_device(args.device)
            report = {"name": args.name, "quick": args.quick, **machine(args.device), **module.run(args, Path(folder))}
        except UserError as error:
            sys.exit(f"benchmark: {error}")
    print(json.dumps(report, indent=2) if args.json else show(report))
    if not report.get("agree", True):
        sys.exit("benchmark: ours and the baseline disagree")


if __name__ == "__main__":
    main()
