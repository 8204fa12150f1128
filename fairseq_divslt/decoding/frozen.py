"""A copy of a Transformer whose weights are laid out for decoding, for `encoder.encode` and `TransformerDecoder`."""

import copy
from typing import Any

import torch
from fairseq.modules import MultiheadAttention
from torch import Tensor, nn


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


def freeze(model: Any, device: torch.device, precision: str) -> Any:
    frozen = copy.deepcopy(model).requires_grad_(False)
    for attention in list(frozen.modules()):
        if isinstance(attention, MultiheadAttention):
            _join(attention, "qkv" if attention.self_attention else "kv")
    dtype = getattr(torch, precision)
    if device.type != "cpu" or not torch.backends.mkldnn.is_available():
        return frozen.to(device, dtype)
    for parent in list(frozen.modules()):
        for name, child in list(parent.named_children()):
            if type(child) is nn.Linear:
                setattr(parent, name, _PackedLinear(child, dtype))
    return frozen


def _join(attention: Any, parts: str) -> None:
    """One product in place of several, of one input."""
    linears = [attention._modules.pop(f"{part}_proj") for part in parts]
    joined = nn.Linear(linears[0].in_features, 1, device="meta")
    joined.weight = nn.Parameter(torch.cat([linear.weight for linear in linears]), requires_grad=False)
    joined.bias = nn.Parameter(torch.cat([linear.bias for linear in linears]), requires_grad=False)
    attention.add_module(f"{parts}_proj", joined)
