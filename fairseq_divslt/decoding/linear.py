"""Linear layers whose weights are rearranged once for a CPU's kernels, in float32, 16 bits or 8 bits."""

import platform
import warnings
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor, nn

from fairseq_divslt.errors import UserError


class _PackedLinear(nn.Module):
    """oneDNN's product with a weight that was rearranged once. torch's usual one does that at every call."""

    def __init__(self, linear: nn.Linear, dtype: torch.dtype) -> None:
        super().__init__()
        self._dtype = dtype
        self._weight = torch.ops.mkldnn._reorder_linear_weight(linear.weight.detach().to(dtype), 4)
        self._bias = None if linear.bias is None else linear.bias.detach().to(dtype)

    def forward(self, x: Tensor) -> Tensor:
        product = torch.ops.mkldnn._linear_pointwise.default
        return product(x.to(self._dtype), self._weight, self._bias, "none", [], "").float()


class _Int8Linear(nn.Module):
    """FBGEMM's product in 8 bits. Each row of the weight has a scale; the input has one in all, found at each call."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        weight = linear.weight.detach()
        scales = (weight.abs().amax(1).double() / 127).clamp(min=1e-12)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*deprecated")  # torch's replacement is three times as slow here
            rounded = torch.quantize_per_channel(weight, scales, torch.zeros_like(scales).long(), 0, torch.qint8)
        self._weight = torch.ops.quantized.linear_prepack(rounded, linear.bias)
        self._seven_bits = not torch.cpu._is_vnni_supported()  # without VNNI, sums of 8-bit inputs would overflow

    def forward(self, x: Tensor) -> Tensor:
        return torch.ops.quantized.linear_dynamic.op(x, self._weight, self._seven_bits)


def make_ready(model: nn.Module, device: torch.device, precision: str, pack: bool = True) -> nn.Module:
    """Change `model`, in place, so that it runs on `device` in `precision`, and can no longer be trained.

    On a CPU, the precision is that of the linear layers alone, which are nearly all of the work. They are left as
    they are if `pack` is False, as a model needs that reads their weights itself.
    """
    packer = _packer(precision) if pack and device.type == "cpu" else None
    model.requires_grad_(False).eval()
    if packer is None:
        if precision == "int8":
            needs = "an x86 CPU" if pack else "a model of another architecture"
            raise UserError(f"int8 needs {needs}. Choose bfloat16 or float16.")
        return model.to(device, getattr(torch, precision))
    for parent in [module for module in model.modules() if type(module) is not nn.Linear]:
        for name in [name for name, child in parent.named_children() if type(child) is nn.Linear]:
            setattr(parent, name, packer(getattr(parent, name)))
    return model


def joined(linears: Sequence[nn.Linear]) -> nn.Linear:
    """Return one layer whose output is that of all the `linears`, side by side, since one product is faster."""
    biases = None if linears[0].bias is None else torch.cat([linear.bias for linear in linears])
    return linear_of(torch.cat([linear.weight for linear in linears]), biases)


def linear_of(weight: Tensor, bias: Tensor | None) -> nn.Linear:
    """Return a linear layer that has this `weight` (outputs, inputs) and `bias`, without copying them."""
    linear = nn.Linear(weight.size(1), weight.size(0), bias=False, device="meta")
    linear.weight = nn.Parameter(weight.detach(), requires_grad=False)
    if bias is not None:
        linear.bias = nn.Parameter(bias.detach(), requires_grad=False)
    return linear


def _packer(precision: str) -> Callable[[nn.Linear], nn.Module] | None:
    """Return what packs a layer in `precision`, or None where this CPU or this build of torch has no such kernels."""
    if precision == "int8":
        has_fbgemm = torch.backends.quantized.engine in ("x86", "fbgemm") and hasattr(torch, "quantize_per_channel")
        return _Int8Linear if has_fbgemm else None
    if not torch.backends.mkldnn.is_available() or platform.machine().lower() not in ("x86_64", "amd64"):
        return None
    checks = {"bfloat16": "_is_mkldnn_bf16_supported", "float16": "_is_mkldnn_fp16_supported"}
    if precision in checks and not getattr(torch.ops.mkldnn, checks[precision])():
        return None
    return partial(_PackedLinear, dtype=getattr(torch, precision))
