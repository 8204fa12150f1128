"""Turns RWTH-BOSTON-104's hand tracks into .npy features and clip tables: tables.py SOURCE OUT."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd


def main(source: Path, out: Path) -> None:
    """Write each video's hand positions and speeds, and the tables of the splits and of the shuffled control."""
    (out / "tracks").mkdir(parents=True, exist_ok=True)
    for video, frames in pd.read_csv(source / "hands_condensed.csv").sort_values("frame").groupby("video"):
        nose = frames[["nose-x", "nose-y", "nose-x", "nose-y"]].to_numpy()
        hands = frames[["left-x", "left-y", "right-x", "right-y"]].to_numpy() - nose
        np.save(out / "tracks" / f"{video}.npy", np.hstack([hands, np.gradient(hands, axis=0)]))

    def sentences(split: str) -> pd.DataFrame:
        words = pd.read_csv(source / f"{split}_words.csv").sort_values("startframe")
        text = words.groupby("video")["word"].agg(" ".join)
        clips = [f"tracks/{video}.npy" for video in text.index]
        return pd.DataFrame({"id": text.index, "clip": clips, "gloss": text, "text": text})

    rest = sentences("train")
    valid = rest.iloc[::8]  # the corpus has no validation split
    train = rest.drop(valid.index)
    shuffled = train.assign(clip=np.random.default_rng(1).permutation(train["clip"]))
    for name, table in {"real": train, "shuffled": shuffled, "valid": valid, "test": sentences("test")}.items():
        table.to_csv(out / f"{name}.csv", index=False)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:3]))
