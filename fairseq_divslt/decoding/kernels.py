"""Layers for decoding on a CPU: matrix products that each hold the weights in a layout of their own, and a norm."""

import copy
import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional


class Kernel(nn.Module):
    """Does the work of the layer that it was made from. It runs no hooks, as a step of decoding calls dozens."""

    def __call__(self, x: Tensor) -> Tensor:
        raise NotImplementedError


class CastKernel(Kernel):
    """torch's own product in `dtype`, between layers that run in float32. It works on any device."""

    def __init__(self, linear: nn.Linear, dtype: torch.dtype) -> None:
        super().__init__()
        self._linear, self._dtype = copy.deepcopy(linear).to(dtype), dtype  # an embedding may share the weight

    def __call__(self, x: Tensor) -> Tensor:
        return self._linear(x.to(self._dtype)).float()


class PackedKernel(Kernel):
    """oneDNN's product with a weight that was rearranged once. torch's usual one does that at every call."""

    def __init__(self, linear: nn.Linear, dtype: torch.dtype) -> None:
        super().__init__()
        self._dtype = dtype
        self._weight = torch.ops.mkldnn._reorder_linear_weight(linear.weight.detach().to(dtype), 4)
        self._bias = None if linear.bias is None else linear.bias.detach().to(dtype)

    def __call__(self, x: Tensor) -> Tensor:
        return self._multiply(x) if self._dtype == torch.float32 else self._multiply(x.to(self._dtype)).float()

    def _multiply(self, x: Tensor) -> Tensor:
        product = torch.ops.mkldnn._linear_pointwise.default
        rows = x.numel() // x.size(-1)
        if not (spare := -rows % _row_step(rows)):
            return product(x, self._weight, self._bias, "none", [], "")
        filled = functional.pad(x.reshape(rows, -1), (0, 0, 0, spare))
        return product(filled, self._weight, self._bias, "none", [], "")[:rows].view(*x.shape[:-1], -1)


def _row_step(rows: int) -> int:
    """Return the number to whose next multiple `rows` is rounded up.

    oneDNN compiles a kernel for each number of rows, which takes 2 ms, and keeps up to 1,024 of them at 0.6 MB each.
    """
    return 1 if rows <= 4 else 2 if rows <= 8 else 4 if rows <= 32 else max(8, 1 << rows.bit_length() - 4)


class HalfKernel(Kernel):
    """FBGEMM's product in float32 with weights that are stored in 16 bits, so that it reads half as much memory."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self._weight = torch.ops.quantized.linear_prepack_fp16(linear.weight.detach(), linear.bias)
        self._product = torch.ops.quantized.linear_dynamic_fp16.op

    def __call__(self, x: Tensor) -> Tensor:
        return self._product(x, self._weight)


def fits_16_bits(weight: Tensor) -> bool:
    """Tell whether float16 changes `weight` by less than float32's own rounding, as after training in 16 bits."""
    allowed = 2**-24 * weight.norm()
    return all((part.half().float() - part).norm() <= allowed for part in (weight[:1], weight))  # most fail at once


class Int8Kernel(Kernel):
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
        self._product = torch.ops.quantized.linear_dynamic.op

    def __call__(self, x: Tensor) -> Tensor:
        return self._product(x, self._weight, self._seven_bits)


class SparseKernel(Kernel):
    """Reads only the weights of the inputs that are not zero. After a trained ReLU, that may be one in twenty.

    Where too many inputs are not zero, it calls the `dense` kernel.
    """

    def __init__(self, linear: nn.Linear, dense: Kernel) -> None:
        super().__init__()
        self._by_input, self._dense = linear.weight.detach().T.contiguous(), dense
        self._bias = None if linear.bias is None else linear.bias.detach()

    def __call__(self, x: Tensor) -> Tensor:
        values, width = x.detach().numpy().reshape(-1), x.size(-1)  # NumPy finds them several times as fast as torch
        is_used = values != 0
        # A dense product costs one reading of all weights, and each row about a tenth of reading its share of them.
        if np.count_nonzero(is_used) > width // 2 + values.size // 10:
            return self._dense(x)
        places = is_used.nonzero()[0]
        row_starts = places.searchsorted(np.arange(0, values.size, width))
        inputs, offsets, factors = map(torch.from_numpy, (places % width, row_starts, values[places]))
        sums = torch.embedding_bag(self._by_input, inputs, offsets, per_sample_weights=factors)[0]
        return (sums if self._bias is None else sums.add_(self._bias)).view(*x.shape[:-1], -1)


class RmsKernel(Kernel):
    """T5's normalisation in four operations, where its own `norm` takes seven. On a few rows, each costs the same."""

    def __init__(self, norm: Any) -> None:
        super().__init__()
        width = len(norm.weight)
        self._gain, self._floor = norm.weight.detach() * width**0.5, torch.tensor(width * norm.variance_epsilon).sqrt()

    def __call__(self, x: Tensor) -> Tensor:
        return (x / torch.linalg.vector_norm(x, dim=-1, keepdim=True).hypot_(self._floor)).mul_(self._gain)
