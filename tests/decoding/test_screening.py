"""The screen against the output layer itself, in float64."""

from types import SimpleNamespace

import pytest
import torch

from fairseq_divslt.decoding import screening
from fairseq_divslt.decoding.linear import linear_of

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def small_layers_too(monkeypatch):
    monkeypatch.setattr(screening, "LEAST_WEIGHTS", 0)
    if torch.backends.quantized.engine not in ("x86", "fbgemm"):
        pytest.skip("this build of torch has no FBGEMM")
    screening._is_offered.cache_clear()
    torch.manual_seed(0)
    yield
    screening._is_offered.cache_clear()


@pytest.mark.parametrize("kind", ["plain", "near ties", "shifted", "uneven", "one sign", "few dimensions"])
def test_bounds_hold_and_the_best_allowed_token_is_found(kind):
    width = 3 if kind == "few dimensions" else 48  # where the bound is nearly reached
    weight, bias, states = torch.randn(5000, width), torch.randn(5000), torch.randn(2, 20, width)
    if kind == "near ties":  # far closer than 8 bits can tell
        weight, bias = weight[:50].repeat(100, 1) + 1e-3 * weight, 1e-3 * bias
    if kind == "uneven":
        weight *= (3 * torch.randn(5000, 1)).exp() * (torch.arange(width) > 0)
        states *= (2 * torch.randn(width)).exp()
        weight[0] = states[0, 0] = 0
    if kind == "shifted":  # as T5's are: one dimension adds the same to every logit
        weight[:, 0], states[..., 0] = 5 + weight[:, 0] / 100, 50
    if kind == "one sign":  # sums of 16 bits would overflow
        weight, states = weight[:, :1].sign() + weight / 100, 1 + states / 100
    screen = screening.screen_for(linear_of(weight, bias), CPU, "float32")
    logits, bounds = states.double() @ weight.double().T + bias, screen.bounds(states)
    assert (bounds >= logits - 1e-6 * logits.abs()).all()
    ruled_out = torch.rand(bounds.shape) < 0.5
    found = screen.best(states, bounds.masked_fill(ruled_out, -torch.inf))
    assert found == logits.masked_fill(ruled_out, -torch.inf).argmax(2).flatten().tolist()
    assert kind not in ("plain", "shifted") or (bounds >= logits.amax(2, keepdim=True)).sum(2).max() < 10


def test_no_token_is_best_where_all_are_ruled_out_or_the_state_has_diverged():
    screen, states = screening.screen_for(linear_of(torch.randn(9, 4), None), CPU, "float32"), torch.randn(4, 4)
    states[1, 0], states[2, 0] = torch.nan, torch.inf
    bounds = screen.bounds(states)
    bounds[0] = -torch.inf
    assert [token is None for token in screen.best(states, bounds)] == [True, True, True, False]


@pytest.mark.parametrize("kernel", [lambda x: x, lambda x, *arguments: x.new_zeros(len(x), 16)])
def test_there_is_no_screen_where_torchs_private_kernel_has_changed(monkeypatch, kernel):
    name = "linear_with_input_q_dq_qweight_dq_output_fp32"
    monkeypatch.setattr(torch.ops.quantized, name, SimpleNamespace(op=kernel))
    assert screening.screen_for(linear_of(torch.randn(9, 4), None), CPU, "float32") is None
