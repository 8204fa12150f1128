"""`divslt score`."""

import argparse
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from fairseq_divslt.cli.common import Commands, add_command, add_device, format_table, plot_path, positive_int
from fairseq_divslt.errors import UserError

if TYPE_CHECKING:
    from fairseq_divslt.metrics.comparison import System
    from fairseq_divslt.metrics.diverse import SemanticMetric
    from fairseq_divslt.metrics.score_inputs import References


class _Output(NamedTuple):
    """One system's files."""

    generated: bool
    paths: list[Path]


class _AddSystems(argparse.Action):
    """--generated and --hyp share one list, so that the systems keep the order in which they were typed."""

    def __call__(self, parser: object, args: argparse.Namespace, paths: object, flag: str | None = None) -> None:
        assert isinstance(paths, list)
        new = [_Output(True, [path]) for path in paths] if self.const else [_Output(False, paths)]
        args.systems = [*args.systems, *new]


def _whole_number(text: str) -> int:
    return 0 if text == "0" else positive_int(text)


def add_parser(commands: Commands) -> None:
    summary = "score ranked translations for accuracy and diversity, or compare several systems"
    parser = add_command(commands, "score", summary, _run)
    group = parser.add_argument_group("systems (the first is the baseline)")
    for flag, text in (
        ("--generated", "output of fairseq-generate, one file a system; needs --data"),
        ("--hyp", "one system's line-aligned files, one a rank; repeat the flag for each system"),
    ):
        group.add_argument(
            flag,
            dest="systems",
            action=_AddSystems,
            const=flag == "--generated",
            default=[],
            type=Path,
            nargs="+",
            metavar="FILE",
            help=text,
        )
    group.add_argument("--name", nargs="+", action="extend", help="a name for each system (default: from its path)")
    group.add_argument("--top", type=positive_int, metavar="K", help="score the first K ranks (default: all)")
    group.add_argument("--fill", action="store_true", help="where a clip has too few hypotheses, repeat its last")

    group = parser.add_argument_group("references")
    group.add_argument("--data", type=Path, help="the prepared corpus that holds the references")
    group.add_argument("--split", help="the split that was translated (default: as the file is named, else test)")
    group.add_argument(
        "--ref", type=Path, nargs="+", action="extend", metavar="FILE", help="line-aligned files, one a reference"
    )
    group.add_argument("--lang", help="language code, needed with --ref; Chinese and Japanese are scored by characters")

    group = parser.add_argument_group("metrics")
    group.add_argument("--no-normalise", "--no-normalize", action="store_true", help="keep letter case and punctuation")
    group.add_argument("--bleurt", metavar="CKPT", help="add BLEURT, from a BLEURT-20 folder or Hugging Face name")
    group.add_argument(
        "--similarity",
        nargs="?",
        const="",
        metavar="MODEL",
        help="add sentence-embedding similarity (default: paraphrase-multilingual-MiniLM-L12-v2)",
    )
    group.add_argument(
        "--resamples",
        type=_whole_number,
        metavar="N",
        help="resamples for 95%% intervals (default: 1000 for several systems, 0 for one)",
    )
    group.add_argument("--seed", type=_whole_number, help="of the resamples (default: 12345)")
    add_device(parser)

    group = parser.add_argument_group("output")
    form = group.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true")
    form.add_argument("--latex", action="store_true")
    group.add_argument("--plot", type=plot_path, metavar="FILE", help="draw accuracy against diversity")
    group.add_argument("--plot-ranks", type=plot_path, metavar="FILE", help="draw accuracy by rank")


def _run(args: argparse.Namespace) -> None:
    from fairseq_divslt.metrics import bootstrap, comparison, reports, score_inputs
    from fairseq_divslt.metrics.diverse import gather

    references, lang = _references(args)
    names = _names(args.systems, args.name)
    resamples = bootstrap.RESAMPLES * (len(names) > 1) if args.resamples is None else args.resamples
    if 0 < resamples < bootstrap.MIN_RESAMPLES:
        raise UserError(f"--resamples needs at least {bootstrap.MIN_RESAMPLES} resamples, or 0 for no intervals.")
    outputs = [
        score_inputs.generated_hypotheses(paths[0], references, args.top, args.fill)
        if generated
        else score_inputs.aligned_hypotheses(paths, references, args.top)
        for generated, paths in args.systems
    ]
    tops = {name: len(output[0]) for name, output in zip(names, outputs, strict=True)}
    if len(set(tops.values())) > 1:
        counts = ", ".join(f"{name} has {top}" for name, top in tops.items())
        raise UserError(f"the systems differ in their ranks ({counts}). Compare with --top {min(tops.values())}.")
    if args.plot and tops[names[0]] == 1:
        raise UserError("--plot shows diversity, which needs two or more ranks. Generate with --nbest 3.")

    gathered = gather(outputs, references.texts, lang, not args.no_normalise, _semantic_metrics(args))
    seed = bootstrap.SEED if args.seed is None else args.seed
    systems = comparison.compare(dict(zip(names, gathered, strict=True)), resamples, seed)
    if args.json:
        print(json.dumps(reports.as_json(systems), indent=2))
    elif args.latex:
        print(reports.as_latex(systems))
    else:
        print(_comparison_text(systems) if resamples or len(systems) > 1 else _ranks_text(systems[0]))
        print(f"\n{systems[0].scores.clips} clips, {systems[0].scores.signature}")
    if args.plot or args.plot_ranks:
        from fairseq_divslt.metrics import plots
        from fairseq_divslt.storage.figures import save_plot

        for path, draw in ((args.plot, plots.tradeoff_figure), (args.plot_ranks, plots.ranks_figure)):
            if path:
                save_plot(draw(systems), path)


def _references(args: argparse.Namespace) -> tuple["References", str]:
    from fairseq_divslt.corpora.sign.corpus import Corpus
    from fairseq_divslt.metrics import score_inputs
    from fairseq_divslt.text.normalise import language_code

    generated = [system.paths[0] for system in args.systems if system.generated]
    if args.systems and args.data and not args.ref:
        corpus = Corpus(args.data)
        lang = language_code(args.lang or corpus.spec.lang)
        return score_inputs.corpus_references(corpus, args.split, generated), lang
    if args.systems and args.ref and args.lang and not (generated or args.data or args.split):
        return score_inputs.aligned_references(args.ref), language_code(args.lang)
    raise UserError("give --generated or --hyp with --data, or else --hyp with --ref and --lang.")


def _names(systems: Sequence[_Output], given: list[str] | None) -> list[str]:
    """By default, what is left of each path without the folders and the file name that all of them share."""
    paths = [system.paths[0].absolute() for system in systems]
    if len(paths) > 1 and len({path.name for path in paths}) == 1:
        paths = [path.parent for path in paths]
    names = given or [os.path.relpath(path, os.path.commonpath([path.parent for path in paths])) for path in paths]
    if len(names) != len(systems) or len(set(names)) < len(names):
        raise UserError(f"there are {len(systems)} systems. Give each a name of its own, with --name.")
    return names


def _semantic_metrics(args: argparse.Namespace) -> list["SemanticMetric"]:
    metrics = []
    if args.similarity is not None:
        from fairseq_divslt.metrics.embeddings import DEFAULT_ENCODER
        from fairseq_divslt.metrics.similarity import similarity_metric

        metrics.append(similarity_metric(args.similarity or DEFAULT_ENCODER, args.device))
    if args.bleurt is not None:
        from fairseq_divslt.metrics.bleurt import bleurt_metric

        # Last, as it takes far longer than a mistake above takes to show.
        metrics.append(bleurt_metric(args.bleurt, args.device))
    return metrics


def _ranks_text(system: "System") -> str:
    from fairseq_divslt.metrics.reports import TOP_1, TOP_K, measured

    scores, top_1, top_k = system.scores, measured(TOP_1, system), measured(TOP_K, system)
    ranks = [[row.rank, *(getattr(row, key) for key in top_1)] for row in scores.ranks]
    summary = [[len(ranks), *(getattr(scores, key) for key in top_k)]]
    return f"{format_table(['rank', *top_1.values()], ranks)}\n\n{format_table(['top', *top_k.values()], summary)}"


def _comparison_text(systems: Sequence["System"]) -> str:
    """A metric a row, as there are more metrics than a terminal has room for across."""
    from fairseq_divslt.metrics.reports import TOP_1, TOP_K, measured

    first = systems[0]
    labels = measured(TOP_1 | TOP_K if len(first.scores.ranks) > 1 else TOP_1, first)

    def score(system: "System", key: str) -> str:
        interval = system.intervals.get(key)
        return f"{getattr(system.scores, key):.2f}" + (
            f" [{interval.low:.2f}, {interval.high:.2f}]" if interval else ""
        )

    def difference(system: "System", key: str) -> str:
        interval = system.differences[key]
        return f"{'*' * interval.excludes_zero()}{interval.value:+.2f} [{interval.low:+.2f}, {interval.high:+.2f}]"

    rows = [[label, *(score(system, key) for system in systems)] for key, label in labels.items()]
    parts = [format_table(["", *(system.name for system in systems)], rows)]
    if others := [system for system in systems if system.differences]:
        rows = [[label, *(difference(system, key) for system in others)] for key, label in labels.items()]
        parts.append(format_table([f"less {first.name}", *(system.name for system in others)], rows))
    if first.intervals:
        parts.append("[95% bootstrap interval]" + ("; *: the paired interval leaves out 0" if others else ""))
    return "\n\n".join(parts)
