"""Runs `divslt score`: reads the systems and the references, scores them, and prints and draws the results."""

import argparse
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

from fairseq_divslt.cli.common import format_table
from fairseq_divslt.corpora.sign.corpus import Clip, Corpus
from fairseq_divslt.errors import UserError, logger
from fairseq_divslt.metrics import bootstrap, clip_report, comparison, score_inputs
from fairseq_divslt.metrics.comparison import SIGNS, TOP_1, TOP_K, USUAL, ScoredSystem, SeedScores, measured
from fairseq_divslt.metrics.diverse import gather
from fairseq_divslt.metrics.recognition import score_recognition
from fairseq_divslt.metrics.score_inputs import References, Texts
from fairseq_divslt.metrics.text_forms import check_comparable
from fairseq_divslt.storage.outputs import check_output_file
from fairseq_divslt.text.normalise import is_unspaced, lacks_case, language_code, scoring_tokens

_FOR_TRANSLATIONS = ("top", "fill", "bleurt", "similarity", "latex", "by", "seeds", "plot", "plot_ranks", "report")
_FOR_FILES = ("data", "references", "systems", "name", "glosses", "lang", "videos", "clips")
_GLOSS_RATES = {"wer": "WER", "substitutions": "sub", "deletions": "del", "insertions": "ins", "exact_match": "exact"}


def run(args: argparse.Namespace) -> None:
    """Check all the arguments first, since a semantic metric can take long, and then score."""
    if args.runs:
        if given := [name for name in _FOR_FILES if getattr(args, name)]:
            raise UserError(f"--runs finds the outputs and the data. Leave out --{given[0].replace('systems', 'hyp')}.")
        from fairseq_divslt.cli.score.runs import read_runs

        references, lang, pooled = read_runs(Path(args.runs), args.split or "test", args.top, args.device)
        names = list(pooled)
        args.seeds |= len({name.rpartition(":")[2] for name in names}) > 1
    else:
        references, lang = _references(args)
        names = _names([paths[0].absolute() for _, paths in args.systems], args.name)
    models = comparison.group_runs(names) if args.seeds else {}
    signers = comparison.parts_by_signer(references) if "signer" in args.by else {}
    resamples = bootstrap.RESAMPLES * (len(names) > 1 and not args.seeds) if args.resamples is None else args.resamples
    if 0 < resamples < bootstrap.MIN_RESAMPLES:
        raise UserError(f"--resamples needs at least {bootstrap.MIN_RESAMPLES} resamples, or 0 for no intervals.")
    seed = bootstrap.SEED if args.seed is None else args.seed
    if args.glosses:
        _score_glosses(args, references, names, resamples, seed)
        return
    if args.by and args.latex:
        raise UserError("--by gives text or JSON. Leave out --latex.")
    for path in filter(None, [*args.report, args.plot, args.plot_ranks]):
        check_output_file(path)
    outputs = pooled if args.runs else _hypotheses(args, names, references, args.top)
    _check_translations(args, outputs, references)
    semantic = []
    if args.similarity is not None:
        from fairseq_divslt.metrics.semantic import DEFAULT_ENCODER, similarity_metric

        semantic.append(similarity_metric(args.similarity or DEFAULT_ENCODER, args.device))
    if args.bleurt is not None:  # last, as it takes far longer than a mistake above takes to show
        from fairseq_divslt.metrics.semantic import bleurt_metric

        semantic.append(bleurt_metric(args.bleurt, args.device))

    gathered = gather(list(outputs.values()), references.texts, lang, not args.no_normalise, semantic)
    if args.plot and gathered[0].order > 1 and len(outputs[names[0]][0]) == 1:
        raise UserError("--plot shows diversity, which needs two or more ranks. Generate with --nbest 3.")
    divisions = {"signer": signers, "length": comparison.parts_by_length(gathered[0].lengths)}
    counts = dict(zip(names, gathered, strict=True))
    systems = comparison.compare(counts, resamples, seed, {by: divisions[by] for by in args.by})
    seeds = comparison.score_seeds(counts, models, bootstrap.RESAMPLES if args.resamples is None else resamples, seed)
    text = translation_tables(systems, seeds, each_run=not (args.runs and seeds))
    if args.json:
        print(json.dumps(comparison.as_json(systems, seeds), indent=2))
    else:
        print(comparison.as_latex(systems, seeds, usual=args.latex == "usual") if args.latex else text)
    if args.report:
        _write_reports(args, outputs, references, lang, text)
    if args.plot or args.plot_ranks:
        from fairseq_divslt.metrics import plots
        from fairseq_divslt.storage.figures import save_plot

        if args.plot and systems[0].are_signs:
            groups = (models or {name: [name] for name in names}).items()
            pairs = {model: [pair for name in runs for pair in counts[name].signs] for model, runs in groups}
            save_plot(plots.confusion_figure(pairs), args.plot)
        elif args.plot:
            save_plot(plots.tradeoff_figure(systems), args.plot)
        if args.plot_ranks:
            save_plot(plots.ranks_figure(systems), args.plot_ranks)


def _references(args: argparse.Namespace) -> tuple[References, str]:
    generated = [paths[0] for is_generated, paths in args.systems if is_generated]
    if args.systems and args.data and not args.references:
        corpus = Corpus(args.data, None if args.videos else args.clips)
        filmed = Corpus(args.videos, args.clips) if args.videos else None
        lang = language_code(args.lang or corpus.spec.lang)
        return score_inputs.corpus_references(corpus, args.split, generated, filmed), lang
    of_a_corpus = generated or args.data or args.split or args.videos
    if args.systems and args.references and (args.lang or args.glosses) and not of_a_corpus:
        return score_inputs.aligned_references(args.references), "" if args.glosses else language_code(args.lang)
    raise UserError("give --generated or --hyp with --data, or else --hyp with --references and --lang.")


def _hypotheses(
    args: argparse.Namespace, names: Sequence[str], references: References, top: int | None
) -> dict[str, Texts]:
    return {
        name: score_inputs.generated_hypotheses(paths[0], references, top, args.fill)
        if generated
        else score_inputs.aligned_hypotheses(paths, references, top)
        for name, (generated, paths) in zip(names, args.systems, strict=True)
    }


def _check_translations(args: argparse.Namespace, outputs: Mapping[str, Texts], references: References) -> None:
    """Check that the systems' ranked hypotheses can be compared with each other, and with the references."""
    tops = {name: len(output[0]) for name, output in outputs.items()}
    if len(set(tops.values())) > 1:
        counts = ", ".join(f"{name} has {top}" for name, top in tops.items())
        raise UserError(f"the systems differ in their ranks ({counts}). Compare with --top {min(tops.values())}.")
    wanted = [" ".join(texts) for texts in references.texts]
    for name, output in outputs.items():
        written = [" ".join(ranked) for ranked in output]
        check_comparable(written, name, wanted, references.source)
        if args.no_normalise and (lacks_case(written, wanted) or lacks_case(wanted, written)):
            raise UserError(
                f"one of {name} and {references.source} is all in lower case and the other is not, so every word with "
                "a capital would count as an error. Leave out --no-normalise."
            )


def _names(paths: Sequence[Path], given: list[str]) -> list[str]:
    """Without `given` names, take each system's path less the folders and the file name that all of them share."""
    if len(paths) > 1 and len({path.name for path in paths}) == 1:
        paths = [path.parent for path in paths]
    names = given or [os.path.relpath(path, os.path.commonpath([path.parent for path in paths])) for path in paths]
    if len(names) != len(paths) or len(set(names)) < len(names):
        raise UserError(f"there are {len(paths)} systems. Give each a name of its own, with --name.")
    return names


def _score_glosses(
    args: argparse.Namespace, references: References, names: Sequence[str], resamples: int, seed: int
) -> None:
    """Print the word error rates of recognised glosses. A corpus's clips that have no glosses are left out."""
    if given := [name for name in _FOR_TRANSLATIONS if getattr(args, name) not in (None, False, [])]:
        raise UserError(f"--{given[0].replace('_', '-')} is for translations. Leave it out with --glosses.")
    if len(args.references) > 1 or any(len(paths) > 1 for _, paths in args.systems):
        raise UserError("--glosses takes one file of --references, and one file after each --hyp.")
    if references.clips:
        clips = [replace(clip, references=[clip.gloss]) for clip in references.clips]
        references = References([clip.references for clip in clips], references.source, clips)
    true = {index: texts[0] for index, texts in enumerate(references.texts) if texts[0].strip()}
    if not true:
        raise UserError(f"{references.source} has no glosses to compare with.")
    if left_out := len(references.texts) - len(true):
        logger.warning("%d clips of %s have no glosses, and are not scored", left_out, references.source)
    try:
        outputs = _hypotheses(args, names, references, top=1)
    except UserError as error:
        is_generated = any(generated for generated, _ in args.systems)
        raise UserError(f"{error}{' For glosses, run fairseq-generate with --recognise.' * is_generated}") from None
    found = {name: [output[index][0] for index in true] for name, output in outputs.items()}
    scores = score_recognition(found, list(true.values()), resamples, seed)
    named = [{"system": name, **row} for name, row in scores.items()]
    report = scores[names[0]] if len(names) == 1 else {"baseline": names[0], "systems": named}
    print(json.dumps(report, indent=2, default=asdict) if args.json else gloss_table(scores))


def _write_reports(
    args: argparse.Namespace, systems: Mapping[str, Texts], references: References, lang: str, summary: str
) -> None:
    """Write each of `args.report` as a page or a table, by its suffix. `summary` is the text of the scores."""
    unspaced = is_unspaced(lang, (texts[0] for texts in references.texts))
    split = partial(scoring_tokens, lang=lang, normalised=not args.no_normalise, unspaced=unspaced)
    space = "" if unspaced else " "
    results = clip_report.worst_first(systems, references, split, space)
    for path in args.report:
        if path.suffix.lower() == ".html":
            filmed = [result.id for result in results if result.id in references.videos]
            if len(filmed) > args.report_videos > 0:
                logger.info("the page holds the videos of the worst %d clips: see --report-videos", args.report_videos)
            shown = {name: references.videos[name] for name in filmed[: args.report_videos]}
            clip_report.write_clip_page(path, results, summary, lang, space, partial(_video, shown))
        else:
            clip_report.write_clip_table(path, results, space)
        logger.info("wrote %s", path)


def _video(shown: Mapping[str, Clip], name: str) -> bytes | str:
    """Convert the clip to what browsers play. One that cannot be read costs the report only its video."""
    if not (clip := shown.get(name)):
        return ""
    from fairseq_divslt.human_eval.items import Media, convert

    try:
        if not Path(clip.path).exists():
            raise UserError(f"{clip.path} does not exist. If the clips have moved, give their folder as --clips.")
        playable = convert(Media(Path(clip.path), clip.origin, clip.start, clip.end, clip.rate, crop=clip.crop))
        return playable.content if playable else ""
    except UserError as error:
        logger.warning("%s", error)
        return "The video could not be read."


def translation_tables(systems: Sequence[ScoredSystem], seeds: Sequence[SeedScores], each_run: bool = True) -> str:
    """Give the DivSLT paper's metrics, the usual ones, those over `seeds` and by parts, and the signature."""
    first, several, blocks = systems[0], len(systems) > 1, []
    top_1, top_k, signs = measured(TOP_1, first), measured(TOP_K, first), measured(SIGNS, first)
    labels, usual = (signs, {}) if first.are_signs else (top_1 | (top_k if len(first.ranks) > 1 else {}), signs | USUAL)
    if each_run and (several or first.intervals or first.are_signs):
        blocks = _comparison_tables(systems, labels)
        blocks += _comparison_tables(systems, usual, "original reference") if usual else []
    elif each_run:
        ranks = [[rank, *map(row.get, top_1)] for rank, row in enumerate(first.ranks, 1)]
        blocks = [
            format_table(["rank", *top_1.values()], ranks),
            format_table(["top", *top_k.values()], [[len(first.ranks), *map(first.scores.get, top_k)]]),
            format_table(["reference", *usual.values()], [["original", *map(first.scores.get, usual)]]),
        ]
    if first.intervals:
        blocks.append("[95% bootstrap interval]" + "; *: the paired interval leaves out 0" * several)
    if seeds:
        header = ["mean ± sd", *(f"{model.system} ({len(model.runs)} runs)" for model in seeds)]
        cells = {key: [f"{model.mean[key]:.2f} ± {model.std[key]:.2f}" for model in seeds] for key in first.scores}
        blocks.append(format_table(header, [[label, *cells[key]] for key, label in (labels | usual).items()]))
        blocks += _difference_table({model.system: model.differences for model in seeds}, labels | usual)
        blocks += ["[95% interval, over clips and seeds]; *: it leaves out 0"] * bool(seeds[-1].differences)
    columns = {"clips": "clips", **({"bleu_mr": TOP_1["bleu_mr"], **usual} if usual else signs)}
    for by, parts in first.parts.items():
        rows = [[part, *[s.name] * several, *map(s.parts[by][part].get, columns)] for part in parts for s in systems]
        blocks.append(format_table([by, *["system"] * several, *columns.values()], rows, left=1 + several))
    return "\n\n".join([*blocks, f"{first.clips} clips, {first.signature}"])


def _comparison_tables(systems: Sequence[ScoredSystem], labels: Mapping[str, str], title: str = "") -> list[str]:
    """Give each metric a row, as there are more metrics than a terminal has room for across."""
    rows = [
        [label, *(system.intervals[key].shown() if system.intervals else system.scores[key] for system in systems)]
        for key, label in labels.items()
    ]
    table = format_table([title, *(system.name for system in systems)], rows)
    return [table, *_difference_table({system.name: system.differences for system in systems}, labels)]


def _difference_table(found: Mapping[str, Mapping[str, bootstrap.Interval]], labels: Mapping[str, str]) -> list[str]:
    first, *others = found
    rows = [[label, *(one[key].shown(True) for one in found.values() if one)] for key, label in labels.items()]
    return [format_table([f"less {first}", *others], rows)] if any(found.values()) else []


def gloss_table(scores: Mapping[str, Mapping[str, Any]]) -> str:
    """Give each system's word error rate and its parts, with any interval and difference from the first's."""
    (baseline, first), *_ = scores.items()
    header = ["system", *_GLOSS_RATES.values()]
    header += ["95% interval", *[f"less {baseline}"] * (len(scores) > 1)] if "interval" in first else []
    rows = []
    for name, one in scores.items():
        interval = "interval" in one and f"[{one['interval'].low:.2f}, {one['interval'].high:.2f}]"
        difference = one["difference"].shown(difference=True) if "difference" in one else None
        rows.append([name, *map(one.get, _GLOSS_RATES), interval, difference][: len(header)])
    return f"{format_table(header, rows)}\n\n{first['clips']} clips, {first['glosses']} glosses"
