"""Writes the tables of transfer.sh from those of any one fold: transfer_tables.py FOLD OUT [tuning].

In the alphabet, every third sign is one of the ten new ones. The last three signers are tested, and the first one
signs the new signs. For tuning, the signers go in reverse.
"""

import sys
from pathlib import Path

import pandas as pd

fold, out = map(Path, sys.argv[1:3])
clips = pd.concat(pd.read_csv(fold / f"{split}.csv", keep_default_na=False) for split in ("train", "test"))
clips = clips.sort_values("id")
signers = sorted(set(clips["signer"]), reverse=bool(sys.argv[3:]))
is_new, is_tested = clips["text"].isin(sorted(set(clips["text"]))[::3]), clips["signer"].isin(signers[-3:])
tables = {
    "twenty": clips[~is_new & ~is_tested],
    "unlabelled": clips[~is_tested].drop(columns="text"),
    **{f"ten-{n}": clips[is_new & (clips["signer"] == signers[0])].groupby("text").head(n) for n in (1, 5)},
    "test": clips[is_new & is_tested],
}
out.mkdir(parents=True, exist_ok=True)
for name, table in tables.items():
    table.to_csv(out / f"{name}.csv", index=False)
