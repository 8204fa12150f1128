"""Writes the Kinect corpus's clips at a third of their frames, and the folds' tables: tables.py SOURCE OUT [FOLD...].

A fold is named after the signer whom it tests on, and trains on the rest. The fold `tuning`, which is written only if
it is named, tests on the first three signers in the alphabet. The names of the folds go to standard output.
"""

import re
import sys
from pathlib import Path

import numpy as np
import pandas as pd

JOINTS, FRAME_STEP, TUNING_SIGNERS = 20, 3, 3


def main(source: Path, out: Path, folds: list[str]) -> None:
    """Convert every SIGN_SIGNER_TAKE.txt under `source`, and write the `folds` or, if none is named, each signer's."""
    (out / "clips").mkdir(parents=True, exist_ok=True)
    rows = []
    for file in sorted(source.rglob("*_*_*.txt")):
        sign, signer, _take = re.split("_+", file.stem)  # a few names have doubled underscores
        np.save(out / "clips" / f"{file.stem}.npy", np.loadtxt(file, np.float32).reshape(-1, JOINTS, 3)[::FRAME_STEP])
        rows.append({"id": file.stem, "clip": f"../../clips/{file.stem}.npy", "signer": signer, "text": sign})
    signers = sorted({row["signer"] for row in rows})
    if len(signers) <= TUNING_SIGNERS:
        sys.exit(f"{source} must hold files named SIGN_SIGNER_TAKE.txt, of four signers or more. Unpack it first.")
    tested = {signer: [signer] for signer in signers} | {"tuning": signers[:TUNING_SIGNERS]}
    if unknown := [fold for fold in folds if fold not in tested]:
        sys.exit(f"There is no fold {unknown[0]}. Choose FOLDS from: {' '.join(tested)}.")

    clips = pd.DataFrame(rows)
    for fold in folds or signers:
        folder, held_out = out / "folds" / fold, clips["signer"].isin(tested[fold])
        folder.mkdir(parents=True, exist_ok=True)
        clips[~held_out].to_csv(folder / "train.csv", index=False)
        clips[held_out].to_csv(folder / "test.csv", index=False)
        print(fold)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:])
