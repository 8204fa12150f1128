"""Makes a model ready to decode: on a CPU, its linear layers become the fastest kernels that give their results."""

import platform
from collections.abc import Callable, Sequence
from functools import cache, partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from fairseq_divslt.decoding.kernels import (
    CastKernel,
    HalfKernel,
    Int8Kernel,
    Kernel,
    PackedKernel,
    RmsKernel,
    SparseKernel,
    fits_16_bits,
)
from fairseq_divslt.errors import UserError

_HALF_STORAGE = "float32 on weights of 16 bits"


def make_ready(model: nn.Module, device: torch.device, precision: str, pack: bool = True) -> nn.Module:
    """Change `model`, in place, so that it runs on `device` in `precision`, and can no longer be trained.

    On a CPU, the precision is that of the linear layers alone, which are nearly all of the work. They are left as
    they are if `pack` is False, for a model that reads their weights itself. A layer that is marked
    `overflows_float16` stays in float32, and so then do the states between the layers, on any device.
    """
    packer = _packer(precision) if pack and device.type == "cpu" else None
    model.requires_grad_(False).eval()
    if packer is None and precision == "int8":
        needs = "an x86 CPU, and a build of torch with FBGEMM" if pack else "a model of another architecture"
        raise UserError(f"int8 needs {needs}. Choose bfloat16 or float16.")
    if packer is None:
        dtype = getattr(torch, precision)
        if not (precision == "float16" and any(hasattr(layer, "overflows_float16") for layer in model.modules())):
            # A model that was read in this precision has kept in float32 what needs it, such as its rotary angles.
            return model.to(device) if next(model.parameters()).dtype == dtype else model.to(device, dtype)
        packer = partial(CastKernel, dtype=dtype)
    for parent in list(model.modules()):
        for name in list(parent._modules):
            if (kernel := _kernel_for(parent, name, packer, precision, device)) is not None:
                setattr(parent, name, kernel)
    return model.to(device)


def _kernel_for(
    parent: nn.Module, name: str, packer: Callable[[nn.Linear], Kernel], precision: str, device: torch.device
) -> Kernel | None:
    """Return what takes the place of a module's child, if anything does."""
    layer = getattr(parent, name)
    if type(layer).__name__ in ("T5LayerNorm", "MT5LayerNorm") and device.type == "cpu":
        return RmsKernel(layer)
    if type(layer) is not nn.Linear or (precision == "float16" and hasattr(layer, "overflows_float16")):
        return None
    if precision != "float32":
        return packer(layer)
    dense = ((fits_16_bits(layer.weight) and _packer(_HALF_STORAGE)) or packer)(layer)
    activation = getattr(parent, "activation_fn", None)
    follows_relu = name == "fc2" and (activation is functional.relu or isinstance(activation, nn.ReLU))
    return SparseKernel(layer, dense) if follows_relu else dense


def joined(linears: Sequence[nn.Linear]) -> nn.Linear:
    """Return one layer whose output is that of all the `linears`, side by side, since one product is faster."""
    biases = [one.weight.new_zeros(len(one.weight)) if one.bias is None else one.bias for one in linears]
    has_bias = any(one.bias is not None for one in linears)  # Whisper's keys have none, and its values have one
    return linear_of(torch.cat([one.weight for one in linears]), torch.cat(biases) if has_bias else None)


def linear_of(weight: Tensor, bias: Tensor | None) -> nn.Linear:
    """Return a linear layer that has this `weight` (outputs, inputs) and `bias`, without copying them."""
    linear = nn.Linear(weight.size(1), weight.size(0), bias=False, device="meta")
    linear.weight = nn.Parameter(weight.detach(), requires_grad=False)
    if bias is not None:
        linear.bias = nn.Parameter(bias.detach(), requires_grad=False)
    return linear


@cache
def _packer(precision: str) -> Callable[[nn.Linear], Kernel] | None:
    """Return what packs a layer in `precision`, or None where this CPU or this build of torch has no such kernels.

    The kernels are private to torch, and any release may change them. So they are used only if a trial is right.
    """
    checks = {"bfloat16": "_is_mkldnn_bf16_supported", "float16": "_is_mkldnn_fp16_supported"}
    of_fbgemm: dict[str, Callable[[nn.Linear], Kernel]] = {"int8": Int8Kernel, _HALF_STORAGE: HalfKernel}
    packer = of_fbgemm.get(precision) or partial(PackedKernel, dtype=getattr(torch, precision))
    weight, x = torch.linspace(-1, 1, 16 * 32).view(16, 32), torch.linspace(-1, 2, 5 * 32).view(5, 32)
    try:
        if precision in of_fbgemm:
            is_offered = torch.backends.quantized.engine in ("x86", "fbgemm")
        else:
            is_offered = torch.backends.mkldnn.is_available() and platform.machine().lower() in ("x86_64", "amd64")
        if not is_offered or (precision in checks and not getattr(torch.ops.mkldnn, checks[precision])()):
            return None
        found = packer(linear_of(weight, weight[:, 0].clone()))(x)
        return packer if torch.allclose(found, functional.linear(x, weight, weight[:, 0]), 0.05, 0.5) else None
    except (AttributeError, RuntimeError, TypeError):
        return None
