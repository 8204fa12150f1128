"""Write the table of AEC's clips, with their splits, to standard output.

    python examples/aec/tables.py SEGMENTED_SIGN > clips.csv

A clip is named SIGN_NUMBER.mp4. The signs with at least 15 clips are kept. Of each sign's clips, in the order of their
numbers, the first 70% train, the next 10% validate, and the rest test.
"""

import csv
import sys
from collections import defaultdict
from pathlib import Path

FEWEST_CLIPS = 15

folder = Path(sys.argv[1])
clips_by_sign = defaultdict(list)
for path in folder.glob("*/*.mp4"):
    sign, number = path.stem.rsplit("_", 1)
    clips_by_sign[sign.lower()].append((int(number), path.relative_to(folder)))
if not clips_by_sign:
    sys.exit(f"{folder} must hold a folder for each recording, with files named SIGN_NUMBER.mp4.")

table = csv.writer(sys.stdout)
table.writerow(["id", "clip", "text", "gloss", "split"])
for sign, clips in sorted(clips_by_sign.items()):
    if len(clips) >= FEWEST_CLIPS:
        for rank, (_, path) in enumerate(sorted(clips)):
            split = "train" if 10 * rank < 7 * len(clips) else "valid" if 10 * rank < 8 * len(clips) else "test"
            table.writerow([path.with_suffix(""), path, sign, sign, split])
