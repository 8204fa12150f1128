"""Turns PHOENIX-2014T's frame alignments into signs with times: timed_signs.py SLRT OUT.

An alignment gives each frame a state of a hidden Markov model: 0 for silence, and three for each class of sign. No list
of the classes is published, so they are named by aligning the training split's classes to its glosses.
"""

import csv
import sys
from collections import Counter, defaultdict
from difflib import SequenceMatcher
from itertools import groupby
from pathlib import Path

from fairseq_divslt.storage.pickles import read_pickle
from fairseq_divslt.text.normalise import normalise

RATE = 25  # frames a second
NO_SIGN = "__NONE__"  # stands for a clip in which nothing was recognised, so that it stays in its split
SPLITS = {"train": "train", "valid": "dev", "test": "test"}


def class_runs(entry: dict) -> list[tuple[int, int, int]]:
    """Return the class, the first frame and the end of each stretch of a clip that is no silence."""
    runs, start = [], 0
    for number, frames in groupby((int(state) - 1) // 3 for state in entry["alignments"]["pami0"].split()):
        end = start + len(list(frames))
        runs += [(number, start, end)] * (number >= 0)
        start = end
    return runs


def name_classes(entries: list[dict]) -> dict[int, str | None]:
    """Give each class the gloss that it most often lines up with, or None if it mostly lines up with nothing."""
    clips = [
        ([key for key, _ in groupby(run[0] for run in class_runs(entry))], entry["gloss"].split()) for entry in entries
    ]
    clips_with = Counter(item for classes, glosses in clips for item in {*classes, *glosses})
    together = Counter(
        (one, gloss) for classes, glosses in clips for one in set(classes) for gloss in sorted({*glosses})
    )
    by_dice = sorted(together, key=lambda pair: together[pair] / (clips_with[pair[0]] + clips_with[pair[1]]))
    names: dict[int, str | None] = dict(by_dice)  # a first guess, from which clips they share
    for _ in range(2):
        votes: dict[int, Counter[str | None]] = defaultdict(Counter)
        for classes, glosses in clips:
            matcher = SequenceMatcher(None, [names[one] for one in classes], glosses, autojunk=False)
            for _, start, end, first, last in matcher.get_opcodes():
                if last - first in (0, end - start):
                    for one, gloss in zip(
                        classes[start:end], glosses[first:last] or [None] * (end - start), strict=True
                    ):
                        votes[one][gloss] += 1
        names |= {one: counts.most_common(1)[0][0] for one, counts in votes.items()}
    return names


def timed_signs(entry: dict, names: dict[int, str | None]) -> list[tuple[str, int, int]]:
    """Return a clip's signs, repeats merged, with their frames. The last one is complete only when the clip ends."""
    named = [(name, start, end) for number, start, end in class_runs(entry) if (name := names.get(number))]
    merged = [list(repeats) for _, repeats in groupby(named, key=lambda sign: sign[0])]
    *signs, (name, start, _) = [(same[0][0], same[0][1], same[-1][2]) for same in merged] or [(NO_SIGN, 0, 0)]
    return [*signs, (name, start, entry["num_frames"])]


def main(source: Path, out: Path) -> None:
    """Write for each split a table to train on, the signs as CTM and as plain text, and the references."""
    out.mkdir(parents=True, exist_ok=True)
    entries = {split: read_pickle(source / f"phoenix-2014t.{name}") for split, name in SPLITS.items()}
    names = name_classes(entries["train"])
    for split, clips in entries.items():
        rows, words = [], []
        for entry in clips:
            signs, clip = timed_signs(entry, names), entry["name"]
            rows.append([clip, " ".join(name for name, _, _ in signs), normalise(entry["text"])])
            words += [f"{clip} 1 {start / RATE:.2f} {(end - start) / RATE:.2f} {name}" for name, start, end in signs]
        with (out / f"{split}.csv").open("w", encoding="utf-8", newline="") as table:
            csv.writer(table).writerows([["id", "gloss", "text"], *rows])
        for suffix, lines in {"ctm": words, "signs": [row[1] for row in rows], "de": [row[2] for row in rows]}.items():
            (out / f"{split}.{suffix}").write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:3]))
