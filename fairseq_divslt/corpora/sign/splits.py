"""Assigns clips to the splits train, valid and test: by a table's `split` column, or by signer or recording.

A *fold* is one of near-equal shares of a corpus.
"""

import hashlib
import math
import os
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from fairseq_divslt.corpora.sign.corpus import Clip, Splits, all_clips
from fairseq_divslt.corpora.sign.readers.split_files import PrepareOptions, fold_case, name_key
from fairseq_divslt.errors import UserError, first_few, logger, raise_problems

_SPLITS = ("train", "valid", "test")
_SPELLINGS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("valid", "validation", "validate", "val", "dev", "development"), "valid"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_USUAL_FOLDS = 10


def assign_splits(given: Splits, files: Mapping[str, Sequence[Path]], options: PrepareOptions) -> Splits:
    """Return the clips by split. `given` has the clips of the `files` of each split's flag."""
    if options.split_by and "valid" in files:
        raise UserError("--split-by draws the validation split from --train. Leave out --valid.")
    _unify_spellings(all_clips(given))
    splits = _apply_split_column(given, files)
    return _draw_splits(splits, options) if options.split_by else splits


def _apply_split_column(given: Splits, files: Mapping[str, Sequence[Path]]) -> Splits:
    """Move each clip to the split that its row names.

    A table that names several splits supplies those that have no flag, and its own. One that names a single split
    is used as its flag says, so that a table of test clips can be given as --valid too.
    """
    splits: Splits = {split: [] for split in _SPLITS}
    problems = []
    for flag, clips in given.items():
        named = {_SPELLINGS.get(clip.split.lower(), clip.split) for clip in clips}
        if named - {""} and (unknown := [clip for clip in clips if clip.split.lower() not in _SPELLINGS]):
            problems += [f"{c.origin}: the split is {c.split!r}. Write train, valid or test." for c in unknown]
        elif len(named) == 1:
            if named - {"", flag}:
                logger.warning("%s: its rows are marked %s, and are used as --%s", files[flag][0], min(named), flag)
            splits[flag] += clips
        else:
            for split, members in splits.items():
                rows = [clip for clip in clips if _SPELLINGS[clip.split.lower()] == split]
                if split == flag or (split not in given and flag == "train"):
                    members += rows
                elif rows and files.get(split, files["train"]) != files[flag]:
                    logger.warning("%s: its %d rows of %s are left out of --%s", files[flag][0], len(rows), split, flag)
            if not splits[flag]:
                problems.append(f"{files[flag][0]}: no row's split is {flag}. Mark some, or give another --{flag}.")
    raise_problems(problems)
    return {split: clips for split, clips in splits.items() if clips}


def _draw_splits(splits: Splits, options: PrepareOptions) -> Splits:
    """Hold whole signers or recordings of train out: one fold for test, unless there is one, and one for validation."""
    clips, by = splits["train"], options.split_by
    if "valid" in splits:
        raise UserError(f"{splits['valid'][0].origin}: the table has its own splits. Remove them, or --split-by.")
    groups = [clip.signer if by == "signer" else clip.recording or clip.path for clip in clips]
    cure = "Give it in a column of that name" + (", for recordings in a --tier-table." if by == "signer" else ".")
    raise_problems([f"{c.origin}: {c.id} has no {by}. {cure}" for c, g in zip(clips, groups, strict=True) if not g])
    held_out = ["valid"] if "test" in splits else ["test", "valid"]
    sizes = Counter(groups)
    count, chosen = options.folds or min(len(sizes), _USUAL_FOLDS), options.fold or 1
    if not len(held_out) < count <= len(sizes):
        raise UserError(
            f"--split-by {by} needs {len(held_out) + 1} folds or more, each with a {by} of its own. There are {count} "
            f"folds for {len(sizes)}: {first_few(sorted(set(sizes)))}."
        )
    if chosen > count:
        raise UserError(f"--fold {chosen} does not exist: choose from 1 to {count}.")
    fold_of = _deal(sizes, count, options.split_seed or 1)
    split_of = {(chosen - 1 + step) % count: split for step, split in enumerate(held_out)}
    drawn: Splits = {"train": [], "valid": [], "test": splits.get("test", [])}
    for clip, group in zip(clips, groups, strict=True):
        drawn[split_of.get(fold_of[group], "train")].append(clip)
    for fold, split in split_of.items():
        names = first_few(sorted(group for group in sizes if fold_of[group] == fold))
        logger.info("%s is fold %d of %d, by %s: %s", split, fold + 1, count, by, names)
    return drawn


def _deal(sizes: Mapping[str, int], folds: int, seed: int) -> dict[str, int]:
    """Give each group, in shuffled order, to the fold with the fewest clips so far.

    The order depends on the seed and the groups' last names only, and so not on the rows' order or the corpus's folder.
    """
    totals, fold_of = [0] * folds, {}
    for _, group in sorted((hashlib.sha256(ascii((seed, Path(name).name)).encode()).digest(), name) for name in sizes):
        fold_of[group] = fold = totals.index(min(totals))
        totals[fold] += sizes[group]
    return fold_of


def _unify_spellings(clips: Sequence[Clip]) -> None:
    """Give each signer, and each recording, one spelling: `Ana` and `ana` must not count as two people."""
    for field, key in (("signer", name_key), ("recording", fold_case)):
        spellings: dict[str, str] = {}
        for name in sorted({getattr(clip, field) for clip in clips}):
            if (usual := spellings.setdefault(key(name), name)) != name:
                logger.info("the %s %r is taken to be %r", field, name, usual)
        for clip in clips:
            setattr(clip, field, spellings[key(getattr(clip, field))])


def shared_clips(splits: Splits) -> list[tuple[Clip, str]]:
    """Return each clip that a later split holds too, in whole or for the most part, with what to say about it.

    A split with the very rows of another is no mistake: the user has named one file for both.
    """
    distinct: Splits = {}
    for split, clips in splits.items():
        rows = [clip.origin for clip in clips]
        if twin := next((other for other in distinct if [clip.origin for clip in splits[other]] == rows), None):
            logger.warning("%s is %s once more, so it is not held out from it", split, twin)
        else:
            distinct[split] = clips
    shared = {}
    running: dict[tuple[object, str], list[Clip]] = defaultdict(list)  # by source and split, those that have not ended
    everything = [(clip, split) for split, clips in distinct.items() for clip in clips]
    for clip, split in sorted(everything, key=lambda pair: pair[0].start or 0):
        source = _source(clip)
        for other in distinct.keys() - {split}:
            running[source, other] = [one for one in running[source, other] if _end(one) > (clip.start or 0)]
            for one in running[source, other]:
                shorter = min(_end(clip) - (clip.start or 0), _end(one) - (one.start or 0))
                if min(_end(clip), _end(one)) - (clip.start or 0) >= shorter / 2:
                    is_later = _SPLITS.index(split) > _SPLITS.index(other)
                    earlier, held, later = (one, clip, split) if is_later else (clip, one, other)
                    fault = f"{earlier.id} is also in {later} ({held.origin}), so that split is not held out"
                    shared[id(earlier)] = earlier, f"{earlier.origin}: {fault}. Remove one of the two."
        running[source, split].append(clip)
    return list(shared.values())


def _source(clip: Clip) -> object:
    """Return what a clip is cut from. Glosses have no file, and are known by their recording or else by their row."""
    if clip.path:
        return os.path.realpath(clip.path), clip.crop and (clip.signer or clip.crop)  # one video may show two people
    return (clip.recording, clip.signer) if clip.recording and clip.end else (clip.id, clip.gloss, clip.references[0])


def _end(clip: Clip) -> float:
    return math.inf if clip.end is None else clip.end


def report_shared_signers(splits: Splits) -> None:
    """Say which signers a held-out split shares with train, as the official splits of most corpora do."""
    signers = {clip.signer for clip in splits["train"]} - {""}
    for split, clips in splits.items():
        if split != "train" and (familiar := [clip.signer for clip in clips if clip.signer in signers]):
            logger.warning(
                "%s: %d of %d clips are by signers who are in train too (%s), so it is no test on new signers",
                *(split, len(familiar), len(clips), first_few(sorted(set(familiar)))),
            )
