"""Writes the Kinect corpus's clips at a third of their frames, and the tables of each fold: tables.py SOURCE OUT.

A fold is named after the signer whom it tests on. The next signer in the alphabet validates, and the rest train.
"""

import re
import sys
from pathlib import Path

import numpy as np
import pandas as pd

JOINTS, FRAME_STEP = 20, 3


def main(source: Path, out: Path) -> None:
    """Convert every SIGN_SIGNER_TAKE.txt under `source`, and write the folds."""
    (out / "clips").mkdir(parents=True, exist_ok=True)
    rows = []
    for file in sorted(source.rglob("*_*_*.txt")):
        sign, signer, _take = re.split("_+", file.stem)  # a few names have doubled underscores
        np.save(out / "clips" / f"{file.stem}.npy", np.loadtxt(file, np.float32).reshape(-1, JOINTS, 3)[::FRAME_STEP])
        rows.append({"id": file.stem, "clip": f"../../clips/{file.stem}.npy", "signer": signer, "text": sign})
    signers = sorted({row["signer"] for row in rows})
    if len(signers) < 3:
        sys.exit(f"{source} must hold files named SIGN_SIGNER_TAKE.txt, of three signers or more. Unpack it first.")

    clips = pd.DataFrame(rows)
    for tested, validating in zip(signers, signers[1:] + signers[:1], strict=True):
        folder = out / "folds" / tested
        folder.mkdir(parents=True, exist_ok=True)
        splits = clips["signer"].map({tested: "test", validating: "valid"}).fillna("train")
        for split, table in clips.groupby(splits):
            table.to_csv(folder / f"{split}.csv", index=False)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:3]))
