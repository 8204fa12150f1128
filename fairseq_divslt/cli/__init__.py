"""The `divslt` command. Each module here parses its arguments, calls the library and prints.

Command modules import the library inside their handlers, so that `divslt --help` starts at once.
"""

import argparse
import importlib
import io
import logging
import sys
from collections.abc import Sequence
from importlib.metadata import version

from fairseq_divslt.compat.command_errors import flush_output
from fairseq_divslt.errors import UserError, logger

_COMMANDS = ("prepare", "corpus", "references", "translate", "export", "score", "simul", "serve", "human", "demo")


def _parser() -> argparse.ArgumentParser:
    description = "Prepare data and score results for fairseq-train, fairseq-generate and simuleval."
    parser = argparse.ArgumentParser(prog="divslt", description=description)
    parser.add_argument("--version", action="version", version=f"fairseq-divslt {version('fairseq-divslt')}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name in _COMMANDS:
        importlib.import_module(f"{__name__}.{name}").add_parser(commands)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line `argv`, by default the program's, and return its exit status."""
    try:
        return _run(argv)
    except BrokenPipeError:  # as under `| head`
        return 1
    except KeyboardInterrupt:
        return 130
    finally:
        flush_output()


def _run(argv: Sequence[str] | None) -> int:
    args = _parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")  # whatever the locale
    logging.basicConfig(format="%(message)s")
    logger.setLevel(logging.INFO)
    try:
        args.run(args)
        sys.stdout.flush()  # or a closed pipe or a full disk would be noticed only as Python exits
    except BrokenPipeError:
        raise
    except (UserError, OSError) as error:
        print(f"divslt: error: {error}", file=sys.stderr)
        return 1
    except ModuleNotFoundError as error:
        if error.name != "fairseq":
            raise
        print("divslt: error: this needs fairseq. On Python 3.10, install conda-forge's.", file=sys.stderr)
        return 1
    return 0
