"""sign_graph, and what all architectures do with poses."""

import numpy as np
import pytest
import torch
from pose_corpus import LEFT_HAND, POINTS, pose_corpus
from tiny import SMALL, Sign, sign_corpus

from fairseq_divslt.errors import UserError
from fairseq_divslt.media.poses.skeleton import Part, Skeleton
from fairseq_divslt.models.sign.batch_norm import PLAIN_NORM
from fairseq_divslt.models.sign.front_ends import Features
from fairseq_divslt.models.sign.graph import GraphConvolution, bone_directions, shape_of
from fairseq_divslt.models.sign.points import parents_among

GRAPH = "--arch sign_graph --embed-dim 16 --ffn-embed-dim 16 --graph-dim 4"


@pytest.fixture(scope="module", params=["flat", "depth"])
def data(request, tmp_path_factory):
    return pose_corpus(tmp_path_factory.mktemp("poses"), depth=request.param == "depth")


def build(data, flags="", arch=GRAPH):
    return Sign(data, f"--no-augment --dropout 0 {flags}", arch)


def test_a_graph_convolution_is_its_definition():
    torch.manual_seed(0)
    layer, x = GraphConvolution(torch.randn(3, 3), 2, 4), torch.randn(3, 5, 2)
    layer.bias.data.normal_()
    for point in range(3):
        neighbours = sum(layer.adjacency[point, other] * x[other] for other in range(3))
        expected = x[point] @ layer.of_point.weight.T + neighbours @ layer.of_neighbours.weight.T + layer.bias[point]
        torch.testing.assert_close(layer(x)[point], expected.relu())


def test_each_parts_graph_starts_from_its_bones(data):
    parts = build(data).model.encoder.front_end.parts
    assert list(parts) == ["body", "left_hand", "right_hand", "face"]
    assert parts["right_hand"].layers[0].adjacency.tolist() == [[0, 0.5, 0.5], [1, 0, 0], [1, 0, 0]]


def test_a_shape_is_the_same_in_any_place_and_at_any_size_and_ignores_points_that_were_never_seen():
    square = torch.tensor([[[1.0, 1], [1, 3], [3, 1], [3, 3], [0, 0]]])
    expected = torch.tensor([[[-1.0, -1], [-1, 1], [1, -1], [1, 1], [0, 0]]]) / 2**0.5
    moved = torch.where(square == 0, 0, 0.1 * square + 7)
    torch.testing.assert_close(
        shape_of(torch.cat([square, moved, 0 * square])), torch.cat([expected, expected, 0 * expected])
    )


@pytest.mark.parametrize("arch", [GRAPH, f"{SMALL} --points signing"])
@pytest.mark.parametrize(("flags", "unread"), [("", [4]), ("--points signing,-face,-nose", [0, 4, 5, 6, 7])])
def test_every_value_of_the_chosen_points_counts_and_no_other(data, arch, flags, unread):
    sign = build(data, flags, arch)
    frames = sign.dataset[5].source.requires_grad_()
    states = sign.model.encoder.eval()(frames[None], torch.tensor([len(frames)]))["encoder_out"][0]
    (gradient,) = torch.autograd.grad((states * torch.randn_like(states)).sum(), frames)
    counts = gradient.unflatten(1, (POINTS, -1)).any(0)  # depth too, where there is any
    assert counts.tolist() == [
        [point not in unread] * sign.task.spec.skeleton.values_per_point for point in range(POINTS)
    ]


def test_padding_changes_nothing_in_training_and_a_clip_is_encoded_alike_alone(data):
    sign = build(data)
    encoder, (source, lengths, _) = sign.model.encoder, sign.batch()["net_input"].values()
    padding = torch.arange(source.size(1))[:, None] >= lengths[:, None, None]
    torch.testing.assert_close(encoder(source.masked_fill(padding, 1e3), lengths), encoder(source, lengths))
    together = encoder.eval()(source, lengths)["encoder_out"][0]
    for clip, length in enumerate(lengths):  # the first has one frame
        alone = encoder(source[clip, None, :length], length[None])["encoder_out"][0]
        torch.testing.assert_close(alone[:, 0], together[: len(alone), clip], atol=1e-4, rtol=0)


def test_grouped_references_give_the_gradient_of_pairs(data):
    gradients = []
    for strategy in ("grouped", "pairs"):
        sign = build(data, f"--reference-strategy {strategy}")
        loss, size, _ = sign.criterion(sign.model, sign.batch())
        gradients.append(sign.gradient(loss / size))
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize(
    ("criterion", "precision"),
    [("multi_ref_cross_entropy", "bf16"), ("max_reward_rl", "amp"), ("vision_language_pretraining", "fp32")],
)
def test_every_weight_gets_a_gradient_under_each_criterion(data, criterion, precision):
    sign = Sign(data, f"--criterion {criterion}", GRAPH)
    with torch.autocast("cpu", enabled=precision == "amp"):
        loss = sign.criterion(sign.model.bfloat16() if precision == "bf16" else sign.model, sign.batch())[0]
    loss.backward()
    assert not [key for key, p in sign.model.named_parameters() if p.grad is None or not p.grad.isfinite().all()]


def test_a_hand_that_training_always_saw_can_be_missing(data):
    sign = build(data, arch=SMALL)
    front_end, frames = sign.model.encoder.front_end, torch.cat([sign.dataset[index].source for index in range(6)])
    for _ in range(300):
        front_end(frames)
    missing = frames.unflatten(1, (POINTS, -1)).clone()
    missing[:, LEFT_HAND, -1] = 0
    torch.testing.assert_close(front_end.eval()(missing.flatten(1)), front_end(frames), atol=0.01, rtol=0)


def test_features_that_varied_in_training_are_standardised_however_small_or_far_out():
    front_end, training = Features(2), torch.tensor([[-1e-3, -1.0], [1e-3, 1.0]]).repeat(500, 1)
    for _ in range(300):
        front_end(training)
    expected = [3e-3 / np.sqrt(1e-6 + 1e-5), 40]
    assert front_end.eval()(torch.tensor([[3e-3, 40]]))[0].tolist() == pytest.approx(expected, rel=1e-2)


@pytest.mark.parametrize(("arch", "flags"), [(GRAPH, ""), (SMALL, "--points hands")])
@pytest.mark.parametrize(("kind", "cure"), [("features", "--input pose"), ("video", "divslt cache poses")])
def test_other_inputs_are_refused_with_the_way_to_poses(tmp_path, arch, flags, kind, cure):
    with pytest.raises(UserError, match=f"is for poses, and this corpus holds {kind}.*{cure}"):
        Sign(sign_corpus(tmp_path, kind, (1, 1, 1)), flags, arch)


def test_a_bone_points_away_from_its_parent_whatever_its_length_unless_an_end_was_never_seen():
    arm = torch.tensor([[[1.0, 1], [4, 5], [4, 3], [0, 0], [2, 2]]])
    expected = torch.tensor([[[0, 0], [0.6, 0.8], [0, -1], [0, 0], [0, 0]]])
    for size in (1, 0.5):
        torch.testing.assert_close(bone_directions(size * arm, torch.tensor([0, 0, 1, 2, 3])), expected)


def test_bones_lead_away_from_the_first_point_and_skip_those_that_are_left_out():
    ring = Skeleton((Part("body", tuple("abcdefg"), ((1, 0), (2, 1), (2, 3), (3, 4), (4, 0), (6, 5))),))
    assert parents_among(ring, range(7)) == [0, 0, 1, 4, 0, 5, 5]
    assert parents_among(ring, [0, 2, 6]) == [0, 0, 2]


def test_part_dropout_hides_a_part_for_all_of_a_clip_and_only_in_training(data):
    model = build(data, "--part-dropout 0.25").model
    encoder, frames, lengths = model.encoder, torch.zeros(1200, model.spec.feature_size), torch.full((400,), 3)
    for index, part in enumerate(encoder.front_end.parts.values()):  # each part now gives 1 in a place of its own
        part.forward = lambda poses, settings, index=index: torch.eye(4)[index].expand(len(poses), 4)
    shares = encoder.train().read_frames(frames, lengths, PLAIN_NORM).view(400, 3, 4)
    assert shares.unique().tolist() == pytest.approx([0, 1 / 0.75])
    assert (shares == shares[:, :1]).all()
    assert (shares[:, 0] == 0).float().mean(0).tolist() == pytest.approx([0.25] * 4, abs=0.07)
    assert (shares[:, 0, 0] != shares[:, 0, 1]).any()
    assert (encoder.eval().read_frames(frames, lengths, PLAIN_NORM) == 1).all()
    with pytest.raises(UserError, match="--part-dropout must be from 0 to below 1"):
        build(data, "--part-dropout 1")
    with pytest.raises(UserError, match="would hide whole clips"):
        build(data, "--part-dropout 0.1 --points body")
