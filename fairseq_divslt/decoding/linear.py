"""Makes a model ready to decode on a device, in a precision."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from fairseq_divslt.decoding import native
from fairseq_divslt.errors import UserError


def make_ready(model: nn.Module, device: torch.device, precision: str, pack: bool = True) -> nn.Module:
    """Change `model`, in place, so that it runs on `device` in `precision`, and can no longer be trained.

    On a CPU the C++ module takes over, and the precision is that of the linear layers alone. `pack` is False for a
    model that reads their weights itself. Elsewhere, a layer that is marked `overflows_float16` stays in float32, and
    so then do the states between the layers.
    """
    modules: list[Any] = list(model.requires_grad_(False).eval().modules())
    is_native = native.LIBRARY and pack and device.type == "cpu"
    if not is_native and precision == "int8":
        needs = "a CPU, and the C++ module that installing builds" if pack else "a model of another architecture"
        raise UserError(f"int8 needs {needs}. Choose bfloat16 or float16.")
    if not (is_native or (precision == "float16" and any(hasattr(one, "overflows_float16") for one in modules))):
        dtype = getattr(torch, precision)
        # A model that was read in this precision has kept in float32 what needs it, such as its rotary angles.
        return model.to(device) if next(model.parameters()).dtype == dtype else model.to(device, dtype)
    modules = [module for module in modules if type(module) is not nn.Linear]  # so each is freed once it is replaced
    for parent in (model.cpu(), *modules[1:]) if is_native else modules:
        for name, layer in parent._modules.items():
            if type(layer) is nn.Linear and (is_native or not hasattr(layer, "overflows_float16")):
                setattr(parent, name, native.NativeLinear(layer, precision) if is_native else _HalfLinear(layer))
    for module in modules if is_native else ():
        module.native_stack = native.stack_of(module)
    return model.to(device)


class _HalfLinear(nn.Module):
    """Does the work of a `linear` layer in float16, between layers that run in float32."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.linear = copy.deepcopy(linear).half()  # an embedding may share the weight

    def forward(self, x: Tensor) -> Tensor:
        return self.linear(x.half()).float()


def joined(linears: Sequence[nn.Linear]) -> nn.Linear:
    """Return one layer whose output is that of all the `linears`, side by side, since one product is faster."""
    biases: list[Tensor] = [one.weight.new_zeros(len(one.weight)) if one.bias is None else one.bias for one in linears]
    has_bias = any(one.bias is not None for one in linears)  # Whisper's keys have none, and its values have one
    return linear_of(torch.cat([one.weight for one in linears]), torch.cat(biases) if has_bias else None)


def linear_of(weight: Tensor, bias: Tensor | None) -> nn.Linear:
    """Return a linear layer that has this `weight` (outputs, inputs) and `bias`, without copying them."""
    linear = nn.Linear(weight.size(1), weight.size(0), bias=False, device="meta")
    linear.weight = nn.Parameter(weight.detach(), requires_grad=False)
    if bias is not None:
        linear.bias = nn.Parameter(bias.detach(), requires_grad=False)
    return linear
