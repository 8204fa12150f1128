"""Every published form of keypoints must give the features of the equal .pose file."""

import json
import pickle
from dataclasses import replace
from itertools import permutations, product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from recording_files import divslt, prepare

from fairseq_divslt.corpora.sign.clips import read_features
from fairseq_divslt.corpora.sign.corpus import Clip, Corpus
from fairseq_divslt.corpora.sign.new_clips import open_clip
from fairseq_divslt.errors import UserError
from fairseq_divslt.media import arrays
from fairseq_divslt.media.poses import keypoint_files
from fairseq_divslt.media.poses.layouts import LAYOUTS, MEDIAPIPE
from fairseq_divslt.media.poses.pose_files import open_pose_file, write_pose_file
from fairseq_divslt.media.poses.skeleton import Part, Skeleton

pytest.importorskip("pose_format")

SIZE = (640, 480)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def features(clip, flags="", out="data"):
    Path("t.csv").write_text(f"id,clip,text\n1,{clip},rain\n")
    return read_features(prepare(f"table --train t.csv --input pose {flags}", out)["train"][0])


def signer(skeleton, axes=2):
    """Return points, their confidences, and the features of their .pose file. Frame 2 is empty; 4 has no left hand."""
    random = np.random.default_rng(0)
    points = random.uniform(50, 250, (len(skeleton), axes)) + random.normal(0, 3, (6, len(skeleton), axes))
    confidence = random.uniform(0.5, 1, points.shape[:2])
    confidence[2] = confidence[4, skeleton.indices("left_hand")] = 0
    write_pose_file(Path("a.pose"), skeleton, points, confidence, 25, SIZE)
    return points, confidence, features("a.pose", out="from-pose")


def crowd(points, confidence):
    """Return each frame's (people, points, 3), in which a smaller, surer bystander comes, changes place and goes."""
    signing = np.dstack([points, confidence])
    other = np.dstack([points / 2 + 400, np.ones_like(confidence)])
    return [
        np.array(p)
        for p in (
            [signing[0]],
            [other[1], signing[1]],
            [other[2]],
            [signing[3], other[3]],
            [other[4], signing[4]],
            [other[5], signing[5]],
        )
    ]


def same(ours, expected):
    return ours.shape == expected.shape and np.allclose(ours, expected, atol=1e-4)


def test_coco_wholebody_from_uni_sign_and_slrt():
    points, confidence, expected = signer(LAYOUTS["coco-wholebody"])
    frames, flags = crowd(points, confidence), "--skeleton coco-wholebody"
    content = {"keypoints": [f[..., :2] / SIZE for f in frames], "scores": [f[..., 2] for f in frames]}
    Path("a.pkl").write_bytes(pickle.dumps(content))
    assert same(features("a.pkl", f"{flags} --picture-size 640x480"), expected)
    assert same(read_features(open_clip(Path("a.pkl"), Corpus(Path("data")).spec)), expected)
    np.save("a.npy", array := np.dstack([points, confidence]))
    assert same(features("a.npy", flags), expected)
    Path("a.json").write_text(json.dumps(array.tolist()))
    assert same(features("a.json", flags), expected)
    Path("all.pkl").write_bytes(pickle.dumps({"dev/a": {"keypoints": array}}))
    assert same(features("dev/a", f"{flags} --clips all.pkl"), expected)


def test_openpose_with_a_file_a_frame():
    points, confidence, expected = signer(skeleton := LAYOUTS["openpose"])
    Path("a").mkdir()
    for number, people in enumerate(crowd(points, confidence), 7):
        listed = [{p.name: one[skeleton.indices(p.role)].ravel().tolist() for p in skeleton.parts} for one in people]
        Path(f"a/a_{number}_keypoints.json").write_text(json.dumps({"people": listed if number != 9 else []}))
    assert same(features("a", "--skeleton openpose"), expected)


@pytest.mark.parametrize("missing", [np.nan, 0])
def test_mediapipe_with_nan_or_zeros(missing):
    points, confidence, expected = signer(MEDIAPIPE, axes=3)
    np.save("a.npy", np.where(confidence[..., None] > 0, points, missing))
    assert expected.shape == (6, 543 * 3)
    assert same(features("a.npy", "--skeleton mediapipe"), expected)


def test_a_real_signer_in_every_order_of_mediapipes_parts(corpora):
    (path,) = corpora.glob("phoenix14t/*.pose")
    with open_pose_file(path) as file:
        points, confidence = file.read(0, file.frames)
        assert file.skeleton().names == MEDIAPIPE.names
    points, expected = np.where(confidence[..., None] > 0, points, np.nan)[:, 0], features(path)
    for order in permutations(MEDIAPIPE.parts):
        np.save("a.npy", np.concatenate([points[:, MEDIAPIPE.indices(part.role)] for part in order], axis=1))
        found = read_features(Clip("a", [], "a.npy", skeleton=MEDIAPIPE))
        assert same(found, expected), [part.name for part in order]


def test_the_built_in_names_are_those_of_pose_format():
    from pose_format.utils.cocowholebody133_header import cocowholebody_components
    from pose_format.utils.openpose import OpenPose_Components

    for name, parts in (("coco-wholebody", cocowholebody_components()), ("openpose", OpenPose_Components)):
        assert LAYOUTS[name].names == [f"{part.name}/{point}" for part in parts for point in part.points]


def test_a_skeleton_of_ones_own_reads_text_with_depth():
    body = {"name": "body", "points": ["ShoulderLeft", "ShoulderRight", "hand"], "edges": [["ShoulderLeft", "hand"]]}
    Path("s.json").write_text(json.dumps({"depth": True, "parts": [body]}))
    Path("a.txt").write_text("4 1 9 1 1 5 2.5 6 2\n")
    assert same(features("a.txt", "--skeleton s.json"), np.array([[0.3, 0, 0.4, 1, -0.3, 0, -0.4, 1, 0, 1, -1, 1]]))
    divslt("draw data --out a.svg")
    assert "frame 1, from the side" in Path("a.svg").read_text()


@pytest.mark.parametrize("flags", ["", "--skeleton openpose", "--skeleton coco"])
def test_a_missing_wrong_or_unknown_skeleton_lists_the_choices(flags):
    np.save("a.npy", np.ones((4, 133, 3)))
    with pytest.raises(UserError, match=r"(a\.npy|coco is unknown).* mediapipe \(543 points\), coco-wholebody \(133"):
        features("a.npy", flags)


def test_points_are_matched_by_name_in_a_corpus_in_another_and_in_a_new_clip():
    skeleton = Skeleton((Part("body", ("left_shoulder", "right_shoulder", "head", "hand")),))
    points, confidence, expected = signer(skeleton, axes=3)
    assert expected.shape == (6, 4 * 4)
    reordered = Skeleton((Part("Body", skeleton.parts[0].points[::-1]),))
    write_pose_file(Path("b.pose"), reordered, points[:, ::-1], confidence[:, ::-1], 25, SIZE)
    model = Corpus(Path("from-pose")).spec
    assert same(read_features(open_clip(Path("b.pose"), model)), expected)
    Path("u.csv").write_text("id,clip,text\n1,b.pose,rain\n")
    assert same(read_features(prepare("table --train t.csv --test u.csv --input pose")["test"][0]), expected)
    assert not same(features("b.pose"), expected)
    assert same(read_features(Corpus(Path("data")).clips_for("train", model)[0]), expected)
    released = replace(model, skeleton=None, feature_size=12)  # which reads no depth
    (clip,) = Corpus(Path("from-pose")).clips_for("train", released)
    assert same(read_features(clip), read_features(open_clip(Path("a.pose"), released)))


THREE = Skeleton((Part("body", ("a", "b", "c")),))
TABLES = {
    "spaces": {"sep": " "},
    "commas": {},
    "semicolons and decimal commas": {"sep": ";", "decimal": ","},
    "tabs and decimal commas": {"sep": "\t", "decimal": ","},
    "quoted decimal commas": {"decimal": ","},
    "UTF-8 from Excel": {"encoding": "utf-8-sig", "lineterminator": "\r\n"},
    "a delimiter at each end": {"sep": ";", "lineterminator": ";\n"},
}


def loaded(name, text=None):
    if text is not None:
        Path(name).write_text(text)
    keypoint_files._parsed.cache_clear()
    return keypoint_files.load_keypoints(Path(name), THREE)[:, 0]


@pytest.mark.parametrize("how", TABLES.values(), ids=TABLES)
def test_a_table_gives_its_numbers_however_it_was_saved(how):
    random = np.random.default_rng(0)
    for values, header, index in product((2, 3, 4), ("none", "numbers", "names"), (False, True)):
        points = random.uniform(-300, 300, (5, 3, values)).round(random.integers(3))
        points[random.random((5, 3)) < 0.2] = np.nan
        names = [f"{point} {axis}" for point in "abc" for axis in "xyzc"[:values]] if header == "names" else None
        table = pd.DataFrame(points.reshape(5, -1), columns=names)
        missing = "nan" if how.get("sep") == " " else ""
        table.to_csv("a.csv", header=header != "none", index=index, na_rep=missing, index_label="frame", **how)
        np.testing.assert_allclose(loaded("a.csv"), points, rtol=1e-6, err_msg=Path("a.csv").read_text())


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1,5 2,5 3 4,25 5,5 6,5", [1.5, 2.5, 3, 4.25, 5.5, 6.5]),
        ("1,5 2,5 3,4", [1, 5, 2, 5, 3, 4]),
        ("1,5,1 2,5,1 3,4,1", [1, 5, 1, 2, 5, 1, 3, 4, 1]),
        ("1, 5, 2, 5, 3, 4", [1, 5, 2, 5, 3, 4]),
        ("# made by a program\n\n  1e0  5  2\t5 3 4 # the first\n", [1, 5, 2, 5, 3, 4]),
    ],
)
def test_the_number_of_points_tells_a_decimal_comma_from_a_delimiter(text, expected):
    assert loaded("a.txt", text).ravel().tolist() == expected


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.txt", "", "no frames"),
        ("a.txt", "1 2 3 4 5 6\n\n1 2 3", "line 3 has 3 numbers, and the first has 6"),
        ("a.csv", "1,2,3,4,5,6\n1,2,3,4,5,six", "line 2 holds 'six', which is no number"),
        ("a.csv", "x0,x1,x2,y0,y1,y2\n1,2,3,4,5,6", "column x1 follows x0"),
        ("a.csv", "nose_x,eye_x,ear_x,nose_y,eye_y,ear_y\n1,2,3,4,5,6", "column eye_x follows nose_x"),
        ("a.json", "[[[1, 2], [3], [4, 5]]]", "points of different lengths"),
        ("a.json", '{"frames": [], "fps": 25}', "it has frames, fps"),
        ("a.npz", "PK", r"not a \.npz file"),
    ],
)
def test_a_refusal_names_its_cause(name, text, message):
    with pytest.raises(ValueError, match=message):
        loaded(name, text)


def test_an_archive_holds_one_array_or_keypoints_with_scores():
    points = np.arange(12.0).reshape(2, 3, 2)
    np.savez_compressed("a.npz", points)
    assert same(loaded("a.npz"), points)
    np.savez("a.npz", keypoints=points, scores=np.full((2, 3), 0.5), fps=25)
    assert same(loaded("a.npz")[..., [0, 1, -1]], np.dstack([points, np.full((2, 3), 0.5)]))
    np.savez("a.npz", left=points, right=points)
    with pytest.raises(ValueError, match="it has left, right"):
        loaded("a.npz")
    np.savez("a.npz", np.array([print]))
    with pytest.raises(ValueError, match="of numbers"):
        loaded("a.npz")


def test_text_json_and_archives_have_limits(monkeypatch):
    monkeypatch.setattr(keypoint_files, "MAX_UNPACKED", 1000)
    monkeypatch.setattr(arrays, "MAX_CLIP_VALUES", 1000)
    np.savez_compressed("a.npz", np.zeros((200, 3, 2)))
    for name, text in (("a.txt", "?" * 1001), ("a.json", "?" * 1001), ("a.npz", None)):
        with pytest.raises(ValueError, match=r"over the limit .* save it as \.npy"):
            loaded(name, text)


def test_poses_in_pixels_are_converted_or_refused_for_a_model_of_fractions():
    points, confidence, _ = signer(MEDIAPIPE, axes=3)
    np.save("pixels.npy", pixels := np.where(confidence[..., None] > 0, points[..., :2], np.nan))
    np.save("a.npy", pixels / SIZE)
    expected, of_fractions = features("a.npy", "--skeleton mediapipe"), Corpus(Path("data")).spec
    assert same(read_features(open_clip(Path("a.pose"), of_fractions)), expected)
    with pytest.raises(UserError, match=r"pixels\.npy.* divide x by the picture's width"):
        open_clip(Path("pixels.npy"), of_fractions)
    of_pixels = Corpus(Path("from-pose")).spec
    with pytest.raises(UserError, match=r"a\.npy.* multiply x by the picture's width"):
        open_clip(Path("a.npy"), of_pixels)
    np.save("centred.npy", (pixels - 150) / 100)  # whose proportions are those of pixels
    assert same(*(read_features(open_clip(Path(name), of_pixels)) for name in ("centred.npy", "a.pose")))
