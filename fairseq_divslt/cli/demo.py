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
    from fairseq_divslt.demo.run import NOTICE, close_demo, how_to_serve, open_demo, sign_demo, simul_demo

    shell = open_demo(args.out)
    if args.only != "simul":
        sign = sign_demo(shell)
        for gloss, translations in sign.examples.items():
            print(f"\nSigned: {gloss}", *(f"  {n}. {text}" for n, text in enumerate(translations, 1)), sep="\n")
        for stage, scores in sign.scores.items():
            print(f"\n{stage}, on the synthetic test split:\n{scores}", end="", flush=True)
    if args.only != "sign":
        simul = simul_demo(shell)
        print("\nChunks by constituent label:", *simul.segmented, sep="\n  ")
        rows = [[name, p.setting, *p.values.values()] for name, points in simul.curves.items() for p in points]
        print(
            f"\n{format_table(['segmenter', 'setting', 'BLEU', 'AL', 'LAAL'], rows)}\n\nPlot: {simul.plot}", flush=True
        )
    close_demo(shell)
    shell.say(f"Done. {NOTICE}")
    print(f"\n{how_to_serve(args.out, sign=args.only != 'simul', simul=args.only != 'sign')}")
