"""Linear layers whose weights are rearranged once for a CPU's kernels, in float32, 16 bits or 8 bits."""

import platform
import warnings
from collections.abc import Callable, Sequence
from functools import cache, partial

import torch
from torch import Tensor, nn
from torch.nn import functional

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
        rows = x.numel() // x.size(-1)
        if not (spare := -rows % _row_step(rows)):
            return product(x.to(self._dtype), self._weight, self._bias, "none", [], "").float()
        filled = functional.pad(x.reshape(rows, -1).to(self._dtype), (0, 0, 0, spare))
        return product(filled, self._weight, self._bias, "none", [], "")[:rows].view(*x.shape[:-1], -1).float()


def _row_step(rows: int) -> int:
    """Return the number to whose next multiple `rows` is rounded up.

    oneDNN compiles a kernel for each number of rows, which takes 2 ms, and keeps up to 1,024 of them at 0.6 MB each.
    """
    return 1 if rows <= 4 else 2 if rows <= 8 else 4 if rows <= 32 else max(8, 1 << rows.bit_length() - 4)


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
    they are if `pack` is False, for a model that reads their weights itself.
    """
    packer = _packer(precision) if pack and device.type == "cpu" else None
    model.requires_grad_(False).eval()
    if packer is None:
        if precision == "int8":
            needs = "an x86 CPU, and a build of torch with FBGEMM" if pack else "a model of another architecture"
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


@cache
def _packer(precision: str) -> Callable[[nn.Linear], nn.Module] | None:
    """Return what packs a layer in `precision`, or None where this CPU or this build of torch has no such kernels.

    The kernels are private to torch, and any release may change them. So they are used only if a trial is right.
    """
    checks = {"bfloat16": "_is_mkldnn_bf16_supported", "float16": "_is_mkldnn_fp16_supported"}
    packer = _Int8Linear if precision == "int8" else partial(_PackedLinear, dtype=getattr(torch, precision))
    weight, x = torch.linspace(-1, 1, 16 * 32).view(16, 32), torch.linspace(-1, 2, 5 * 32).view(5, 32)
    try:
        if precision == "int8":
            is_offered = torch.backends.quantized.engine in ("x86", "fbgemm")
        else:
            is_offered = torch.backends.mkldnn.is_available() and platform.machine().lower() in ("x86_64", "amd64")
        if not is_offered or (precision in checks and not getattr(torch.ops.mkldnn, checks[precision])()):
            return None
        found = packer(linear_of(weight, weight[:, 0].clone()))(x)
        return packer if torch.allclose(found, functional.linear(x, weight, weight[:, 0]), 0.05, 0.5) else None
    except (AttributeError, RuntimeError, TypeError):
        return None
