"""Each kernel against torch's own layer in float64, and the choice among them."""

import copy
from types import SimpleNamespace

import pytest
import torch
from torch import nn

from fairseq_divslt.decoding import kernels, linear

CPU = torch.device("cpu")


class FeedForward(nn.Module):
    def __init__(self, shift):
        super().__init__()
        torch.manual_seed(0)
        self.fc1, self.activation_fn, self.fc2 = nn.Linear(8, 200), nn.ReLU(), nn.Linear(200, 6)
        self.fc1.bias.data += shift

    def forward(self, x):
        return self.fc2(self.activation_fn(self.fc1(x)))


@pytest.fixture(autouse=True)
def fresh_trials():
    linear._packer.cache_clear()
    if not (linear._packer("float32") and linear._packer(linear._HALF_STORAGE)):
        pytest.skip("this build of torch lacks oneDNN or FBGEMM")
    linear._packer.cache_clear()
    yield
    linear._packer.cache_clear()


def ready_and_right(model):
    ready = linear.make_ready(copy.deepcopy(model), CPU, "float32")
    for shape in [(1,), (3, 1), (2, 19)]:
        x = torch.randn(*shape, 8)
        torch.testing.assert_close(ready(x).double(), copy.deepcopy(model).double()(x.double()), atol=2e-6, rtol=2e-6)
    return ready


@pytest.mark.parametrize(("shift", "is_sparse"), [(-100, True), (-1.2, True), (1, False)])
def test_weights_of_inputs_that_are_zero_are_skipped_only_where_most_are(shift, is_sparse):
    ready = ready_and_right(FeedForward(shift))
    ready.fc2._by_input.fill_(1)
    x = torch.randn(9, 8)
    as_if_ones = ready.activation_fn(ready.fc1(x)).sum(1, keepdim=True) + ready.fc2._bias
    assert torch.allclose(ready(x), as_if_ones, atol=1e-4) == is_sparse


def test_a_diverged_input_is_not_taken_for_zero():
    x = torch.zeros(2, 200)
    x[1, 7] = torch.nan
    assert ready_and_right(FeedForward(0)).fc2(x).isnan().tolist() == [[False] * 6, [True] * 6]


@pytest.mark.parametrize(
    ("dtype", "scale", "is_halved"),
    [("bfloat16", 1, True), ("float16", 1, True), ("float32", 1, False), ("bfloat16", 2**-15, False)],
)
def test_weights_are_stored_in_16_bits_only_if_that_loses_nothing(dtype, scale, is_halved):
    model = FeedForward(0)
    model.fc1.weight.data = model.fc1.weight.data.to(getattr(torch, dtype)).float() * scale
    assert isinstance(ready_and_right(model).fc1, kernels.HalfKernel) == is_halved


def test_one_weight_beyond_float16_keeps_its_layer_in_float32():
    weight = torch.ones(4, 4)
    assert kernels.fits_16_bits(weight)
    weight[3, 3] = 2.0**17
    assert not kernels.fits_16_bits(weight)


@pytest.mark.parametrize("kernel", [lambda x: x, lambda x, weight: x.new_zeros(len(x), 16)])
def test_weights_stay_in_float32_where_torchs_kernel_for_16_bits_has_changed(monkeypatch, kernel):
    monkeypatch.setattr(torch.ops.quantized, "linear_dynamic_fp16", SimpleNamespace(op=kernel))
    assert isinstance(ready_and_right(FeedForward(0).bfloat16().float()).fc1, kernels.PackedKernel)


def test_the_norm_is_t5s_also_where_its_epsilon_counts():
    norm = nn.RMSNorm(16, eps=1e-6)
    norm.variance_epsilon, norm.weight.data = norm.eps, torch.linspace(-2, 2, 16)
    x = torch.linspace(-1, 3, 16) * torch.tensor([0, 1e-4, 1, 1e4])[:, None]
    torch.testing.assert_close(kernels.RmsKernel(norm)(x), norm(x).detach())
