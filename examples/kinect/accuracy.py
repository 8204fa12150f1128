"""Prints the percentage of signs that each model got right in each fold, and the mean: accuracy.py OUT FOLD...."""

import sys
from pathlib import Path

import pandas as pd

from fairseq_divslt.corpora.text.generated import read_generated


def main(out: Path, folds: list[str]) -> None:
    """Compare the first translations of every finished run of the `folds` with the fold's table."""
    rows = []
    for generated in (path for name in folds for path in (out / "folds" / name).glob("*/generate-test.txt")):
        fold = generated.parents[1]
        signs = pd.read_csv(fold / "test.csv", keep_default_na=False)["text"]
        found = read_generated(generated)
        right = [found[number].hypotheses[0] == sign for number, sign in enumerate(signs)]
        rows.append({"fold": fold.name, "model": generated.parent.name, "right": 100 * sum(right) / len(right)})
    table = pd.DataFrame(rows).pivot(index="fold", columns="model", values="right")
    table.loc["mean"] = table.mean(skipna=False)
    print(table.to_csv(sep="\t", float_format="%.1f"), end="")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
