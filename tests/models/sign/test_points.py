from types import SimpleNamespace

import pytest

from fairseq_divslt.errors import UserError
from fairseq_divslt.media.poses.layouts import LAYOUTS
from fairseq_divslt.media.poses.skeleton import Part, Skeleton
from fairseq_divslt.models.sign.points import choose_points, edges_among, reads_face

MEDIAPIPE = LAYOUTS["mediapipe"]


def names(skeleton, choice):
    return [skeleton.names[point] for point in choose_points(skeleton, choice)]


@pytest.mark.parametrize(("layout", "body"), [("mediapipe", 17), ("coco-wholebody", 9), ("openpose", 10)])
def test_signing_is_the_upper_body_both_hands_and_a_few_points_of_the_face(layout, body):
    skeleton = LAYOUTS[layout]
    chosen = set(choose_points(skeleton, "signing"))
    counts = [len(chosen & set(skeleton.indices(role))) for role in ("body", "left_hand", "right_hand", "face")]
    assert counts == [body, 21, 21, 18]
    assert {skeleton.joint(name) for name in ("nose", "left_elbow", "right_wrist")} <= chosen
    assert not {skeleton.joint(name) for name in ("left_hip", "right_knee", "left_ear")} & chosen


def test_the_faces_points_are_found_by_name_in_any_order():
    backwards = Skeleton(tuple(Part(part.name, part.points[::-1]) for part in MEDIAPIPE.parts[::-1]))
    assert set(names(backwards, "signing")) == set(names(MEDIAPIPE, "signing"))


def test_unknown_points_of_a_body_are_kept_and_an_unknown_face_is_thinned():
    skeleton = Skeleton((Part("markers", ("forearm", "m1", "LKnee")), Part("face", tuple(f"f{n}" for n in range(90)))))
    assert names(skeleton, "signing") == ["markers/forearm", "markers/m1", *(f"face/f{n}" for n in range(0, 90, 5))]


@pytest.mark.parametrize(
    ("choice", "expected"),
    [
        ("all", range(543)),
        ("Hands, nose,", [0, *range(501, 543)]),
        ("all,-face,-right_hand", [*range(33), *range(501, 522)]),
        ("LEFT_HAND_LANDMARKS,face_landmarks/13,LWrist", [15, 46, *range(501, 522)]),
    ],
)
def test_terms_add_and_take_away(choice, expected):
    assert choose_points(MEDIAPIPE, choice) == list(expected)


@pytest.mark.parametrize(
    ("choice", "message"), [("hands,tail", r"'tail'.*POSE_LANDMARKS \(33\)"), ("-face", "no point"), ("", "no point")]
)
def test_a_mistaken_choice_is_refused(choice, message):
    with pytest.raises(UserError, match=message):
        choose_points(MEDIAPIPE, choice)


def test_a_chain_stays_joined_where_points_are_left_out():
    chain = Skeleton((Part("body", tuple("abcdefg"), ((0, 1), (1, 2), (2, 3), (3, 4), (4, 5))),))
    assert edges_among(chain, [0, 3, 4, 6]) == {(0, 1), (1, 0), (1, 2), (2, 1)}


def test_the_face_mesh_is_estimated_only_where_a_models_input_depends_on_it():
    def reads(choice, parts=MEDIAPIPE.parts):
        return reads_face(SimpleNamespace(poses=None, extractor=True, skeleton=Skeleton(parts)), choice)

    body, face, *hands = MEDIAPIPE.parts
    assert reads("all") and reads("signing") and not reads("signing,-face") and not reads("all", (body, *hands))
    assert reads("hands", (face, *hands))  # without shoulders, it sets the scale
