import numpy as np
import pytest
from PIL import Image

from fairseq_divslt.corpora.sign.augmentation import _cut, _warp, choose_frames, crop_frames, resized_side


def test_frames_are_spread_evenly_or_drawn_in_order():
    assert choose_frames(4, 4, np.random.default_rng(0)) == [0, 1, 2, 3]
    assert choose_frames(9, 5, None) == [0, 2, 4, 6, 8]
    draws = [choose_frames(20, 15, np.random.default_rng(seed)) for seed in range(10)]
    assert all(len(set(draw)) == 15 and draw == sorted(draw) for draw in draws)
    assert set().union(*draws) == set(range(20))
    assert all(len(set(choose_frames(length, 300, None))) == 300 for length in range(300, 700, 7))


def test_without_a_generator_the_centre_is_cropped():
    pixels = np.random.default_rng(0).integers(0, 256, (resized_side(224), resized_side(224), 3), np.uint8)
    assert np.array_equal(crop_frames(pixels[None], 224, None)[0], pixels[16:240, 16:240])


def test_a_clip_gets_one_transformation_within_the_stated_bounds():
    y, x = np.mgrid[:256, :256]
    ramp = np.uint8(np.dstack([x, y, x]))  # each pixel holds its own place
    angles, scales = [], []
    for seed in range(80):
        first, second = crop_frames(np.stack([ramp, ramp]), 224, np.random.default_rng(seed)).astype(float)
        assert np.array_equal(first, second)
        across, down = (first[112, 162, :2] - first[112, 62, :2]), (first[162, 112, :2] - first[62, 112, :2])
        assert np.linalg.det([across, down]) > 0  # not mirrored
        angles.append(abs(np.degrees(np.arctan2(across[1], across[0]))))
        scales.append(abs(100 / np.hypot(*across) - 1))
    assert max(angles) == pytest.approx(29, abs=2)
    assert max(scales) == pytest.approx(0.19, abs=0.03)
    assert 25 < sum(angle == 0 for angle in angles) < 55


@pytest.mark.parametrize("seed", range(10))
def test_a_warp_is_pillows_and_a_cut_is_a_warp_that_only_shifts(seed):
    random = np.random.default_rng(seed)
    frames = random.integers(0, 256, (19, 16, 16, 3), np.uint8)
    turn, offset = np.eye(2) + random.uniform(-0.5, 0.5, (2, 2)), random.uniform(-4, 6, 2)
    arguments = (14, 14), Image.Transform.AFFINE, np.column_stack([turn, offset]).flatten().tolist(), Image.BILINEAR
    expected = np.stack([Image.fromarray(frame).transform(*arguments) for frame in frames])
    assert set(np.unique(_warp(frames, 14, turn, offset).astype(int) - expected)) == {0, 1}  # Pillow rounds down
    corner = offset.astype(int)
    assert np.array_equal(_cut(frames, 14, *corner), _warp(frames, 14, np.eye(2), corner))
