"""Poses of a made-up signer who rests, raises a hand, waves it and lowers it, with times that are known exactly."""

import numpy as np

from fairseq_divslt.media.poses.skeleton import Part, Skeleton

POINTS = ["nose", "left_shoulder", "right_shoulder", "left_wrist", "right_wrist"]
SKELETON = Skeleton((Part("body", tuple(POINTS)),))
LOW, HIGH = -1.6, 0.0  # the right wrist's height over the shoulders, in their widths


def perform(script, rate=10, noise=0.005):
    """Return (frames, 5, 2) in pixels for a script such as "rest 1, raise 0.5, wave 2, hold 1, lower 0.5, gone 1"."""
    parts = []
    for action, seconds in map(str.split, script.split(",")):
        count = round(float(seconds) * rate)
        pose = np.tile([[0, 0.6], [0.5, 0], [-0.5, 0], [0.5, LOW], [-0.5, LOW]], (count, 1, 1))
        if action in ("raise", "lower"):
            pose[:, 4, 1] = np.linspace(*[LOW, HIGH][:: 1 if action == "raise" else -1], count + 1)[1:]
        elif action in ("wave", "hold"):
            pose[:, 4, 1] = HIGH
        if action in ("wave", "fidget"):
            pose[:, 4, 0] += 0.4 * np.sin(2 * np.pi * np.arange(1, count + 1) / rate)
        parts.append(pose * np.nan if action == "gone" else pose)
    poses = np.concatenate(parts)
    return (poses + np.random.default_rng(0).normal(0, noise, poses.shape)) * (100, -100) + (320, 200)
