"""Joins one signer's Kinect signs, in random order and with rests between them, into one stream: join.py TABLE OUT.

It writes OUT.npy, and the signs with their times as OUT.csv. The signs are real, and the rests are made up: the corpus
has none. At rest, both arms replay an arm that hung idle during one of the signer's one-handed signs, with the sensor's
noise. The arms move smoothly down after a sign and up to the next, and the body drifts to where the next was recorded.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

RATE = 10  # frames a second of the clips that examples/kinect writes
SHOULDERS, ARMS = [2, 3], np.array([[4, 6, 8], [5, 7, 9]])  # left and right; an arm is its elbow, wrist and hand
MOVE, REST = (4, 7), (10, 31)  # frames to lower or raise the arms, and of rest: the least, and one above the most


def arms_of(frames: np.ndarray) -> np.ndarray:
    """Return (frames, 2, 3, 3): the joints of each arm, from its shoulder."""
    return frames[:, ARMS] - frames[:, SHOULDERS, None]


def idle_arms(clips: list[np.ndarray]) -> list[np.ndarray]:
    """Return, for the fifth of the clips in which one hand stays lowest, that arm and its mirror image."""
    arms = [(arms_of(clip)[:, side], side) for clip in clips for side in (0, 1)]
    lowest = sorted(arms, key=lambda arm: arm[0][:, 2, 1].max())[: max(len(clips) // 5, 1)]
    return [np.stack([arm, arm * (-1, 1, 1)][:: 1 - 2 * side], axis=1) for arm, side in lowest]


def eased(frames: int) -> np.ndarray:
    """Return `frames` shares between 0 and 1, which start and stop gently."""
    return (1 - np.cos(np.pi * np.arange(1, frames + 1) / (frames + 1))) / 2


def rest_between(last: np.ndarray, first: np.ndarray, idle: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Return the frames that lead from the frame `last`, through a rest of the `idle` arms, to the frame `first`."""
    down, rest, up = (int(random.integers(*span)) for span in (MOVE, REST, MOVE))
    frames = last + eased(down + rest + up)[:, None, None] * (first - last)
    resting = np.resize(np.concatenate([idle, idle[::-1]]), (len(frames), *idle.shape[1:]))
    lowered = np.concatenate([eased(down), np.ones(rest), eased(up)[::-1]])[:, None, None, None]
    signing = arms_of(np.stack([last] * (down + rest) + [first] * up))
    frames[:, ARMS] = frames[:, SHOULDERS, None] + lowered * resting + (1 - lowered) * signing
    return frames


def main(table: Path, out: Path) -> None:
    """Write the stream of the clips in `table`."""
    random = np.random.default_rng(1)
    rows = pd.read_csv(table, keep_default_na=False).sample(frac=1, random_state=1)
    clips = [np.load(table.parent / name) for name in rows["clip"]]
    idle, parts, times = idle_arms(clips), [], []
    for clip, following in zip(clips, [*clips[1:], clips[-1]], strict=True):
        start = sum(map(len, parts))
        times.append((start / RATE, (start + len(clip)) / RATE))
        parts += [clip, rest_between(clip[-1], following[0], idle[random.integers(len(idle))], random)]
    parts[-1] = parts[-1][: MOVE[0] + REST[0]]  # the stream ends at rest
    out.parent.mkdir(parents=True, exist_ok=True)
    np.save(f"{out}.npy", np.concatenate(parts, dtype=np.float32))
    pd.DataFrame(times, columns=["start", "end"]).assign(text=rows["text"].tolist()).to_csv(f"{out}.csv", index=False)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:3]))
