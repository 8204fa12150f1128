import copy

import pytest
import torch
from fairseq.models import MODEL_DATACLASS_REGISTRY
from tiny import Sign, sign_corpus
from torch import nn

from fairseq_divslt.decoding.generator import Generator
from fairseq_divslt.decoding.search import BeamSettings
from fairseq_divslt.errors import UserError
from fairseq_divslt.models.sign.batch_norm import NormSettings, WeightedBatchNorm
from fairseq_divslt.models.sign.front_ends import Features, ResNet18, SmallCnn
from fairseq_divslt.models.sign.temporal import TemporalBlocks


@pytest.mark.parametrize("kind", ["gloss", "features", "video"])
def test_a_clip_translates_the_same_alone_and_in_a_batch(tmp_path, kind):
    sign = Sign(sign_corpus(tmp_path, kind), "--no-augment")
    generator = Generator(BeamSettings(5, 5, 0.5), sign.task.spec.vocabulary.decode, top=3, max_length_b=6)
    for index, together in enumerate(generator.generate([sign.model], sign.batch())):
        (alone,) = generator.generate([sign.model], sign.batch([index]))
        assert [h["tokens"].tolist() for h in alone] == [h["tokens"].tolist() for h in together]
        assert [h["score"] for h in alone] == pytest.approx([h["score"] for h in together], abs=1e-4)


def test_padding_frames_enter_neither_the_cnn_nor_any_statistic(tmp_path):
    sign = Sign(sign_corpus(tmp_path, "video"), "--no-augment --dropout 0")
    source, lengths = (sign.batch()["net_input"][name] for name in ("src_tokens", "src_lengths"))
    seen = []
    sign.model.encoder.front_end.register_forward_pre_hook(lambda module, inputs: seen.append(len(inputs[0])))
    padded = torch.cat([source, torch.full_like(source, 255)], 1)
    torch.testing.assert_close(sign.model.encoder(padded, lengths), sign.model.encoder(source, lengths))
    assert seen == [lengths.sum()] * 2


@pytest.mark.parametrize("length", [1, 2, 7, 12])
def test_temporal_blocks_are_convolution_norm_relu_and_pool(length):
    blocks, x = TemporalBlocks(3, 4, 2).eval(), torch.randn(length, 3)
    expected = x.T[None]
    for linear, norm, _ in blocks.convolutions:
        kernel = linear.weight.unflatten(1, (5, -1)).transpose(1, 2)
        expected = nn.functional.conv1d(nn.functional.pad(expected, (2, 2), "replicate"), kernel)
        expected = nn.functional.max_pool1d(norm(expected).relu(), 2, ceil_mode=True)
    output, lengths = blocks(x, torch.tensor([length]))
    torch.testing.assert_close(output, blocks.output(expected[0].T))
    assert lengths.item() == -(-length // 4)


def test_a_row_of_weight_k_normalises_as_k_copies_would():
    x, weights = torch.randn(3, 4, 2, 2), torch.tensor([1, 3, 2])
    norm = WeightedBatchNorm(4)
    expected = nn.BatchNorm2d(4)(x.repeat_interleave(weights, 0))
    torch.testing.assert_close(norm(x, NormSettings(weights)).repeat_interleave(weights, 0), expected)


def test_the_papers_model_has_the_papers_sizes_and_a_narrow_one_takes_a_training_step(tmp_path):
    data, arch = sign_corpus(tmp_path, "video", (2, 1, 1)), "--arch divslt_base --pretrained-cnn none"
    sign = Sign(data, "--embed-dim 16 --ffn-embed-dim 16 --frame-size 32", arch)
    with torch.device("meta"):
        cfg = MODEL_DATACLASS_REGISTRY["divslt_base"](_name="divslt_base")
        paper = type(sign.model).build_model(cfg, sign.task)
    # GFSLT has about 115M parameters with its 2,454 pieces.
    others = sum(p.numel() for p in paper.parameters()) - 1024 * len(sign.task.spec.vocabulary)
    assert (cfg.frame_size, others + 1024 * 2454) == (224, pytest.approx(115e6, rel=0.03))
    batch = sign.batch()

    def loss():
        torch.manual_seed(0)
        total, size, _ = sign.criterion(sign.model, batch)
        return total / size

    before = loss()
    before.backward()
    assert all(p.grad is not None and p.grad.isfinite().all() for p in sign.model.parameters())
    torch.optim.SGD(sign.model.parameters(), 1e-4).step()
    assert loss() < before


def test_resnet_reads_many_frames_in_slices_as_transformers_reads_them_at_once():
    resnet, sizes = ResNet18().eval(), []
    for norm in resnet.modules():
        if isinstance(norm, WeightedBatchNorm):
            norm.running_mean.normal_(0, 0.1)
    frames = torch.randint(256, (300, 8, 8, 3), dtype=torch.uint8)
    with torch.no_grad():
        whole = resnet.resnet(resnet.pixels(frames)).pooler_output.flatten(1)
        resnet.resnet.pooler.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0])))
        torch.testing.assert_close(resnet(frames), whole, atol=1e-4, rtol=1e-4)
    assert max(sizes) < 300


@pytest.mark.parametrize("weights", [None, torch.tensor([1, 1, 1, 3, 3, 3, 3, 3, 2, 2, 2])])
def test_slices_give_the_gradient_of_plain_passes_over_them_and_move_the_running_statistics_once(weights):
    torch.manual_seed(0)
    cnn, frames = SmallCnn(4), torch.randint(256, (11, 16, 16, 3), dtype=torch.uint8)
    plain, aim, passes = copy.deepcopy(cnn), torch.randn(11, 4), []
    cnn.slice_frames = 4
    cnn.layers.register_forward_pre_hook(lambda _, inputs: passes.append(len(inputs[0])))
    (cnn(frames, NormSettings(weights)) * aim).sum().backward()
    assert passes == [4, 4, 3, 4, 4]  # all but the last are recomputed

    moved = []
    for index in range(3):
        plain.layers[4].reset_running_stats()
        settings = NormSettings(None if weights is None else weights[index::3])
        (plain(frames[index::3], settings) * aim[index::3]).sum().backward()
        moved.append(torch.stack([plain.layers[4].running_mean, plain.layers[4].running_var]))
    torch.testing.assert_close(*([p.grad for p in model.parameters()] for model in (cnn, plain)), atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(torch.stack([cnn.layers[4].running_mean, cnn.layers[4].running_var]), sum(moved) / 3)


def test_running_statistics_keep_steps_that_16_bits_would_lose():
    norm = WeightedBatchNorm(1).bfloat16()
    norm.running_mean.fill_(100)
    norm(torch.full((2, 1), 101, dtype=torch.bfloat16))
    assert float(norm.running_mean) == pytest.approx(100.1)


def test_features_follow_the_models_precision():
    assert Features(3).bfloat16().eval()(torch.ones(2, 3)).dtype == torch.bfloat16


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--max-frames 0", "--max-frames must be at least 1, not 0"),
        ("--attention-heads 0", "--attention-heads must be at least 1"),
        ("--dropout nan", "--dropout must be from 0 to 1"),
        ("--prefix-share 1", "--prefix-share must be from 0 to below 1"),
        ("--cnn vgg", "--cnn takes resnet18, small or s3d, not 'vgg'"),
        ("--criterion max_reward_rl --rl-baseline best", "--rl-baseline takes mean, greedy or none"),
    ],
)
def test_a_value_that_its_flag_does_not_allow_is_refused(tmp_path, flags, message):
    with pytest.raises(UserError, match=message):
        Sign(sign_corpus(tmp_path, clips=(1, 1, 1)), flags)


def test_weights_that_cannot_be_loaded_point_to_training_from_scratch(tmp_path):
    with pytest.raises(UserError, match=r"cannot load ResNet-18.*--pretrained-cnn none"):
        Sign(sign_corpus(tmp_path, "video", (1, 1, 1)), f"--cnn resnet18 --pretrained-cnn {tmp_path}")
