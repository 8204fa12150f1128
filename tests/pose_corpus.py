"""A tiny corpus of random poses, and a skeleton with every kind of part."""

import csv
import json

import numpy as np

from fairseq_divslt.cli import main

HAND = {"points": ["wrist", "thumb", "finger"], "edges": [["wrist", "thumb"], ["wrist", "finger"]]}
PARTS = [
    {
        "name": "body",
        "points": ["nose", "left_shoulder", "right_shoulder", "left_wrist", "left_knee"],
        "edges": [["left_shoulder", "right_shoulder"], ["left_shoulder", "left_wrist"]],
    },
    {"name": "face", "points": ["brow", "lip", "chin"], "edges": [["lip", "chin"]]},
    {"name": "left_hand", **HAND},
    {"name": "right_hand", **HAND},
]
POINTS, LEFT_HAND = 14, slice(8, 11)


def pose_corpus(folder, depth=False, parts=PARTS):
    """Clips of 1 to 11 frames in which every point is seen. A clip's one to three references are single words."""
    noise = np.random.default_rng(0)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "skeleton.json").write_text(json.dumps({"depth": depth, "parts": parts}))
    command = f"prepare table --lang en --input pose --skeleton {folder}/skeleton.json --out {folder}/data"
    for split in ("train", "valid", "test"):
        rows = [("id", "clip", "text")]
        for number in range(6):
            np.save(folder / f"{split}{number}.npy", noise.normal(100, 20, (1 + 2 * number, POINTS, 2 + depth)))
            rows += [(f"{split}{number}", f"{split}{number}.npy", word) for word in "abcdef"[number:][: number % 3 + 1]]
        with (folder / f"{split}.csv").open("w", newline="") as stream:
            csv.writer(stream).writerows(rows)
        command += f" --{split} {folder}/{split}.csv"
    main(command.split())
    return folder / "data"
