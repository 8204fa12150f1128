from dataclasses import replace

import numpy as np
import pytest
from pose_corpus import pose_corpus
from tiny import Sign, sign_corpus

from fairseq_divslt.corpora.sign.corpus import Corpus
from fairseq_divslt.corpora.sign.dataset import InputLimits, SignDataset, Training
from fairseq_divslt.corpora.sign.pose_augmentation import Mirror, PoseAugmenter, SignVariation, face_camera
from fairseq_divslt.errors import UserError
from fairseq_divslt.media.poses.skeleton import Part, Skeleton

BODY = Part("body", ("left_shoulder", "right_shoulder", "nose"))


def draws(skeleton, poses, count=300):
    augment, before = PoseAugmenter(skeleton), poses.copy()
    found = [augment(poses, np.random.default_rng(seed)) for seed in range(count)]
    assert np.array_equal(poses, before)
    return found


@pytest.mark.parametrize("degrees", [0, 50, -120, 180])
def test_a_signer_with_depth_is_turned_to_the_camera(degrees):
    facing = np.array([[[-0.5, 0, 0, 1], [0.5, 0, 0, 1], [0.1, 0.6, -0.2, 0]]], np.float32)
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    x, y, z, seen = np.moveaxis(facing, 2, 0)
    turned = np.dstack([2 * (cos * x - sin * z), 2 * y, 2 * (sin * x + cos * z), seen])
    assert face_camera(turned, Skeleton((BODY,), depth=True)) == pytest.approx(facing, abs=1e-6)
    assert np.array_equal(face_camera(turned[..., 1:], Skeleton((BODY,))), turned[..., 1:])


@pytest.mark.parametrize("axes", [2, 3])
def test_a_clip_gets_one_rotation_and_stretch_within_the_stated_bounds_and_is_never_mirrored(axes):
    basis = np.tile(np.column_stack([np.eye(3, axes), np.ones(3)]), (9, 1, 1))
    whole = [clip for clip in draws(Skeleton((BODY,), depth=axes == 3), basis) if clip[..., -1].all()]
    assert all(np.allclose(clip, clip[0]) for clip in whole)
    matrices = np.stack([clip[0, :axes, :axes] for clip in whole])  # a row is where an axis went
    stretches = np.linalg.norm(matrices, axis=2)
    assert (stretches.min(), stretches.max()) == pytest.approx((1 / 1.2, 1.2), abs=0.01)
    assert (stretches[:, 0] / stretches[:, 1]).max() > 1.3  # the aspect changes
    assert (np.linalg.det(matrices) > 0).all()
    turned = np.degrees(np.arccos(matrices[:, 0, 0] / stretches[:, 0]))
    assert 14 < turned.max() < 15 * np.sqrt(axes - 1)


def test_speed_changes_keep_the_order_and_both_ends_of_a_clip():
    clock = np.zeros((100, 3, 3))
    clock[:, :, 2], clock[:, 0, 0], clock[:, 1, 0] = 1, np.arange(100), 1
    whole = [clip for clip in draws(Skeleton((BODY,)), clock) if clip[..., -1].all()]
    assert (min(map(len, whole)), max(map(len, whole))) == pytest.approx((77, 130), abs=1)
    for clip in whole:
        frames = (clip[:, 0, 0] / clip[:, 1, 0]).round()
        assert frames[0] <= 1 and frames[-1] >= 98 and set(np.diff(frames)) <= {0, 1, 2}


@pytest.mark.parametrize("frames", [1, 2, 20])
def test_a_hand_is_dropped_as_a_whole_and_reads_as_a_missing_one_does(frames):
    poses = np.random.default_rng(0).normal(size=(frames, 2, 3))
    poses[..., 2] = 1
    clips = draws(Skeleton((Part("left_hand", ("wrist", "thumb")),)), poses, 600)
    dropped = [clip for clip in clips if not clip[..., 2].all()]
    assert 40 < len(dropped) < 80 and any(not clip.any() for clip in dropped)
    for clip in dropped:
        seen, times = clip[:, 0, 2] == 1, np.arange(len(clip))
        assert clip[:, 1, 2].tolist() == clip[:, 0, 2].tolist() == seen.tolist()
        assert clip[:, 1, 0] == pytest.approx(np.interp(times, times[seen], clip[seen, 1, 0]) if seen.any() else 0)


@pytest.mark.fairseq
def test_only_training_is_augmented_anew_each_epoch_within_the_limit_of_frames(tmp_path):
    data = pose_corpus(tmp_path)
    sign, plain = Sign(data, "--max-frames 10"), Sign(data, "--no-augment")

    def source(dataset, epoch):
        dataset.set_epoch(epoch)
        return dataset[5].source.tolist()

    clips = [source(sign.dataset, epoch) for epoch in range(20)]
    assert clips[1] != clips[2] and clips[1] == source(sign.dataset, 1)
    assert max(map(len, clips)) == 10
    sign.task.load_dataset("valid")
    for dataset in (plain.dataset, sign.task.dataset("valid")):
        assert source(dataset, 1) == source(dataset, 2)


def test_a_sign_is_cut_to_an_excerpt_and_its_hand_takes_another_path_with_its_shape_kept():
    arm = Part("body", ("nose", "right_elbow", "right_wrist", "right_thumb"))
    vary = SignVariation(Skeleton((arm, Part("right_hand", ("wrist", "never seen")))))
    poses = np.ones((20, 6, 3))
    poses[:, :, 0], poses[:, 5] = np.arange(20)[:, None] + np.arange(1, 7), 0  # all move one unit a frame
    before, found, builds = poses.copy(), [], []
    for seed in range(300):
        clip = vary(poses, np.random.default_rng(seed))
        start = round(clip[0, 0, 0]) - 1
        nose, elbow, wrist, thumb, hand, unseen = (clip - poses[start : start + len(clip)]).transpose(1, 0, 2)
        assert np.allclose(nose, nose[0]) and not unseen.any() and not wrist[:, 2].any() and not nose[:, 2].any()
        assert np.allclose([thumb, hand], wrist) and np.allclose(2 * (elbow - elbow[0]), wrist - wrist[0])
        builds.append([nose[0, 1], (elbow - wrist / 2)[0, 1]])
        found.append((start, len(clip), clip[1, 2, 0] - clip[0, 2, 0], wrist[0, 1]))
    starts, lengths, speeds, shifts = np.array(found).T
    assert (starts.min(), starts.max(), lengths.min(), lengths.max()) == (0, 8, 12, 20)
    assert (speeds.min(), speeds.max(), shifts.std()) == pytest.approx((1 / 1.5, 1.5, 0.1), abs=0.015)
    assert np.cov(np.array(builds).T) == pytest.approx(0.1**2 * np.eye(2), abs=0.002)  # each joint by itself
    assert np.array_equal(poses, before)


def test_only_isolated_signs_are_cut_short_and_batched_whatever_their_length(tmp_path):
    corpus = Corpus(pose_corpus(tmp_path))
    signs = corpus.clips("train")
    sentences = [replace(clip, references=["a b"]) for clip in signs]
    for clips, isolated in ((signs, True), (sentences, False)):
        dataset = SignDataset(clips, corpus.spec, InputLimits(32, 300, 10), Training("grouped", True, 1))
        assert (dataset.ordered_indices().tolist() != list(range(6))) == isolated
        lengths = [dataset.set_epoch(epoch) or len(dataset[5].source) for epoch in range(40)]
        assert (min(lengths) < 8) == isolated  # a change of speed leaves 8 of the 11 frames, or more


def test_half_of_the_clips_are_mirrored_and_a_face_turns_with_its_body():
    skeleton = Skeleton((BODY, Part("face", ("one eye", "other eye"))))
    poses = np.tile([[0.5, 0, 1], [-0.5, 0, 1], [0.2, 1, 1], [0.3, 1, 1], [0.1, 1, 1]], (4, 1, 1))
    augment, sides = PoseAugmenter(skeleton, Mirror(skeleton)), []
    for clip in (augment(poses, np.random.default_rng(seed)) for seed in range(300)):
        if clip[..., -1].all():
            left, right, nose, eye, other_eye = clip[0, :, :2]
            assert eye - other_eye == pytest.approx(0.2 * (left - right))
            assert nose == pytest.approx((eye + other_eye) / 2)
            sides.append(nose @ (left - right) > 0)
    assert 0.4 < np.mean(sides) < 0.6


@pytest.mark.parametrize("flags", ["", "--streaming --prefix-share 0.9"])
def test_the_flag_mirrors_training_clips_and_no_others(tmp_path, monkeypatch, flags):
    body = {"name": "body", "points": ["left_shoulder", "right_shoulder", "nose"], "edges": []}
    data = pose_corpus(tmp_path, parts=[body, {"name": "face", "points": list("abcdefghijk"), "edges": []}])
    mirrored = []
    monkeypatch.setattr(Mirror, "__call__", lambda self, poses: mirrored.append(poses) or poses)
    Sign(data, flags).batch()
    sign = Sign(data, f"{flags} --mirror-poses")
    sign.task.load_dataset("valid")
    assert len([sign.task.dataset("valid")[index] for index in range(6)]) == 6
    assert not mirrored
    sign.batch()
    assert mirrored


def test_mirroring_that_cannot_be_done_is_refused(tmp_path):
    poses = pose_corpus(tmp_path / "poses")
    for data, flags, message in [
        (poses, "", "cannot swap the sides of this skeleton: its point body/left_(wrist|knee) has no opposite"),
        (poses, "--no-augment", "a kind of augmentation"),
        (sign_corpus(tmp_path / "features"), "", "--mirror-poses is for poses"),
    ]:
        with pytest.raises(UserError, match=message):
            Sign(data, f"--mirror-poses {flags}")
