import struct
import sys

import numpy as np
import pytest

from fairseq_divslt.corpora.sign.clips import read_features
from fairseq_divslt.corpora.sign.corpus import Clip, Corpus
from fairseq_divslt.corpora.sign.prepare import PrepareOptions, prepare_corpus
from fairseq_divslt.errors import UserError

pose_format = pytest.importorskip("pose_format")

BODY = {"POSE_LANDMARKS": ["LEFT_SHOULDER", "RIGHT_SHOULDER", "WRIST"]}
REAL = "phoenix14t/25October_2010_Monday_tagesschau-17.pose"


def write_pose(path, points, confidence=None, parts=BODY, rate=25):
    """`points` is (frames, points, axes), or (frames, people, points, axes)."""
    from pose_format.numpy import NumPyPoseBody
    from pose_format.pose_header import PoseHeaderComponent, PoseHeaderDimensions

    points = np.array(points, float)
    points = points.reshape(len(points), -1, *points.shape[-2:])
    confidence = np.ones(points.shape[:3]) if confidence is None else np.reshape(confidence, points.shape[:3])
    form = "XYZ"[: points.shape[-1]] + "C"
    components = [PoseHeaderComponent(name, names, [], [], form) for name, names in parts.items()]
    header = pose_format.PoseHeader(0.2, PoseHeaderDimensions(640, 480), components)
    with path.open("wb") as stream:
        pose_format.Pose(header, NumPyPoseBody(rate, points, confidence)).write(stream)
    return path


def features(path, **fields):
    """(frames, points, 3)."""
    read = read_features(Clip("a", ["text"], str(path), origin="clips.csv, row 2", **fields))
    return read.reshape(len(read), -1, 3)


def signing(frames):
    """Shoulders 100 apart around (300, 200), and a wrist that is `frame` shoulder widths to the right."""
    return np.array([[[350, 200], [250, 200], [300 + 100 * frame, 250]] for frame in range(frames)], float)


def test_a_case_worked_by_hand(tmp_path):
    assert features(write_pose(tmp_path / "a.pose", signing(2))).tolist() == [
        [[0.5, 0, 1], [-0.5, 0, 1], [0, 0.5, 1]],
        [[0.5, 0, 1], [-0.5, 0, 1], [1, 0.5, 1]],
    ]


@pytest.mark.parametrize("names", [["LShoulder", "RShoulder", "x"], ["x", "right_shoulder", "left_shoulder"], "abc"])
@pytest.mark.parametrize("seed", range(3))
def test_position_and_size_do_not_matter(tmp_path, names, seed):
    random = np.random.default_rng(seed)
    points, seen = random.uniform(0, 400, (12, 3, 2)), random.random((12, 3)) > 0.3
    moved = points * random.uniform(0.2, 5) + random.uniform(-300, 300, 2)
    moved[~seen] = np.nan
    here = features(write_pose(tmp_path / "a.pose", points, seen, {"body": list(names)}))
    assert np.allclose(features(write_pose(tmp_path / "b.pose", moved, seen, {"body": list(names)})), here, atol=1e-4)
    assert here[..., :2].std() > 0.1


def test_missing_points_are_bridged_and_flagged(tmp_path):
    points, seen = signing(6), np.ones((6, 3))
    seen[[0, 2], 2] = points[[0, 2], 2] = 0
    points[3, 2, 0] = np.nan  # missing, whatever its confidence says
    seen[5] = points[5] = 0
    read = features(write_pose(tmp_path / "a.pose", points, seen))
    assert read[:, 2].tolist() == [
        [x, 0.5, flag] for x, flag in zip([1, 1, 2, 3, 4, 4], [0, 1, 0, 0, 1, 0], strict=True)
    ]
    seen[:, 2] = 0
    assert not features(write_pose(tmp_path / "a.pose", points, seen))[:, 2].any()


def test_depth_world_landmarks_and_bystanders_are_left_out(tmp_path):
    points = np.random.default_rng(0).uniform(0, 99, (4, 2, 4, 3))
    points[:, 1, :3, :2] = signing(4)
    confidence = np.broadcast_to([[0.2], [0.9]], (4, 2, 4))
    path = write_pose(tmp_path / "a.pose", points, confidence, {**BODY, "POSE_WORLD_LANDMARKS": ["LEFT_SHOULDER"]})
    assert np.array_equal(features(path), features(write_pose(tmp_path / "b.pose", signing(4))))


def test_cutting_and_frame_rate(tmp_path):
    path = write_pose(tmp_path / "a.pose", signing(50), rate=50)
    assert features(path, start=0.14, end=0.2)[:, 2, 0].tolist() == [7, 8, 9]
    assert features(path, start=0.8, end=1.1, rate=25)[:, 2, 0].tolist() == [40, 42, 44, 46, 48]
    assert features(path, end=0.04, rate=100)[:, 2, 0].tolist() == [0, 0, 1, 1]
    with pytest.raises(UserError, match=r"lasts 1\.00 seconds"):
        features(path, start=2)


@pytest.mark.parametrize(("seen", "message"), [([0, 0, 0], "no signer"), ([1, 0, 1], "both shoulders")])
def test_a_signer_who_cannot_be_placed(tmp_path, seen, message):
    with pytest.raises(UserError, match=f"row 2: .*{message}"):
        features(write_pose(tmp_path / "a.pose", signing(1), seen))


@pytest.mark.parametrize("version", [0.1, 0.2])
def test_a_file_cut_short_anywhere_is_refused(tmp_path, version):
    path = write_pose(tmp_path / "a.pose", signing(3))
    content, expected = path.read_bytes(), features(path)
    if version == 0.1:
        content = struct.pack("<f", 0.1) + content[4:].replace(struct.pack("<fI", 25, 3), struct.pack("<HH", 25, 3))
    path.write_bytes(content)
    assert np.array_equal(features(path), expected)
    for size in range(len(content)):
        path.write_bytes(content[:size])
        with pytest.raises(UserError, match=r"row 2: .*(it is cut short|empty file)"):
            features(path)


def test_a_long_recording_serves_only_in_cuts(tmp_path):
    path = write_pose(tmp_path / "a.pose", signing(20_001))
    assert len(features(path, start=700, end=702)) == 50
    with pytest.raises(UserError, match="limit of 20,000 frames"):
        features(path)


def prepare(folder, clips):
    (folder / "t.csv").write_text("id,clip,text\n" + "".join(f"{n},{clip},hallo\n" for n, clip in enumerate(clips)))
    prepare_corpus({"train": folder / "t.csv"}, PrepareOptions("table", "de", "pose"), folder / "out")
    return Corpus(folder / "out")


def test_poses_are_prepared_as_features_at_one_rate(tmp_path):
    for name, rate in (("a", 25), ("b", 25), ("c", 50)):
        write_pose(tmp_path / f"{name}.pose", signing(10), rate=rate)
    corpus = prepare(tmp_path, ["a.pose", "b.pose", "c.pose"])
    assert (corpus.spec.input, corpus.spec.feature_size, corpus.spec.frame_rate) == ("pose", 9, 25)
    assert [read_features(clip).shape for clip in corpus.clips("train")] == [(10, 9), (10, 9), (5, 9)]
    write_pose(tmp_path / "c.pose", signing(10)[:, :2], parts={"hands": ["left", "right"]})
    with pytest.raises(UserError, match=r"row 4: .* lacks 3 of the 3 points .* one pose estimator"):
        prepare(tmp_path, ["a.pose", "b.pose", "c.pose"])


def test_the_missing_extra_is_named_once(tmp_path, monkeypatch):
    write_pose(tmp_path / "a.pose", signing(3))
    monkeypatch.setitem(sys.modules, "pose_format.pose_header", None)
    with pytest.raises(UserError) as caught:
        prepare(tmp_path, ["a.pose", "a.pose"])
    assert str(caught.value).count(".[pose]") == 1


def test_the_real_pose_agrees_with_the_normalisation_of_pose_format(corpora):
    ours = features(corpora / REAL)
    theirs = pose_format.Pose.read((corpora / REAL).read_bytes()).normalize().body.data[:, 0, :, :2]
    assert ours.shape == (86, 543, 3)
    assert np.array_equal(ours[..., 2] == 0, theirs.mask[..., 0])
    assert np.abs(theirs - ours[..., :2]).mean() < 0.02  # shoulder widths: theirs goes by means, and ours by medians
