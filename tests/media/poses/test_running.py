import numpy as np
import pytest

from fairseq_divslt.media.poses.features import RunningFeatures
from fairseq_divslt.media.poses.reading import SignerFollower
from fairseq_divslt.media.poses.skeleton import Part, Skeleton

BODY = Part("body", ("left_shoulder", "right_shoulder", "wrist"))
GONE = [np.nan, np.nan]


def test_a_case_worked_by_hand():
    points = [[GONE, [9, 9], [9, 9]], [[0, 0], [2, 0], [1, 4]], [[0, 0], [6, 0], GONE], [GONE, GONE, [6, 2]]]
    expected = [
        [[0, 0, 0], [0, 0, 0], [0, 0, 0]],  # the signer has no size yet
        [[-0.5, 0, 1], [0.5, 0, 1], [0, 2, 1]],  # the centre is at 1, and the size 2
        [[-0.5, 0, 1], [1, 0, 1], [0, 2, 0]],  # their means are 2 and 4
        [[-0.5, 0, 0], [1, 0, 0], [1, 0.5, 1]],
    ]
    assert RunningFeatures(Skeleton((BODY,)))(np.array(points)).tolist() == expected


def test_a_signer_with_depth_is_turned_to_the_camera():
    sideways = np.array([[[0, 0, -1], [0, 0, 1], [2, 1, 0]]])
    facing = np.array([[[-0.5, 0, 0, 1], [0.5, 0, 0, 1], [0, 0.5, -1, 1]]])
    assert RunningFeatures(Skeleton((BODY,), depth=True))(sideways) == pytest.approx(facing, abs=1e-6)


@pytest.mark.parametrize("part", [BODY, Part("left_hand", ("a", "b", "c"))])
@pytest.mark.parametrize("axes", [2, 3])
def test_pieces_give_what_one_pass_gives_wherever_the_signer_stands(part, axes):
    noise, skeleton = np.random.default_rng(0), Skeleton((part,), depth=axes == 3)
    points = noise.normal(size=(40, 3, axes))
    points[noise.random((40, 3)) < 0.4] = np.nan
    whole, running = RunningFeatures(skeleton)(points), RunningFeatures(skeleton)
    assert np.array_equal(np.concatenate([running(piece) for piece in np.split(points, [1, 2, 9, 30])]), whole)
    assert RunningFeatures(skeleton)(70 * points + 300) == pytest.approx(whole, abs=1e-4)


def test_the_signer_is_the_most_prominent_person_so_far_in_any_order():
    small, large = np.array([[0, 0], [1, 0], [0, 1.0]]), np.array([[50, 0], [60, 0], [50, 10.0]])
    frames = np.array([[small, large * np.nan], [small, large], [large, small], [small, large * np.nan]])
    signer = SignerFollower()(frames, np.ones(frames.shape[:3]))
    np.testing.assert_array_equal(signer, [small, large, large, large * np.nan])
