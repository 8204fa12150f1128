"""Finds the best token exactly, while it reads only a quarter of the output layer's bytes.

A *screen* is a copy of that layer in 8 bits. What rounding changes in a logit is bounded, by Cauchy-Schwarz: for a
state x and a token's weights w, rounded to y and v, it is at most |x| |w - v| + |x - y| |v|. So the screen gives an
upper bound on every logit. Only the few tokens whose bound reaches another's true logit are computed in float32.
"""

import warnings
from functools import cache

import numpy as np
import torch
from torch import Tensor, nn

from fairseq_divslt.decoding.linear import linear_of

LEAST_WEIGHTS = 1 << 22  # a smaller layer stays in the CPU's cache, and a screen gains nothing
_STATE_LEVELS = 63  # a state has 7 bits, as sums of 8-bit ones overflow on a CPU without VNNI
_SLACK = 1e-4  # of |x| |v|, for float32's own rounding


class OutputScreen:
    """Screens the logits of the output `layer`, whose weights it goes on using."""

    def __init__(self, layer: nn.Linear) -> None:
        weight = layer.weight.detach()
        bias = weight.new_zeros(len(weight)) if layer.bias is None else layer.bias.detach()
        # Trained models have a few dimensions in which states are huge and weights hardly vary. This evens them out.
        parts, mean = weight.split(4096), weight.mean(0)
        spread = torch.stack([(part - mean).square().sum(0) for part in parts]).sum(0).sqrt().clamp(min=1e-12)
        steps, errors, norms, levels = [], [], [], []
        for part in parts:
            even = (part - mean) / spread
            steps.append((even.abs().amax(1) / 127).clamp(min=1e-30))
            whole = (even / steps[-1][:, None]).round()
            rounded = whole * steps[-1][:, None]
            norms.append(rounded.norm(dim=1))
            errors.append((even - rounded).norm(dim=1) + _SLACK * norms[-1])
            levels.append(whole.to(torch.int8))
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*deprecated")
            zeros = torch.zeros(len(weight), dtype=torch.long)
            copy = torch._make_per_channel_quantized_tensor(torch.cat(levels), torch.cat(steps).double(), zeros, 0)
        self._rounded = torch.ops.quantized.linear_prepack(copy, None)
        self._product = torch.ops.quantized.linear_with_input_q_dq_qweight_dq_output_fp32.op
        self._terms = torch.stack([torch.cat(errors), torch.cat(norms), torch.ones_like(bias), bias])
        self._weight, self._bias, self._mean, self._spread = (x.numpy() for x in (weight, bias, mean, spread))

    def bounds(self, states: Tensor) -> Tensor:
        """Return an upper bound on each logit, (..., V), of the `states` (..., width)."""
        rows = states.numpy().reshape(-1, states.size(-1))
        even = rows * self._spread
        with np.errstate(invalid="ignore"):  # a diverged state gets bounds that are not numbers
            step = np.maximum(abs(even).max(1, keepdims=True) / _STATE_LEVELS, 1e-30)
            levels = np.rint(even / step)
            factors = np.ones((len(even), 4), np.float32)  # of the four terms
            factors[:, :2] = np.linalg.norm([even, even - levels * step], axis=2).T
            factors[:, 2] = np.einsum("ij,j", rows, self._mean)
        logits = self._product(torch.from_numpy(levels), 1.0, _STATE_LEVELS + 1, self._rounded)
        logits.mul_(torch.from_numpy(step)).addmm_(torch.from_numpy(factors), self._terms)
        return logits.view(*states.shape[:-1], -1)

    def best(self, states: Tensor, bounds: Tensor) -> list[int | None]:
        """Return the token with the highest logit for each of the `states`, or None if it can have none.

        `bounds` are those of the states, with minus infinity for each token that is ruled out.
        """
        rows = zip(states.flatten(0, -2).numpy(), bounds.flatten(0, -2).numpy(), strict=True)
        return [self._best(state, row) for state, row in rows]

    def _best(self, state: np.ndarray, bounds: np.ndarray) -> int | None:
        if not np.isfinite(bounds[likeliest := bounds.argmax()]):
            return None
        reached = min(self._weight[likeliest] @ state + self._bias[likeliest], bounds[likeliest])
        (rivals,) = (bounds >= reached).nonzero()
        return int(rivals[(np.einsum("ij,j", self._weight[rivals], state) + self._bias[rivals]).argmax()])


def screen_for(layer: nn.Module | None, device: torch.device, precision: str) -> OutputScreen | None:
    """Return a screen for a model's output `layer`, if it is to run in float32 on a CPU where that saves time."""
    if type(layer) is not nn.Linear or (device.type, precision, layer.weight.dtype) != (
        "cpu",
        "float32",
        torch.float32,
    ):
        return None
    is_worthwhile = layer.weight.numel() >= LEAST_WEIGHTS and bool(layer.weight.sum().isfinite())
    return OutputScreen(layer) if is_worthwhile and _is_offered() else None


@cache
def _is_offered() -> bool:
    """Tell whether the kernels, which are private to torch, are there and give close upper bounds in a trial."""
    weight, states = torch.arange(16 * 32.0).sin().view(16, 32), torch.arange(5 * 32.0).cos().view(5, 32)
    try:
        if torch.backends.quantized.engine not in ("x86", "fbgemm"):
            return False
        excess = OutputScreen(linear_of(weight, None)).bounds(states) - states @ weight.T
        return bool(((excess >= 0) & (excess < 0.5)).all())
    except (AttributeError, RuntimeError, TypeError):
        return False
