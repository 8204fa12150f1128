"""A copy of a Transformer whose weights are laid out for decoding, for `encoder.encode` and `TransformerDecoder`."""

import copy
import platform
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from fairseq.modules import MultiheadAttention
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


def freeze(model: Any, device: torch.device, precision: str) -> Any:
    """On a CPU, the `precision` is that of the linear layers alone, which are nearly all of the work."""
    pack = _packer(precision) if device.type == "cpu" else None
    if pack is None and precision == "int8":
        raise UserError("int8 needs an x86 CPU. Choose bfloat16 or float16.")
    frozen = copy.deepcopy(model).requires_grad_(False)
    for attention in list(frozen.modules()):
        if isinstance(attention, MultiheadAttention):
            _join(attention, "qkv" if attention.self_attention else "kv")
    if pack is None:
        return frozen.to(device, getattr(torch, precision))
    for parent in list(frozen.modules()):
        for name, child in list(parent.named_children()):
            if type(child) is nn.Linear:
                setattr(parent, name, pack(child))
    return frozen


def _packer(precision: str) -> Callable[[nn.Linear], nn.Module] | None:
    """None where this CPU or this build of torch has no such kernels."""
    if precision == "int8":
        has_fbgemm = torch.backends.quantized.engine in ("x86", "fbgemm") and hasattr(torch, "quantize_per_channel")
        return _Int8Linear if has_fbgemm else None
    if not torch.backends.mkldnn.is_available() or platform.machine().lower() not in ("x86_64", "amd64"):
        return None
    checks = {"bfloat16": "_is_mkldnn_bf16_supported", "float16": "_is_mkldnn_fp16_supported"}
    if precision in checks and not getattr(torch.ops.mkldnn, checks[precision])():
        return None
    return partial(_PackedLinear, dtype=getattr(torch, precision))


def _join(attention: Any, parts: str) -> None:
    """One product in place of several, of one input."""
    linears = [attention._modules.pop(f"{part}_proj") for part in parts]
    joined = nn.Linear(linears[0].in_features, 1, device="meta")
    joined.weight = nn.Parameter(torch.cat([linear.weight for linear in linears]), requires_grad=False)
    joined.bias = nn.Parameter(torch.cat([linear.bias for linear in linears]), requires_grad=False)
    attention.add_module(f"{parts}_proj", joined)
