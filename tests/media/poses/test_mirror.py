import numpy as np
import pytest

from fairseq_divslt.corpora.sign.pose_augmentation import Mirror
from fairseq_divslt.media.poses.layouts import find_skeleton
from fairseq_divslt.media.poses.skeleton import Part, Skeleton

BODY = Part("body", ("nose", "LWrist", "right wrist"))


def test_a_case_by_hand():
    hands = Part("right_hand", ("tip",)), Part("left_hand", ("tip",))
    skeleton = Skeleton((BODY, Part("face", ("0", "1", "never seen")), *hands))
    body, face = [[1, 9, 1], [2, 3, 1], [-4, 5, 0]], [[1, 8, 1], [3, 7, 1], [0, 0, 0]]
    poses = np.array([[*body, *face, [-5, 6, 1], [0, 0, 0]]], np.float32)
    body, face = [[-1, 9, 1], [4, 5, 0], [-2, 3, 1]], [[-3, 8, 1], [-1, 7, 1], [0, 0, 0]]
    assert Mirror(skeleton)(poses).tolist() == [[*body, *face, [0, 0, 0], [5, 6, 1]]]


@pytest.mark.parametrize("name", ["mediapipe", "coco-wholebody", "openpose"])
def test_a_published_skeleton_swaps_its_wrists_and_hands_and_comes_back_when_mirrored_twice(name):
    skeleton = find_skeleton(name)
    poses, mirror = np.random.default_rng(0).normal(size=(4, len(skeleton), 3)), Mirror(skeleton)
    left, right = ([skeleton.joint(f"{side}_wrist"), *skeleton.indices(f"{side}_hand")] for side in ("left", "right"))
    assert np.array_equal(mirror(poses)[:, left], poses[:, right] * [-1, 1, 1])
    assert mirror(mirror(poses)) == pytest.approx(poses)


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ([Part("body", ("left_wrist", "nose"))], "body/left_wrist has no opposite"),
        ([BODY, Part("left_hand", ("tip",))], "left hand has 1 points, and its right hand 0"),
        ([Part("body", ("0", "1"))], "no point of its body"),
        ([Part("left_arm", ("wrist",)), Part("left_hand", ("tip",)), Part("right_hand", ("tip",))], "no point of"),
    ],
)
def test_sides_that_cannot_be_paired_are_refused(parts, message):
    with pytest.raises(ValueError, match=message):
        Mirror(Skeleton(tuple(parts)))
