"""Which frames of a clip the model sees, and how they are cropped. Without a generator, nothing is random."""

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image

_MAX_DEGREES, _MAX_ZOOM, _MAX_SHIFT = 30, 0.2, 10 / 224  # the shift is 10 pixels at the paper's crop size


def choose_frames(length: int, most: int, random: np.random.Generator | None) -> list[int]:
    """At most `most` frame numbers, ascending: drawn at random, or evenly spread."""
    if length <= most:
        return list(range(length))
    if random is None:
        return [int(index) for index in np.linspace(0, length - 1, most).round()]
    return sorted(random.choice(length, most, replace=False).tolist())


def resized_side(crop: int) -> int:
    """256 for a crop of 224."""
    return round(crop * 8 / 7)


def crop_frames(frames: Sequence[Image.Image], crop: int, random: np.random.Generator | None) -> np.ndarray:
    """(frames, crop, crop, 3), 8-bit. All frames of a clip get one transformation, which never mirrors them."""
    margin = frames[0].width - crop
    if random is None:
        return np.stack([np.asarray(frame) for frame in frames])[:, margin // 2 :, margin // 2 :][:, :crop, :crop]
    rotate, zoom, shift = random.random(3) < 0.5
    angle = math.radians(random.uniform(-_MAX_DEGREES, _MAX_DEGREES)) * rotate
    scale = 1 + random.uniform(-_MAX_ZOOM, _MAX_ZOOM) * zoom
    corner = random.integers(0, margin + 1, 2) + (random.uniform(-_MAX_SHIFT, _MAX_SHIFT, 2) * crop).round() * shift
    # From a pixel of the crop to its place in the frame, turning and zooming about the frame's centre.
    turn = np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]]) / scale
    centre = frames[0].width / 2
    matrix = np.column_stack([turn, turn @ (corner - centre) + centre]).flatten().tolist()
    return np.stack(
        [
            np.asarray(frame.transform((crop, crop), Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR))
            for frame in frames
        ]
    )
