"""Packed linear layers: their results, the kernels that they have compiled, and torch without its private ones."""

import copy

import pytest
import torch

from fairseq_divslt.decoding import linear
from fairseq_divslt.errors import UserError

CPU = torch.device("cpu")


@pytest.fixture
def model():
    linear._packer.cache_clear()
    torch.manual_seed(0)
    yield torch.nn.Sequential(torch.nn.Linear(8, 12), torch.nn.Linear(12, 3, bias=False)).requires_grad_(False)
    linear._packer.cache_clear()


def test_inputs_of_many_sizes_need_few_kernels(model, monkeypatch):
    packed = linear.make_ready(copy.deepcopy(model), CPU, "float32")
    if type(packed[0]) is torch.nn.Linear:
        pytest.skip("this build of torch has no oneDNN")
    kernel, sizes = torch.ops.mkldnn._linear_pointwise.default, set()

    def counted(x, *arguments):
        sizes.add(x.numel() // x.size(-1))
        return kernel(x, *arguments)

    monkeypatch.setattr(torch.ops.mkldnn._linear_pointwise, "default", counted)
    for shape in [*((length,) for length in range(1, 201)), (3, 7), (5, 1, 13)]:
        x = torch.randn(*shape, 8)
        torch.testing.assert_close(packed(x), model(x))
    assert len(sizes) <= 30


@pytest.mark.parametrize("change", ["another signature", "another result"])
def test_torchs_own_layers_stay_where_its_private_kernel_has_changed(model, monkeypatch, change):
    kernel = (lambda x: x) if change == "another signature" else lambda x, *arguments: x.new_zeros(len(x), 16)
    monkeypatch.setattr(torch.ops.mkldnn._linear_pointwise, "default", kernel)
    x = torch.randn(5, 8)
    assert torch.equal(linear.make_ready(copy.deepcopy(model), CPU, "float32")(x), model(x))


def test_int8_is_refused_where_torch_has_dropped_it(model, monkeypatch):
    monkeypatch.delattr(torch, "quantize_per_channel")
    with pytest.raises(UserError, match="int8 needs"):
        linear.make_ready(model, CPU, "int8")
