"""The command `divslt score`, which scores ranked translations and compares systems."""

import argparse
from pathlib import Path
from typing import Any

from fairseq_divslt.cli.common import SEVERAL, Commands, add_command, add_device, path_ending, plot_path, positive_int


class _AddSystems(argparse.Action):
    """--generated and --hyp share one list, so that the systems keep the order in which they were typed.

    Each is a pair: whether fairseq-generate wrote it, and its files.
    """

    def __call__(self, parser: object, args: argparse.Namespace, paths: object, flag: str | None = None) -> None:
        assert isinstance(paths, list)
        new = [(True, [path]) for path in paths] if self.const else [(False, paths)]
        args.systems = [*args.systems, *new]


def _whole_number(text: str) -> int:
    return 0 if text == "0" else positive_int(text)


def add_parser(commands: Commands) -> None:
    """Add `divslt score` to the `commands`."""
    summary = "score ranked translations for accuracy and diversity, or compare several systems"
    parser = add_command(commands, "score", summary, _run)
    parser.usage = "%(prog)s (--generated FILE --data DATA | --runs DIR | --hyp FILE --ref FILE --lang CODE) ..."
    add = parser.add_argument
    files: dict[str, Any] = {"dest": "systems", "action": _AddSystems, "type": Path, "nargs": "+", "metavar": "FILE"}
    add("--generated", **files, default=[], const=True, help="output of fairseq-generate, one file a system")
    add("--data", type=Path, help="the prepared corpus that holds the references")
    add("--runs", metavar="DIR", help="translate with each training run in it, pool folds, and compare over seeds")
    add("--hyp", **files, const=False, help="one system's line-aligned files, one a rank; repeat it for each system")
    add("--references", "--ref", type=Path, **SEVERAL, metavar="FILE", help="line-aligned files, one a reference")
    add("--lang", metavar="CODE", help="needed with --references; unspaced text is scored by characters")
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print the scores as JSON")
    latex = "print the DivSLT paper's table (the default), or BLEU-1 to 4 and the rest"
    form.add_argument("--latex", nargs="?", const="diverse", choices=["diverse", "usual"], help=latex)

    add = parser.add_argument_group("what is scored").add_argument
    add("--split", help="the split that was translated (default: as the file is named, else test)")
    add("--top", type=positive_int, metavar="K", help="score the first K ranks (default: all)")
    add("--fill", action="store_true", help="where a clip has too few hypotheses, repeat its last")
    add("--glosses", action="store_true", help="score recognised glosses, by their word error rate")
    add("--no-normalise", "--no-normalize", action="store_true", help="keep letter case and punctuation")
    add("--by", **SEVERAL, choices=["signer", "length"], help="add scores for each")

    add = parser.add_argument_group("comparing systems, of which the first is the baseline").add_argument
    add("--name", **SEVERAL, help="a name for each system (default: from its path)")
    add("--resamples", type=_whole_number, metavar="N", help="for 95%% intervals (1000 for several systems, 0 for one)")
    add("--seed", type=_whole_number, help="of the resamples (12345)")
    seeds = "add means, spreads and differences over runs of one model, or those named MODEL:SEED"
    add("--seeds", action="store_true", help=seeds)
    add("--plot", type=plot_path, metavar="FILE", help="draw accuracy against diversity, or confused signs")
    add("--plot-ranks", type=plot_path, metavar="FILE", help="draw accuracy by rank")

    add = parser.add_argument_group("metrics that need a model").add_argument
    add("--bleurt", metavar="CKPT", help="add BLEURT, from a BLEURT-20 folder or Hugging Face name")
    similarity = "add sentence-embedding similarity (default: paraphrase-multilingual-MiniLM-L12-v2)"
    add("--similarity", nargs="?", const="", metavar="MODEL", help=similarity)
    add_device(parser)

    add = parser.add_argument_group("report on each clip, worst first").add_argument
    report = path_ending(".html", ".tsv", ".csv", ".xlsx")
    add("--report", type=report, **SEVERAL, metavar="FILE", help="a page (.html) or a table (.tsv, .csv, .xlsx)")
    add("--report-videos", type=_whole_number, default=50, metavar="N", help="the page shows N clips' videos (50)")
    add("--videos", type=Path, metavar="DATA", help="take them from this corpus, where --data is a cache or poses")
    add("--clips", type=Path, metavar="ROOT", help="where the videos are now, if they have moved")


def _run(args: argparse.Namespace) -> None:
    from fairseq_divslt.cli.score.run import run

    run(args)
