"""Chooses which frames of a clip the model sees, and crops them. Where `random` is None, nothing is random."""

import math

import numpy as np

_MAX_DEGREES, _MAX_ZOOM, _MAX_SHIFT = 30, 0.2, 10 / 224  # the shift is 10 pixels at the paper's crop size
_FRAMES_AT_ONCE = 16


def is_kept(frame: int, most: int) -> bool:
    """Tell whether a causal model reads the frame of this number, which cannot depend on the length of its clip.

    All of the first `most` are read. Then every second is, up to twice `most`, then every fourth, and so on.
    """
    return frame % (1 << (frame // most).bit_length()) == 0


def choose_frames(length: int, most: int, random: np.random.Generator | None, causal: bool = False) -> list[int]:
    """Return at most `most` ascending frame numbers of a clip of `length`: drawn at random, or evenly spread.

    A `causal` model gets all those that `is_kept` allows instead.
    """
    if causal:
        return [frame for frame in range(length) if is_kept(frame, most)]
    if length <= most:
        return list(range(length))
    if random is None:
        return [int(index) for index in np.linspace(0, length - 1, most).round()]
    return sorted(random.choice(length, most, replace=False).tolist())


def resized_side(crop: int) -> int:
    """Return the side to which frames are resized before they are cropped: 256 for a crop of 224."""
    return round(crop * 8 / 7)


def crop_frames(frames: np.ndarray, crop: int, random: np.random.Generator | None) -> np.ndarray:
    """Return 8-bit (frames, crop, crop, 3). All frames get one rotation, zoom and shift, and are never mirrored."""
    margin = frames.shape[1] - crop
    if random is None:
        return _cut(frames, crop, margin // 2, margin // 2)
    rotate, zoom, shift = random.random(3) < 0.5
    angle = math.radians(random.uniform(-_MAX_DEGREES, _MAX_DEGREES)) * rotate
    scale = 1 + random.uniform(-_MAX_ZOOM, _MAX_ZOOM) * zoom
    corner = random.integers(0, margin + 1, 2) + (random.uniform(-_MAX_SHIFT, _MAX_SHIFT, 2) * crop).round() * shift
    if not (rotate or zoom):
        return _cut(frames, crop, *corner.astype(int).tolist())
    # From a pixel of the crop to its place in the frame, turning and zooming about the frame's centre.
    turn = np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]]) / scale
    centre = frames.shape[1] / 2
    return _warp(frames, crop, turn, turn @ (corner - centre) + centre)


def _cut(frames: np.ndarray, crop: int, left: int, top: int) -> np.ndarray:
    """Cut a square out of each frame. What lies outside the frame is black."""
    inside = frames[:, max(0, top) : top + crop, max(0, left) : left + crop]
    crops = np.zeros((len(frames), crop, crop, 3), np.uint8)
    crops[:, max(0, -top) :, max(0, -left) :][:, : inside.shape[1], : inside.shape[2]] = inside
    return crops


def _warp(frames: np.ndarray, crop: int, turn: np.ndarray, offset: np.ndarray) -> np.ndarray:
    """Do Pillow's bilinear affine transformation, with the weights worked out once for all frames.

    A pixel's values in several frames make one row of a table, so each pixel of the crop is a weighted sum of 4 rows.
    `embedding_bag` takes such sums in about two thirds of the time of `grid_sample`, which works out the weights again
    for each frame, and needs the channels moved to the front and back. `scripts/benchmark.py loading` times both.
    """
    import torch  # `divslt cache frames` needs none

    side, centres = frames.shape[1], np.arange(crop) + 0.5
    x, y = (
        (across * centres + down * centres[:, None] + shift).ravel()
        for (across, down), shift in zip(turn, offset, strict=True)
    )
    inside = (x >= 0) & (x < side) & (y >= 0) & (y < side)
    x, y = (x - 0.5).clip(0, side - 1), (y - 0.5).clip(0, side - 1)
    left, top = x.astype(np.int32).clip(max=side - 2), y.astype(np.int32).clip(max=side - 2)
    right, below = (x - left).astype(np.float32), (y - top).astype(np.float32)
    rows = torch.from_numpy((top * side + left)[:, None] + np.array([0, 1, side, side + 1], np.int32))
    shares = [inside * vertical * horizontal for vertical in (1 - below, below) for horizontal in (1 - right, right)]
    weights = torch.from_numpy(np.stack(shares, 1))

    pixels = np.ascontiguousarray(frames).reshape(len(frames), -1).view("V3")
    crops = np.empty((len(frames), crop * crop), "V3")
    for start in range(0, len(frames), _FRAMES_AT_ONCE):
        table = torch.from_numpy(pixels[start : start + _FRAMES_AT_ONCE].T.copy().view(np.uint8)).float()
        mixed = torch.nn.functional.embedding_bag(rows, table, per_sample_weights=weights, mode="sum")
        crops[start : start + _FRAMES_AT_ONCE] = mixed.add_(0.5).byte().numpy().view("V3").T
    return crops.view(np.uint8).reshape(len(frames), crop, crop, 3)
