"""Measures the confidence of sign_graph on new signers, and on signs that it never saw: confidence.py OUT.

OUT is the folder of run.sh, or of tables.py. Each of two folds leaves six of the signs out, validates on one signer,
tests on two, and trains on the rest. The first three signers, on whom the method was chosen, are never tested.
"""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import mannwhitneyu

from fairseq_divslt.translation import SignTranslator

TRAIN = "fairseq-train data --user-dir fairseq_divslt --task diverse_sign_translation --arch sign_graph"


def main(out: Path) -> None:
    """Print each fold's figures."""
    rows = [(f.stem, f.resolve(), *re.split("_+", f.stem.lower())[:2]) for f in sorted(out.glob("clips/*.npy"))]
    clips = pd.DataFrame(rows, columns=["id", "clip", "text", "signer"])
    signs, signers = sorted(set(clips.text)), sorted(set(clips.signer))
    for fold, (valid, *tested) in enumerate([signers[2:5], signers[7:4:-1]]):
        (folder := out / f"confidence-{fold}").mkdir(exist_ok=True)
        known = clips[~clips.text.isin(signs[4 * fold :: 5])]
        known[~known.signer.isin([valid, *tested])].to_csv(folder / "train.csv", index=False)
        known[known.signer == valid].to_csv(folder / "valid.csv", index=False)
        prepare = (
            "divslt prepare table --train train.csv --valid valid.csv --lang en --input pose --out data --skeleton"
        )
        for command in ([*prepare.split(), str(Path(__file__).resolve().with_name("skeleton.json"))], TRAIN.split()):
            subprocess.run(command, cwd=folder, check=True, stdout=sys.stderr)
        test = clips[clips.signer.isin(tested)]
        translator = SignTranslator(folder / "checkpoints/checkpoint_best.pt")
        best = [one for (one,) in translator.translate(test["clip"], top=1)]
        texts, confidence, unsure = map(np.array, zip(*((b.text, b.confidence, b.unsure) for b in best), strict=True))
        right, seen = texts == test.text, test.text.isin(known.text)
        wrong = seen & ~right
        figures = {
            "right": right[seen].mean(),
            "mean confidence": confidence[seen].mean(),
            "AUROC": mannwhitneyu(confidence[right], confidence[wrong]).statistic / (right.sum() * wrong.sum()),
            **{f"marked, {n}": unsure[rows].mean() for n, rows in (("right", right), ("wrong", wrong), ("new", ~seen))},
        }
        print(*tested, *(f"{name}: {value:.3f}" for name, value in figures.items()), sep="\t", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
