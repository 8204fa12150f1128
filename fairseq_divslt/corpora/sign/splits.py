"""Assigns clips to the splits train, valid and test: by a table's `split` column, or by signer or recording."""

import hashlib
import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from fairseq_divslt.corpora.sign.corpus import Clip
from fairseq_divslt.errors import UserError, raise_problems

logger = logging.getLogger(__name__)

Splits = dict[str, list[Clip]]

_SPELLINGS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("valid", "validation", "validate", "val", "dev", "development"), "valid"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_USUAL_FOLDS = 10
_NAMES_SHOWN = 8


@dataclass(frozen=True)
class SplitOptions:
    """The flags --split-by, --folds, --fold and --split-seed. A fold is one of near-equal shares of a corpus."""

    by: str | None = None  # "signer" or "recording"
    folds: int | None = None
    fold: int | None = None
    seed: int | None = None

    def check(self, given: Sequence[str]) -> None:
        """Refuse flags that contradict each other, or the splits that are `given` as files."""
        if not self.by and self != SplitOptions():
            raise UserError("--folds, --fold and --split-seed need --split-by signer or --split-by recording.")
        if self.by and "valid" in given:
            raise UserError("--split-by draws the validation split from --train. Leave out --valid.")


def apply_split_column(given: Splits, files: Mapping[str, Sequence[Path]]) -> Splits:
    """Move each clip to the split that its row names. `given` has the clips of the `files` of each split's flag.

    A table that names several splits supplies those that have no flag, and its own. One that names a single split
    is used as its flag says, so that a table of test clips can be given as --valid too.
    """
    splits: Splits = {split: [] for split in ("train", "valid", "test")}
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


def draw_splits(splits: Splits, options: SplitOptions) -> Splits:
    """Hold whole signers or recordings of train out: one fold for test, unless there is one, and one for validation."""
    clips, by = splits["train"], options.by
    if "valid" in splits:
        raise UserError(f"{splits['valid'][0].origin}: the table has its own splits. Remove them, or --split-by.")
    groups = [clip.signer if by == "signer" else clip.recording or clip.path for clip in clips]
    cure = "Give it in a column of that name" + (", or as the ELAN tier's participant." if by == "signer" else ".")
    raise_problems([f"{c.origin}: {c.id} has no {by}. {cure}" for c, g in zip(clips, groups, strict=True) if not g])
    held_out = ["valid"] if "test" in splits else ["test", "valid"]
    sizes = Counter(groups)
    count, chosen = options.folds or min(len(sizes), _USUAL_FOLDS), options.fold or 1
    if not len(held_out) < count <= len(sizes):
        raise UserError(
            f"--split-by {by} needs {len(held_out) + 1} folds or more, each with a {by} of its own. There are {count} "
            f"folds for {len(sizes)}: {_some(sorted(sizes))}."
        )
    if chosen > count:
        raise UserError(f"--fold {chosen} does not exist: choose from 1 to {count}.")
    fold_of = _deal(sizes, count, options.seed or 1)
    split_of = {(chosen - 1 + step) % count: split for step, split in enumerate(held_out)}
    drawn: Splits = {"train": [], "valid": [], "test": splits.get("test", [])}
    for clip, group in zip(clips, groups, strict=True):
        drawn[split_of.get(fold_of[group], "train")].append(clip)
    for fold, split in split_of.items():
        names = sorted(group for group in sizes if fold_of[group] == fold)
        logger.info("%s is fold %d of %d, by %s: %s", split, fold + 1, count, by, _some(names))
    return drawn


def _deal(sizes: Mapping[str, int], folds: int, seed: int) -> dict[str, int]:
    """Give each group, in shuffled order, to the fold with the fewest clips so far.

    The order depends on the seed and the groups' last names only, and so not on the rows' order or the corpus's folder.
    """
    totals, fold_of = [0] * folds, {}
    for group in sorted(
        sizes, key=lambda name: (hashlib.sha256(ascii((seed, Path(name).name)).encode()).digest(), name)
    ):
        fold_of[group] = fold = totals.index(min(totals))
        totals[fold] += sizes[group]
    return fold_of


def report_overlap(splits: Splits) -> None:
    """Warn of the clips and the signers that a held-out split shares with train."""

    def source(clip: Clip) -> tuple[object, ...]:
        return (clip.path, clip.start, clip.end) if clip.path else (clip.id, clip.gloss)

    trained_on, signers = set(map(source, splits["train"])), {clip.signer for clip in splits["train"]} - {""}
    for split, clips in splits.items():
        if split == "train":
            continue
        if shared := [clip.id for clip in clips if source(clip) in trained_on]:
            logger.warning(
                "%s shares %d clips with train, such as %s: it is not held out", split, len(shared), shared[0]
            )
        if familiar := [clip.signer for clip in clips if clip.signer in signers]:
            logger.warning(
                "%s: %d of %d clips are by signers who are in train too (%s), so it is no test on new signers",
                *(split, len(familiar), len(clips), _some(sorted(set(familiar)))),
            )


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:_NAMES_SHOWN]) + (", ..." if len(names) > _NAMES_SHOWN else "")
