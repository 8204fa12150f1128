"""Prints each fold's word error rates, in percent, and their mean: errors.py KINECT_OUT OUT ARCH."""

import sys
from pathlib import Path

import pandas as pd

from fairseq_divslt.corpora.text.generated import read_generated
from fairseq_divslt.media.subtitles import read_subtitles
from fairseq_divslt.metrics.edits import edit_distance


def main(trained: Path, out: Path, arch: str) -> None:
    """Compare fairseq-generate's output with each clip's sign, and all the subtitles' words with the stream's signs."""
    rows = {}
    for generated in sorted(trained.glob(f"folds/*/{arch}/top-3-test.txt")):
        fold = generated.parents[1]
        stream = out / fold.name
        signs, joined = (pd.read_csv(t, keep_default_na=False)["text"] for t in (fold / "test.csv", f"{stream}.csv"))
        found = read_generated(generated)
        cues = read_subtitles(Path(f"{stream}-{arch}.srt"))
        errors = {
            "ready-cut": sum(edit_distance(found[n].hypotheses[0].split(), [sign]) for n, sign in enumerate(signs)),
            "subtitles": edit_distance([word for cue in cues for word in cue.text.split()], joined.tolist()),
        }
        rates = {name: 100 * count / len(signs) for name, count in errors.items()}
        rows[fold.name] = {"signs": len(signs), "cues": len(cues), **rates}
    table = pd.DataFrame.from_dict(rows, orient="index")
    table.loc["mean"] = table.mean()
    print(table.to_csv(sep="\t", float_format="%.1f", index_label="fold"), end="")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3])
