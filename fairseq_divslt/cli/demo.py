"""`divslt demo` runs sign translation and simultaneous translation on generated data, and prints the results."""

import argparse
from pathlib import Path

from fairseq_divslt.cli.common import Commands, add_command, format_table


def add_parser(commands: Commands) -> None:
    """Add `demo` to the subcommands of `divslt`."""
    summary = "run both jobs on synthetic data, in a few minutes and with no download"
    parser = add_command(commands, "demo", summary, _run)
    parser.add_argument("--out", type=Path, default=Path("divslt-demo"), help="working folder (%(default)s)")
    parser.add_argument("--only", choices=["sign", "simul"], help="run one of the two jobs")


def _run(args: argparse.Namespace) -> None:
    from fairseq_divslt.demo.run import NOTICE, PLOT, how_to_serve, open_demo, sign_demo, simul_demo, try_the_page

    shell, chunk_ms = open_demo(args.out), None
    if args.only != "simul":
        sign_demo(shell)
        chunk_ms = try_the_page(shell)
    if args.only != "sign":
        curves = simul_demo(shell)
        rows = [[name, point.setting, *point.values.values()] for name, points in curves.items() for point in points]
        table = format_table(["segmenter", "setting", "BLEU", "AL", "LAAL"], rows)
        print(f"\n{table}\n\nPlot: {args.out / PLOT}", flush=True)
    shell.say(f"Done. {NOTICE}")
    print(f"\n{how_to_serve(args.out, chunk_ms, simul=args.only != 'sign')}")
