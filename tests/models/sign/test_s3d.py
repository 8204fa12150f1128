"""S3D and its weights, against plain 3D layers that read a file in the published layout."""

import math
import os

import pytest
import torch
from gloss_systems import System
from tiny import sign_corpus
from torch.nn import functional

from fairseq_divslt.errors import UserError
from fairseq_divslt.media.poses.skeleton import Part, Skeleton
from fairseq_divslt.models.sign.gloss_systems.recogniser import HeatMaps
from fairseq_divslt.models.sign.s3d import S3d, VideoS3d, load_s3d
from fairseq_divslt.models.sign.temporal import ClipMaps

# By its place in the network, each Inception module's input and its six widths, from the Inception paper's Table 1.
MIXED = {
    5: (192, 64, 96, 128, 16, 32, 32),
    6: (256, 128, 128, 192, 32, 96, 64),
    8: (480, 192, 96, 208, 16, 48, 64),
    9: (512, 160, 112, 224, 24, 64, 64),
    10: (512, 128, 128, 256, 24, 64, 64),
    11: (512, 112, 144, 288, 32, 64, 64),
    12: (528, 256, 160, 320, 32, 128, 128),
}


@pytest.fixture(scope="module")
def published():
    """Random weights under the names of S3D_kinetics400.pt, and the same under torchvision's."""
    torch.manual_seed(0)
    original, torchvision = {}, {}

    def unit(place, suffix, other_place, inputs, outputs, *kernel):
        weight = torch.randn(outputs, inputs, *kernel) * (2 / inputs / math.prod(kernel)) ** 0.5
        original[f"module.base.{place}.conv{suffix}.weight"] = torchvision[f"features.{other_place}.0.weight"] = weight
        for name, low in (("weight", 0.5), ("bias", -0.5), ("running_mean", -0.5), ("running_var", 0.5)):
            original[f"module.base.{place}.bn{suffix}.{name}"] = torch.rand(outputs) + low
            torchvision[f"features.{other_place}.1.{name}"] = original[f"module.base.{place}.bn{suffix}.{name}"]

    def separable(place, inputs, outputs, size=3):
        unit(place, "_s", f"{place}.0", inputs, outputs, 1, size, size)
        unit(place, "_t", f"{place}.1", outputs, outputs, size, 1, 1)

    separable(0, 3, 64, 7)
    unit(2, "", 2, 64, 64, 1, 1, 1)
    separable(3, 64, 192)
    for n, (inputs, *widths) in MIXED.items():
        unit(f"{n}.branch0.0", "", f"{n}.branch0", inputs, widths[0], 1, 1, 1)
        unit(f"{n}.branch3.1", "", f"{n}.branch3.1", inputs, widths[5], 1, 1, 1)
        for branch, (inner, outer) in ((1, widths[1:3]), (2, widths[3:5])):
            unit(f"{n}.branch{branch}.0", "", f"{n}.branch{branch}.0", inputs, inner, 1, 1, 1)
            separable(f"{n}.branch{branch}.1", inner, outer)
    return original | {"module.fc.0.bias": torch.zeros(400)}, torchvision


def by_definition(weights, x):
    """The first four blocks on one clip (1, 3, frames, height, width)."""

    def unit(x, place, suffix="", stride=1):
        weight = weights[f"module.base.{place}.conv{suffix}.weight"]
        x = functional.conv3d(x, weight, None, stride, [size // 2 for size in weight.shape[2:]])
        norm = [
            weights[f"module.base.{place}.bn{suffix}.{n}"] for n in ("running_mean", "running_var", "weight", "bias")
        ]
        return functional.batch_norm(x, *norm, eps=1e-3).relu()

    def separable(x, place, stride=1):
        return unit(unit(x, place, "_s", (1, stride, stride)), place, "_t", (stride, 1, 1))

    def pool_in_space(x):
        return functional.max_pool3d(x, (1, 3, 3), (1, 2, 2), (0, 1, 1))

    x = pool_in_space(separable(unit(pool_in_space(separable(x, 0, 2)), 2), 3))
    for n in MIXED:
        x = functional.max_pool3d(x, 3, 2, 1) if n == 8 else x
        middle = [separable(unit(x, f"{n}.branch{b}.0"), f"{n}.branch{b}.1") for b in (1, 2)]
        pooled = unit(functional.max_pool3d(x, 3, 1, 1), f"{n}.branch3.1")
        x = torch.cat([unit(x, f"{n}.branch0.0"), *middle, pooled], 1)
    return x.mean((3, 4))[0].T


@pytest.mark.parametrize(
    ("layout", "mean", "deviation"),
    [(0, 0.5, 0.5), (1, (0.43216, 0.394666, 0.37645), (0.22803, 0.22145, 0.216989))],
    ids=["kylemin", "torchvision"],
)
@torch.no_grad()
def test_each_clip_of_a_batch_gets_what_the_published_network_gives_it(published, tmp_path, layout, mean, deviation):
    torch.save(published[layout], tmp_path / "s3d.pt", _use_new_zipfile_serialization=bool(layout))
    front_end = VideoS3d().eval()
    load_s3d(front_end, str(tmp_path / "s3d.pt"))
    frames, lengths = torch.randint(256, (15, 24, 24, 3), dtype=torch.uint8), [9, 1, 5]
    found = front_end(ClipMaps(frames, torch.tensor(lengths)))
    pixels = (frames / 255 - torch.tensor(mean)) / torch.tensor(deviation)
    expected = [by_definition(published[0], clip.permute(3, 0, 1, 2)[None]) for clip in pixels.split(lengths)]
    assert (found.lengths.tolist(), found.rows.size(1)) == ([3, 1, 2], 832)
    torch.testing.assert_close(found.rows, torch.cat(expected), rtol=1e-3, atol=1e-3)


def test_a_network_of_heat_maps_takes_all_but_the_first_convolution_and_other_files_are_refused(published, tmp_path):
    class RunsCode:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    network, path = S3d(channels=5), tmp_path / "s3d.pt"
    torch.save({"state_dict": published[0]}, path)
    load_s3d(network, str(path))
    assert torch.equal(network.base[0].conv_t.weight, published[0]["module.base.0.conv_t.weight"])
    for content, message in (({"x": RunsCode()}, "more than weights"), ({}, "has no base.0.bn_s|has no base.0.conv_t")):
        torch.save(content, path)
        with pytest.raises(UserError, match=message):
            load_s3d(network, str(path))
    assert not (tmp_path / "ran").exists()
    for name, message in (("", "--pretrained-s3d names"), (str(tmp_path / "absent.pt"), "No such file")):
        with pytest.raises(UserError, match=message):
            load_s3d(network, name)


@pytest.mark.parametrize("arch", ["mmtlb_tiny", "divslt_tiny"])
def test_training_starts_from_the_file_that_the_flag_names(published, tmp_path, arch):
    torch.save(published[0], tmp_path / "s3d.pt")
    options = {"cnn": "s3d", "pretrained_s3d": str(tmp_path / "s3d.pt"), "frame_size": 8}
    model = System(sign_corpus(tmp_path, "video"), arch, **options).model
    (network,) = (module for module in model.modules() if isinstance(module, S3d))
    assert torch.equal(network.base[0].conv_s.weight, published[0]["module.base.0.conv_s.weight"])


def test_it_is_a_front_end_of_other_architectures_too(tmp_path):
    options = {"cnn": "s3d", "pretrained_s3d": "none", "frame_size": 8, "temporal_blocks": 1, "embed_dim": 8}
    sign = System(sign_corpus(tmp_path, "video"), "divslt_tiny", **options)
    inputs = sign.batch()["net_input"]
    states = (~sign.model.encode(inputs)["encoder_padding_mask"][0]).sum(1)
    assert states.tolist() == [math.ceil(frames / 8) for frames in inputs["src_lengths"].tolist()]
    assert torch.equal(sign.model.encoder.output_lengths(inputs["src_lengths"]), states)
    assert sign.model.encoder.frames_per_step == 8


def test_a_heat_map_is_a_gaussian_at_its_point_and_empty_where_that_is_unseen():
    skeleton = Skeleton((Part("body", ("skipped", "seen", "unseen")),))
    x, y = (84.5 / 112 - 0.5) * 4, (20.5 / 112 - 0.5) * 4  # the centre of a pixel, in shoulder widths
    ((seen, unseen),) = HeatMaps(skeleton, [1, 2], 112)(torch.tensor([[0, 0, 1, x, y, 1, x, y, 0]]))
    assert seen[20, 84] == pytest.approx(1)
    assert seen[24, 84] == pytest.approx(math.exp(-0.5), rel=1e-4)  # 8 pixels of a frame of 224 are 4 of the map
    assert seen[20, 76] == pytest.approx(math.exp(-2), rel=1e-4)
    assert not unseen.any()
