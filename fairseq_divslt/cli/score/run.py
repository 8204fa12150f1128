"""Runs `divslt score`: reads the systems and the references, scores them, and prints and draws the results."""

import argparse
import json
import logging
import os
from collections.abc import Mapping, Sequence

from fairseq_divslt.cli.score.arguments import Output
from fairseq_divslt.cli.score.glosses import score_glosses
from fairseq_divslt.cli.score.report import write_reports
from fairseq_divslt.cli.score.text import as_text
from fairseq_divslt.corpora.sign.corpus import Corpus
from fairseq_divslt.errors import UserError
from fairseq_divslt.metrics import bootstrap, breakdowns, comparison, reports, score_inputs
from fairseq_divslt.metrics.diverse import SemanticMetric, gather
from fairseq_divslt.metrics.score_inputs import References, Texts
from fairseq_divslt.storage.outputs import check_output_file
from fairseq_divslt.text.normalise import language_code
from fairseq_divslt.text.writing import lacks_case

logger = logging.getLogger(__name__)


def run(args: argparse.Namespace) -> None:
    """Check all the arguments first, since a semantic metric can take long, and then score."""
    references, lang = _references(args)
    names = _names(args.systems, args.name)
    models = breakdowns.group_runs(names) if args.seeds else {}
    signers = breakdowns.parts_by_signer(references) if "signer" in args.by else {}
    resamples = bootstrap.RESAMPLES * (len(names) > 1 and not args.seeds) if args.resamples is None else args.resamples
    if 0 < resamples < bootstrap.MIN_RESAMPLES:
        raise UserError(f"--resamples needs at least {bootstrap.MIN_RESAMPLES} resamples, or 0 for no intervals.")
    if args.glosses:
        score_glosses(args, references, names, resamples)
        return
    if args.by and args.latex:
        raise UserError("--by gives text or JSON. Leave out --latex.")
    for path in filter(None, [*args.report, args.plot, args.plot_ranks]):
        check_output_file(path)
    outputs = _outputs(args, names, references)

    gathered = gather(list(outputs.values()), references.texts, lang, not args.no_normalise, _semantic_metrics(args))
    statistics = dict(zip(names, gathered, strict=True))
    systems = comparison.compare(statistics, resamples, bootstrap.SEED if args.seed is None else args.seed)
    seeds = breakdowns.score_seeds(statistics, models)
    clips_by = {"signer": signers, "length": breakdowns.parts_by_length(gathered[0].usual.lengths)}
    parts = {by: breakdowns.score_parts(statistics, clips_by[by]) for by in args.by}
    text = as_text(systems, seeds, parts)
    if args.json:
        print(json.dumps(reports.as_json(systems, seeds, parts), indent=2))
    else:
        print(reports.as_latex(systems, seeds, usual=args.latex == "usual") if args.latex else text)
    if args.report:
        write_reports(args, outputs, references, lang, text)
    if args.plot or args.plot_ranks:
        from fairseq_divslt.metrics import plots
        from fairseq_divslt.storage.figures import save_plot

        for path, draw in ((args.plot, plots.tradeoff_figure), (args.plot_ranks, plots.ranks_figure)):
            if path:
                save_plot(draw(systems), path)


def _references(args: argparse.Namespace) -> tuple[References, str]:
    generated = [system.paths[0] for system in args.systems if system.generated]
    if args.systems and args.data and not args.ref:
        corpus = Corpus(args.data, None if args.videos else args.clips)
        filmed = Corpus(args.videos, args.clips) if args.videos else None
        lang = language_code(args.lang or corpus.spec.lang)
        return score_inputs.corpus_references(corpus, args.split, generated, filmed), lang
    of_a_corpus = generated or args.data or args.split or args.videos
    if args.systems and args.ref and (args.lang or args.glosses) and not of_a_corpus:
        return score_inputs.aligned_references(args.ref), "" if args.glosses else language_code(args.lang)
    raise UserError("give --generated or --hyp with --data, or else --hyp with --ref and --lang.")


def _outputs(args: argparse.Namespace, names: Sequence[str], references: References) -> Mapping[str, Texts]:
    """Read each system's ranked hypotheses, by its name."""
    outputs = {
        name: score_inputs.generated_hypotheses(paths[0], references, args.top, args.fill)
        if generated
        else score_inputs.aligned_hypotheses(paths, references, args.top)
        for name, (generated, paths) in zip(names, args.systems, strict=True)
    }
    tops = {name: len(output[0]) for name, output in outputs.items()}
    if len(set(tops.values())) > 1:
        counts = ", ".join(f"{name} has {top}" for name, top in tops.items())
        raise UserError(f"the systems differ in their ranks ({counts}). Compare with --top {min(tops.values())}.")
    if args.plot and tops[names[0]] == 1:
        raise UserError("--plot shows diversity, which needs two or more ranks. Generate with --nbest 3.")
    originals = [texts[0] for texts in references.texts]
    for name, output in outputs.items():
        if args.no_normalise and lacks_case([ranked[0] for ranked in output], originals):
            logger.warning(
                "%s is all in lower case and the references are not, so every word with a capital counts as wrong. "
                "Leave out --no-normalise, or train on data that was prepared with it",
                name,
            )
    return outputs


def _names(systems: Sequence[Output], given: list[str] | None) -> list[str]:
    """Without `given` names, take each path less the folders and the file name that all of them share."""
    paths = [system.paths[0].absolute() for system in systems]
    if len(paths) > 1 and len({path.name for path in paths}) == 1:
        paths = [path.parent for path in paths]
    names = given or [os.path.relpath(path, os.path.commonpath([path.parent for path in paths])) for path in paths]
    if len(names) != len(systems) or len(set(names)) < len(names):
        raise UserError(f"there are {len(systems)} systems. Give each a name of its own, with --name.")
    return names


def _semantic_metrics(args: argparse.Namespace) -> list[SemanticMetric]:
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
