"""Each mechanism of the two systems, against what its definition says."""

import re

import pytest
import torch
from fairseq.sequence_generator import SequenceGenerator
from gloss_systems import SMALLEST, System, shaken
from torch.nn import functional

from fairseq_divslt.criterions.reward import MaxRewardConfig, MaxRewardRl
from fairseq_divslt.decoding.generator import Generator
from fairseq_divslt.decoding.search import BeamSettings
from fairseq_divslt.errors import UserError
from fairseq_divslt.text.vocabulary import EOS, PAD

S3D = {"cnn": "s3d", "pose_network": "s3d", "pretrained_s3d": "none", "temporal_blocks": 2, "heat_map_size": 8}


def heads_that_move(system, changed_input):
    """The heads whose states change with that input."""
    inputs = system.batch()["net_input"]
    before = system.model.eval().encode(inputs)["head_states"]
    after = system.model.encode({**inputs, changed_input: inputs[changed_input] + 1})["head_states"]
    heads = system.model.encoder.recogniser.heads
    return {name for name, one, other in zip(heads, before, after, strict=True) if not torch.equal(one, other)}


def losses_of(system):
    batch = system.batch()
    encoded = system.model.encode(batch["net_input"])
    return batch, encoded, system.model.extra_losses(encoded, batch)


def reached_by(loss, model):
    """The names of the parameters to which `loss` gives a gradient."""
    named = {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}
    gradients = torch.autograd.grad(loss.sum(), list(named.values()), allow_unused=True, retain_graph=True)
    return {name for name, gradient in zip(named, gradients, strict=True) if gradient is not None}


def test_lateral_connections_run_both_ways_after_each_of_three_blocks(both):
    system = shaken(both)
    laterals = system.model.encoder.recogniser.laterals
    assert [len(connections) for connections in laterals.values()] == [3, 3]
    for block in range(3):
        for connections in laterals.values():
            for index, lateral in enumerate(connections):
                lateral.convolution.weight.data.fill_(0.1 * (index == block))
        assert (
            heads_that_move(system, "poses") == heads_that_move(system, "src_tokens") == {"features", "pose", "joint"}
        )


def test_without_them_only_the_joint_head_sees_both_streams(both):
    system = shaken(both, no_lateral=True)
    assert heads_that_move(system, "poses") == {"pose", "joint"}
    assert heads_that_move(system, "src_tokens") == {"features", "joint"}
    assert list(shaken(both, no_joint_head=True).model.decoder.members) == ["features", "pose"]


def test_every_head_is_trained_by_ctc_and_recognition_takes_their_mean(both):
    system = shaken(both)
    batch, encoded, losses = losses_of(system)
    ctc, steps = system.model.ctc, (~encoded["step_padding"][0]).sum(1)
    clip = int(steps.argmax())
    heads = [
        layer(x[:, clip]).log_softmax(1) for layer, x in zip(ctc.output.values(), encoded["head_states"], strict=True)
    ]
    target = torch.tensor(ctc.glosses.encode(batch["glosses"][clip]))
    each = [
        functional.ctc_loss(head, target, steps[clip], torch.tensor(len(target)), reduction="sum") for head in heads
    ]
    torch.testing.assert_close(losses["ctc_loss"][1][clip], sum(each))
    torch.testing.assert_close(system.model.gloss_log_probs(encoded)[clip].exp(), torch.stack(heads).exp().mean(0))


def test_the_heads_mean_teaches_each_head_at_each_step_and_gets_no_gradient(both):
    system = shaken(both, distillation_weight=0.7)
    _, encoded, losses = losses_of(system)
    weight, loss = losses["distillation_loss"]
    layers, real = system.model.ctc.output.values(), ~encoded["step_padding"][0].T
    heads = torch.stack([layer(x).softmax(2) for layer, x in zip(layers, encoded["head_states"], strict=True)])
    teacher = heads.mean(0).detach()
    expected = ((teacher * (teacher / heads).log()).sum((0, 3)) * real).sum(0)
    assert weight == 0.7
    torch.testing.assert_close(loss, expected)
    # A teacher with a gradient would leave the loss as it is, and add nothing at first order: so look at the second.
    biases = [layer.bias for layer in layers]
    first = torch.autograd.grad(loss.sum(), biases[0], create_graph=True)[0]
    assert not torch.autograd.grad(first[0], biases[1], materialize_grads=True)[0].any()


def test_each_pyramid_adds_two_ctc_losses_at_the_earlier_blocks_rate_in_training_only(both):
    system = shaken(both, temporal_blocks=2)
    batch, encoded, losses = losses_of(system)
    assert [losses[f"{name}_pyramid_loss"][0] for name in ("features", "pose")] == [0.2, 0.5]
    halved = (batch["net_input"]["src_lengths"] + 1) // 2
    assert [(~padding).sum(1).tolist() for padding in encoded["pose_pyramid_padding"]] == [halved.tolist()] * 2
    reached = reached_by(losses["pose_pyramid_loss"][1], system.model)
    prefix = "encoder.recogniser"
    assert {f"{prefix}.pyramids.pose.levels.{level}.output.bias" for level in (0, 1)} <= reached
    assert f"{prefix}.streams.pose.blocks.3.convolution.weight" in reached  # by the way down from the top
    system.model.eval()
    assert set(losses_of(system)[2]) == {"ctc_loss", "distillation_loss"}
    assert set(losses_of(shaken(both, "mmtlb_tiny"))[2]) == {"ctc_loss"}


def test_stage_1_trains_each_translator_apart_through_its_mapper_and_head(both):
    system = shaken(both, ctc_weight=0.0)
    model, batch = system.model, system.batch()
    texts, clips = batch["references"], torch.repeat_interleave(batch["reference_counts"])
    logits = model.translator_logits(model.encode(batch["net_input"]), texts, clips)
    each = [functional.cross_entropy(one, texts[texts != PAD], reduction="sum") for one in logits]
    system.criterion.label_smoothing = 0
    loss, _, _ = system.criterion(model, {**batch, "encoded": model.encode(batch["net_input"])})
    torch.testing.assert_close(loss, sum(each) / 3)
    for name, one in zip(("features", "pose", "joint"), each, strict=True):
        parts = {found[0] for key in reached_by(one, model) if (found := re.search(r"(heads|mappers)\.\w+", key))}
        assert parts == {f"heads.{name}", f"mappers.{name}"}


@pytest.mark.parametrize("temperature", [1.0, 0.5])
def test_the_search_averages_the_translators_probabilities_as_stage_2_scores_them(both, temperature):
    system = shaken(both)
    model, batch = system.model.eval(), system.batch([0])
    encoded, text = model.encode(batch["net_input"]), batch["target"]
    each = torch.stack(model.translator_logits(encoded, text, torch.tensor([0]))).softmax(2)
    assert len(each) == 3
    expected = (each.mean(0).log() / temperature).log_softmax(1)
    searched = model.start_decoding(encoded, temperature).advance(text.roll(1, 1)[None])[0, 0]
    torch.testing.assert_close(searched, expected)
    torch.testing.assert_close(
        (model.token_logits(encoded, text, torch.tensor([0])) / temperature).log_softmax(1), expected
    )


def test_fairseqs_own_generator_finds_what_ours_does(both):
    system = shaken(both)
    model, batch = system.model.eval(), system.batch([0, 1])
    ours = Generator(BeamSettings(1, 1, 0), system.task.spec.vocabulary.decode, max_length_b=4).generate([model], batch)
    theirs = SequenceGenerator([model], system.task.target_dictionary, 1, max_len_b=4).generate([model], batch)
    for one, other in zip(ours, theirs, strict=True):
        assert one[0]["tokens"].tolist() == other[0]["tokens"].tolist()
        assert one[0]["tokens"][-1] == EOS


@pytest.mark.parametrize("options", [{}, {"translators": "pose"}, {"translators": "pose", "no_lateral": True}])
def test_stage_2_reaches_every_parameter_that_is_not_frozen(both, options):
    system = shaken(both, **options)
    system.model.drop_extra_losses()
    loss, _, _ = MaxRewardRl(system.task, MaxRewardConfig(rl_samples=2))(system.model, system.batch())
    assert reached_by(loss, system.model) == {name for name, p in system.model.named_parameters() if p.requires_grad}


@pytest.mark.parametrize(
    "options",
    [{}, S3D | {"pose_network": "plain"}, pytest.param(S3D, marks=pytest.mark.slow)],
    ids=["small", "mixed", "s3d"],
)
def test_a_clip_is_recognised_alike_alone_and_in_a_batch_and_every_weight_is_trained(filmed, options):
    system = shaken(filmed, **options) if not options else shaken_heads(filmed, options)
    model, clips = system.model, [0, 1, 2]
    loss, _, _ = system.criterion(model, system.batch(clips))
    assert reached_by(loss, model) == {name for name, _ in model.named_parameters()}
    with torch.no_grad():
        together = model.gloss_log_probs(model.eval().encode(system.batch(clips)["net_input"]))
        shortest = min(clips, key=lambda clip: system.dataset.clips[clip].length)
        (alone,) = model.gloss_log_probs(model.encode(system.batch([shortest])["net_input"]))
    assert len(alone) < together.size(1)
    torch.testing.assert_close(together[shortest, : len(alone)], alone, atol=1e-4, rtol=1e-4)


def shaken_heads(data, options):
    """S3D is large, so only what starts at zero is moved."""
    system = System(data, **(SMALLEST | options))
    for parameter in system.model.encoder.recogniser.laterals.parameters():
        parameter.data += 0.001
    return system


def test_frozen_blocks_keep_their_weights_and_statistics(both):
    system = shaken(both, freeze_video_blocks=2)
    recogniser = system.model.train().encoder.recogniser
    frozen = {name for name, parameter in recogniser.named_parameters() if not parameter.requires_grad}
    assert {".".join(name.split(".")[: 3 + name.startswith("streams")]) for name in frozen} == {
        *("streams.features.blocks.0", "streams.features.blocks.1", "laterals.features.0")
    }
    system.criterion(system.model, system.batch())
    assert [bool(block.norm.running_mean.any()) for block in recogniser.streams["features"].blocks] == [0, 0, 1, 1]


@pytest.mark.parametrize(
    ("arch", "options", "message"),
    [
        ("mmtlb_tiny", {"inputs": "features,pose"}, "only --arch two_stream reads two"),
        ("mmtlb_tiny", {"inputs": "gloss"}, "only in --step gloss_to_text"),
        ("two_stream_tiny", {"translators": "video"}, "heads are features, pose, joint"),
        ("two_stream_tiny", {"step": "sign_to_gloss", "ctc_weight": 0.0}, "--ctc-weight above 0"),
        ("two_stream_tiny", {"freeze_pose_blocks": 5}, "from 0 to 4"),
        ("two_stream_tiny", {"pose_network": "s3d"}, "--temporal-blocks 2"),
        ("mmtlb_tiny", {"pretrained_s3d": "s3d.pt"}, "without --cnn s3d"),
    ],
)
def test_options_that_cannot_work_are_refused(both, arch, options, message):
    with pytest.raises(UserError, match=message):
        shaken(both, arch, **options)


def test_options_that_a_model_of_one_stream_has_no_use_for_are_named(both, caplog):
    shaken(both, "mmtlb_tiny")
    assert "WARNING" not in caplog.text
    shaken(both, "mmtlb_tiny", no_lateral=True, freeze_pose_blocks=1)
    assert "--no-lateral has no effect on a model that reads only features" in caplog.text
    assert "--freeze-pose-blocks has no effect" in caplog.text


def test_frozen_random_weights_are_not_trained_on_unless_a_checkpoint_fills_them(both):
    system = shaken(both, freeze_pose_blocks=1)
    with pytest.raises(UserError, match=r"read pose would keep random weights.*--freeze-pose-blocks"):
        system.task.train_step(system.batch(), system.model, system.criterion, None, 0)
    system.model.load_state_dict(shaken(both).model.state_dict())
    system.model.set_num_updates(0)


def test_a_corpus_of_one_input_is_refused(both):
    with pytest.raises(UserError, match="Add poses with `divslt join`"):
        shaken(both.parent / "features/data")
