"""Starting from a model of another corpus, and from one that saw no translations."""

import json

import numpy as np
import pytest
import torch
from pose_corpus import HAND, PARTS, POINTS, pose_corpus
from support import QUIET, SIGN
from tiny import SMALL, Sign, sign_corpus

from fairseq_divslt.cli import main
from fairseq_divslt.compat.checkpoints import SavedTask, load_state
from fairseq_divslt.errors import UserError
from fairseq_divslt.media.poses.layouts import LAYOUTS

GRAPH = "--arch sign_graph --embed-dim 16"


def start(data, old, flags="", arch=SMALL, path="old.pt"):
    """The model of `data`, with the weights of `old` loaded as fairseq-train would load those of `path`."""
    new = Sign(data, flags, arch)
    new.task.cfg.finetune_from_model = "old.pt"
    saved = SavedTask.of(path, {"task_state": old.task.state_dict()})
    new.task.check_checkpoint(saved)
    new.model.load_state_dict(dict(old.model.state_dict()))
    return new


def test_stage_2_refuses_a_start_of_other_words(tmp_path):
    old = Sign(sign_corpus(tmp_path / "old", references=["rain sun"]))
    with pytest.raises(UserError, match="another vocabulary"):
        start(sign_corpus(tmp_path / "new", references=["wind snow"]), old, "--criterion max_reward_rl")


def disturbed(sign):
    for name, weight in sign.model.state_dict().items():
        if weight.is_floating_point() and "_float_tensor" not in name and "version" not in name:
            weight += 0.1 * torch.rand_like(weight)
    return sign


@pytest.mark.parametrize("arch", [f"{SMALL} --ctc-weight 1", "--arch nslt --embed-dim 16", "--arch mmtlb_tiny"])
def test_a_word_keeps_its_weights_under_another_number_and_all_layers_are_taken(tmp_path, arch):
    old = disturbed(Sign(sign_corpus(tmp_path / "old", references=["rain rain rain sun sun wind"]), arch=arch))
    data = sign_corpus(tmp_path / "new", references=["wind wind wind wind snow snow snow hail hail rain"])
    new, fresh = start(data, old, arch=arch), Sign(data, arch=arch)
    for name, weight in new.model.named_parameters():
        before = old.model.get_parameter(name)
        if weight.shape == before.shape:
            assert torch.equal(weight, before), name
        else:  # the four special symbols come first, and then the words by frequency
            assert torch.equal(weight[[0, 1, 2, 3, 4, 7]], before[[0, 1, 2, 3, 6, 4]]), name
            assert torch.equal(weight[5:7], fresh.model.get_parameter(name)[5:7]), name
    with pytest.raises(UserError, match="another vocabulary"):
        start(data, old, arch=arch, path="checkpoint_last.pt")


def test_glosses_are_matched_by_their_text(tmp_path):
    old = disturbed(Sign(sign_corpus(tmp_path / "old", "gloss", clips=(2, 1, 1))))
    new = start(sign_corpus(tmp_path / "new", "gloss", clips=(30, 1, 1)), old)
    glosses = " ".join(old.model.spec.glosses.stored["symbols"])
    ids = [torch.tensor(one.model.spec.glosses.encode(glosses)) for one in (old, new)]
    assert not torch.equal(*ids)
    assert torch.equal(old.model.encoder.front_end(ids[0]), new.model.encoder.front_end(ids[1]))


@pytest.mark.parametrize("arch", [GRAPH, SMALL, f"{SMALL} --temporal-blocks 0 --points signing"])
@pytest.mark.parametrize("depth", [False, True])
def test_a_pose_is_encoded_alike_with_its_points_in_another_order_and_spelling(tmp_path, arch, depth):
    old = disturbed(Sign(pose_corpus(tmp_path / "old", depth), arch=arch))
    body = {"name": "POSE", "points": ["LShoulder", "LKnee", "Nose", "LWrist", "RShoulder"]}
    body["edges"] = [["LShoulder", "RShoulder"], ["LShoulder", "LWrist"]]
    hand = HAND | {"points": ["wrist", "finger", "thumb"]}
    parts = [{"name": "RIGHT_HAND", **hand}, body, PARTS[2], PARTS[1]]
    new = start(pose_corpus(tmp_path / "new", depth, parts), old, arch=arch)
    poses, order = torch.rand(1, 6, POINTS, 3 + depth), [11, 13, 12, 1, 4, 0, 3, 2, 8, 9, 10, 5, 6, 7]
    states = [
        one.model.eval().encoder(x.flatten(2), torch.tensor([6]))["encoder_out"]
        for one, x in ((old, poses), (new, poses[:, :, order]))
    ]
    torch.testing.assert_close(*states)


def test_parts_and_axes_that_only_one_skeleton_has_are_left_out_or_start_anew(tmp_path):
    old = disturbed(Sign(pose_corpus(tmp_path / "old"), "--points body,face", GRAPH))
    new = start(pose_corpus(tmp_path / "new", depth=True), old, "--points body,hands", GRAPH)
    before, after = (one.model.encoder.front_end.parts["body"].layers[0].of_point.weight for one in (old, new))
    assert torch.equal(after[:, [0, 1, 3, 4, 6]], before)  # x and y of the place and of the bone, and "seen"
    unknown = pose_corpus(tmp_path / "unknown", parts=[{"name": "body", "points": list("abcdefghijklmn")}])
    with pytest.raises(UserError, match="none of the data's points"):
        start(unknown, old, arch=GRAPH)
    with pytest.raises(UserError, match="but the data holds"):
        start(sign_corpus(tmp_path / "features"), old)


def test_the_estimators_share_their_hands_and_arms_and_no_point_of_unlike_faces():
    mediapipe, coco, openpose = (set(skeleton.meanings) for skeleton in LAYOUTS.values())
    roles = [meaning[0] for meaning in mediapipe & coco & openpose]
    assert [roles.count(role) for role in ("left_hand", "right_hand", "face")] == [21, 21, 0]
    assert roles.count("body") == 19  # COCO's 17 and the heels
    assert len(coco & openpose) == 23 + 68 + 42


def test_masking_hides_what_the_loss_asks_for(tmp_path):
    sign = Sign(pose_corpus(tmp_path), "--criterion masked_poses", GRAPH)
    poses = torch.cat([torch.rand(20, 30, POINTS, 2), torch.ones(20, 30, POINTS, 1)], 3)
    held, masked = sign.criterion.mask(poses)
    assert torch.equal(held[~masked], poses[~masked]) and torch.equal(held[..., 2] == 0, masked)
    assert torch.equal(held[:, 1:, :, :2][masked[:, 1:]], held[:, :-1, :, :2][masked[:, 1:]])
    assert masked[:, 1:].float().mean() == pytest.approx(1 - 0.7**2, abs=0.05)
    assert masked.all(2).any()
    with pytest.raises(UserError, match="is for poses"):
        Sign(sign_corpus(tmp_path / "features"), "--criterion masked_poses")


@pytest.mark.fairseq
def test_unlabelled_poses_pretrain_an_encoder_that_a_translator_starts_from(run, tmp_path):
    data = pose_corpus(tmp_path)
    (tmp_path / "bare.csv").write_text("id,clip\n" + "".join(f"{n},train{n}.npy\n" for n in range(6)))
    table = f"--train {tmp_path}/bare.csv --skeleton {tmp_path}/skeleton.json"
    main(f"prepare table {table} --unlabelled --lang en --input pose --out {tmp_path}/bare".split())
    with pytest.raises(UserError, match="has no translations"):
        Sign(tmp_path / "bare", arch=GRAPH)
    flags = f"{SIGN} {QUIET} --arch sign_graph"
    log = run(f"fairseq-train bare {flags} --criterion masked_poses --embed-dim 16 --max-epoch 20", tmp_path).stdout
    losses = [
        float(json.loads(line.partition(" | train | ")[2])["train_loss"])
        for line in log.splitlines()
        if " | train | " in line
    ]
    assert np.mean(losses[-5:]) < np.mean(losses[:5])
    later = "--finetune-from-model checkpoints/checkpoint_last.pt --max-update 1 --lr 1e-9 --disable-validation"
    log = run(f"fairseq-train {data} {flags} {later} --save-dir one", tmp_path).stdout
    assert "0 of its 6 words, 14 of its 14 points" in log
    weights = [load_state(tmp_path / name / "checkpoint_last.pt")["model"] for name in ("checkpoints", "one")]
    torch.testing.assert_close(*(one["encoder.layers.0.fc1.weight"] for one in weights))
