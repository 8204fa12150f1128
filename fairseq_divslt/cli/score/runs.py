"""Gathers a folder of training runs for `divslt score --runs`: translates with each, and pools their folds.

A run's checkpoint gives its data and its seed. Runs that are scored on the same clips are of one *fold*. Those of one
fold and seed are different *models*, each named by what sets its folder's path apart.
"""

import re
import subprocess
import sys
from collections import Counter, defaultdict
from itertools import chain, product
from pathlib import Path
from typing import Any

import fairseq_divslt
from fairseq_divslt.compat.checkpoints import load_state
from fairseq_divslt.compat.flags import flag_name
from fairseq_divslt.corpora.sign.corpus import Corpus
from fairseq_divslt.errors import UserError, logger
from fairseq_divslt.metrics.score_inputs import References, Texts, corpus_references, generated_hypotheses
from fairseq_divslt.storage.outputs import atomic_file

_TASK, _TOP, _BEAM = "diverse_sign_translation", 3, 5
_Fold = tuple[tuple[str, ...], ...]  # each clip's id, signer and references
_LAYOUT = "Train every model on every fold with every seed, in folders such as MODEL/FOLD/SEED."


def read_runs(folder: Path, split: str, top: int | None, device: str) -> tuple[References, str, dict[str, Texts]]:
    """Return the references of all folds, their language, and the hypotheses of each MODEL:SEED on all of them."""
    folds: dict[_Fold, References] = {}
    rivals: dict[tuple[_Fold, int], dict[Path, Corpus]] = defaultdict(dict)  # by fold and seed
    settings: dict[Path, dict[str, Any]] = {}
    for last in sorted(folder.rglob("checkpoint_last.pt")):
        corpus, seed, settings[last.parent] = _read_run(last)
        references = corpus_references(corpus, split)
        fold = tuple((clip.id, clip.signer, *clip.references) for clip in references.clips)
        folds.setdefault(fold, references)
        rivals[fold, seed][last.parent] = corpus
    if not folds:
        raise UserError(f"{folder} holds no checkpoint_last.pt, at any depth. Name the folder that holds the runs.")
    if shared := [clip for clip, count in Counter(chain.from_iterable(map(set, folds))).items() if count > 1]:
        raise UserError(f"{folder}: the clip {shared[0][0]} is in several folds. Score those apart, or rename it.")
    systems: dict[str, dict[_Fold, tuple[Path, Corpus]]] = defaultdict(dict)
    for (fold, seed), runs in rivals.items():
        parts = {run: re.split("[/,]", run.relative_to(folder).as_posix()) for run in runs}
        for run, corpus in runs.items():
            own = [part for part in parts[run] if not all(part in other for other in parts.values())]
            systems[f"{','.join(own) or 'model'}:{seed}"][fold] = run, corpus
    firsts, seeds = dict[str, Path](), {seed for _, seed in rivals}
    for name, found in systems.items():
        model = name.rpartition(":")[0]
        for run, _ in found.values():
            first = firsts.setdefault(model, run)
            if other := [key for key, value in settings[run].items() if settings[first].get(key, value) != value]:
                raise UserError(f"{first} and {run} differ in {flag_name(other[0])}, and would be pooled. {_LAYOUT}")
        for (fold, references), seed in product(folds.items(), sorted(seeds)):
            if fold not in systems.get(f"{model}:{seed}", ()):
                raise UserError(f"{firsts[model]}: {model}:{seed} has no run on {references.source}. {_LAYOUT}")
    outputs: dict[str, Texts] = {name: [] for name in systems}
    for name, found in systems.items():
        for fold, references in folds.items():
            generated = _translated(*found[fold], split, top or _TOP, device)
            outputs[name] += generated_hypotheses(generated, references, top or _TOP, fill=True)
    clips = [clip for references in folds.values() for clip in references.clips]
    videos = {name: clip for references in folds.values() for name, clip in references.videos.items()}
    logger.info("pooled %d folds: %s", len(folds), "; ".join(references.source for references in folds.values()))
    return References([clip.references for clip in clips], str(folder), clips, videos), corpus.spec.lang, outputs


def _read_run(last: Path) -> tuple[Corpus, int, dict[str, Any]]:
    """Return the data, the seed and the model's settings of the finished run whose `last` checkpoint this is."""
    state = load_state(last)
    cfg, updates = state["cfg"], state["optimizer_history"][-1]["num_updates"]
    if cfg.task._name != _TASK:
        raise UserError(f"{last} was not trained with --task {_TASK}. Move it out of the folder.")
    epochs, limits = state["extra_state"]["train_iterator"]["epoch"] - 1, cfg.optimization
    has_ended = 0 < limits.max_update <= updates or 0 < limits.max_epoch <= epochs
    if not has_ended and cfg.checkpoint.patience <= 0 and (limits.max_update or limits.max_epoch):
        raise UserError(f"{last.parent} has not finished: it stands at update {updates}. Run its command again.")
    settings = {name: value for name, value in cfg.model.items() if not isinstance(value, str)}  # text may be a path
    settings |= {"arch": cfg.model._name, "criterion": cfg.criterion._name}
    return Corpus(Path(cfg.task.data), Path(cfg.task.clips) if cfg.task.clips else None), cfg.common.seed, settings


def _translated(run: Path, corpus: Corpus, split: str, top: int, device: str) -> Path:
    """Return the `run`'s output of fairseq-generate. Unless that is newer than the checkpoint, make it first."""
    checkpoint = best if (best := run / "checkpoint_best.pt").exists() else run / "checkpoint_last.pt"
    output, beam = run / f"top-{top}-{split}.txt", max(top, _BEAM)
    if not output.exists() or output.stat().st_mtime < checkpoint.stat().st_mtime:
        logger.info("translating the %s split of %s with %s", split, corpus.folder, checkpoint)
        flags = f"--task {_TASK} --nbest {top} --beam {beam} --diverse-beam-groups {beam}"
        flags += " --diverse-beam-strength 0.5 --num-workers 0" + " --cpu" * (device == "cpu")
        paths = [corpus.folder, "--path", checkpoint, "--gen-subset", split]
        paths += ["--clips", corpus.clip_root, "--user-dir", *fairseq_divslt.__path__]
        with atomic_file(output) as scratch, scratch.open("wb") as stream:
            command = [sys.executable, "-m", "fairseq_cli.generate", *flags.split(), *map(str, paths)]
            if (done := subprocess.run(command, stdout=stream, stderr=subprocess.PIPE, text=True)).returncode:
                raise UserError(f"fairseq-generate failed on {checkpoint}:\n{done.stderr[-2000:].strip()}")
    return output
