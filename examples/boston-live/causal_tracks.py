"""Makes the output of examples/boston104/tables.py fit for streaming: causal_tracks.py OUT."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

from fairseq_divslt.text.normalise import normalise


def main(out: Path) -> None:
    """Take the hands' speeds from the frame before, and not the one after. List each split's clips and references."""
    for path in (out / "tracks").glob("*.npy"):
        hands = np.load(path)[:, :4]
        np.save(path, np.hstack([hands, np.diff(hands, axis=0, prepend=hands[:1])]))
    for table, split in {"real": "train", "valid": "valid", "test": "test"}.items():
        clips = pd.read_csv(out / f"{table}.csv")
        clips.assign(gloss=clips["text"]).to_csv(out / f"{split}.csv", index=False)
        (out / f"{split}.txt").write_text("".join(f"{clip}\n" for clip in clips["clip"]), encoding="utf-8")
        (out / f"{split}.en").write_text("".join(f"{normalise(text)}\n" for text in clips["text"]), encoding="utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
