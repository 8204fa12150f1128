"""Runs layers on a CPU in the C++ module of `csrc`, a whole pass in one call. `LIBRARY` is None if it was not built."""

import importlib.util
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

_NAME = "fairseq_divslt.decoding._native"
MODULE = importlib.util.find_spec(_NAME) and importlib.import_module(_NAME)
# The functions for the best instruction set that this CPU has, and that torch has not been told to avoid.
_SETS = {"AVX512": ["AVX512", "AVX2"], "AVX2": ["AVX2"]}.get(torch.backends.cpu.get_cpu_capability(), [])
LIBRARY: Any = next((getattr(MODULE, name) for name in [*_SETS, "DEFAULT"] if hasattr(MODULE, name)), None)
# These two lists are in the order of the module's enums.
_STORAGES = ("float32", "float16", "int8")
_ACTIVATIONS: Any = (functional.relu, functional.gelu, partial(functional.gelu, approximate="tanh"), functional.silu)
_NORMFORMER = ("c_attn", "attn_ln", "ffn_layernorm", "w_resid")


class NativeLinear(nn.Module):
    """Does the work of a `linear` layer, with its weights rounded to `precision`.

    Products are in float32, but for int8, where each block of 64 weights or inputs has a scale of its own.
    """

    def __init__(self, linear: nn.Linear, precision: str) -> None:
        super().__init__()
        weight, (self.out_features, self.in_features) = linear.weight, linear.weight.shape
        self.storage = "int8" if precision == "int8" else "float32"
        # Weights beyond the range of float16 stay as they are.
        if weight.abs().max() < 65000 if precision.endswith("16") else precision == "float32" and _fits_16_bits(weight):
            self.storage, weight = "float16", weight.to(getattr(torch, precision)).half()
        self.matrix = LIBRARY.matrix(_STORAGES.index(self.storage), _array(weight), _array(linear.bias))

    def forward(self, x: Tensor) -> Tensor:
        y, threads = np.empty((*x.shape[:-1], self.out_features), np.float32), torch.get_num_threads()
        LIBRARY.multiply(self.matrix, _array(x).reshape(-1, self.in_features), y.reshape(-1, y.shape[-1]), threads)
        return torch.from_numpy(y)


def _fits_16_bits(weight: Tensor) -> bool:
    """Tell whether float16 changes `weight` by less than float32's own rounding, as after training in 16 bits."""
    allowed = 2**-24 * weight.norm()
    return all((part.half().float() - part).norm() <= allowed for part in (weight[:1], weight))  # most fail at once


def stack_of(module: Any) -> Any:
    """Return the library's form of an encoder or a decoder, or None for a module that it cannot run as a whole."""
    parts = []
    for layer in getattr(module, "layers", ()):
        is_described = hasattr(layer, "fc1") and hasattr(getattr(layer, "self_attn", None), "qkv_proj")
        if not is_described or any(getattr(layer, name, None) is not None for name in _NORMFORMER):
            return None
        x = torch.linspace(-4, 4, 33)
        found = layer.activation_fn(torch.cat([x, torch.ones_like(x)]))[: len(x)]  # the ones are for a gate
        matches = [n for n, known in enumerate(_ACTIVATIONS) if torch.allclose(found, known(x), atol=1e-5)]
        if not matches:
            return None
        for name, projection in (("self_attn", "qkv_proj"), ("encoder_attn", "q_proj")):
            if own := getattr(layer, name, None):
                source = own.kv_proj.matrix if name == "encoder_attn" else None
                matrices = getattr(own, projection).matrix, own.out_proj.matrix, source
                norm = _norm(getattr(layer, f"{name}_layer_norm"))
                parts.append((*matrices, norm, layer.normalize_before, own.num_heads, own.scaling, 0))
        matrices = layer.fc1.matrix, layer.fc2.matrix, None
        parts.append((*matrices, _norm(layer.final_layer_norm), layer.normalize_before, 0, 0, matches[0]))
    bias = module.relative_bias.table if hasattr(module, "relative_bias") else None
    return LIBRARY.stack(_array(bias), tuple(parts), module.layer_norm and _norm(module.layer_norm)) if parts else None


def _norm(norm: Any) -> tuple[Any, Any, float]:
    epsilon = norm.eps if hasattr(norm, "eps") else norm.variance_epsilon
    return _array(norm.weight), _array(getattr(norm, "bias", None)), epsilon


def encode(stack: Any, x: Tensor, padding: Tensor, one_way: bool) -> Tensor:
    """Run an encoder's layers and its last norm on the embeddings `x` (sentences, length, width)."""
    y = x.clone(memory_format=torch.contiguous_format)
    LIBRARY.encode(stack, _array(y), _array(padding), one_way, torch.get_num_threads())
    return y


class NativeCache:
    """Runs a decoder's layers, and holds one search's keys and values. `TransformerDecoder` explains the arguments."""

    def __init__(self, stack: Any, source: Tensor, padding: Tensor, heads: Sequence[Sequence[int]]) -> None:
        self._search = LIBRARY.start(stack, _array(source), _array(padding), torch.get_num_threads())
        # A layer has three parts, of which cross-attention is the second.
        self._heads = np.array([(3 * layer + 1, head) for layer, head in heads], np.int64).reshape(-1, 2)
        self._length = source.size(1)

    def run(self, x: Tensor, gaps: Any, waits: Any, needed: int, shown: int) -> tuple[Tensor, Tensor | None]:
        """Append `x` (rows, columns, width). Return the output and the attention of so many of the last columns."""
        y = np.zeros((len(x), needed, x.size(2)), np.float32)
        weights = np.zeros((len(self._heads), len(x), shown, self._length), np.float32)
        arrays = _array(x), y, _array(gaps), _array(waits), self._heads, weights
        LIBRARY.advance(self._search, *arrays, torch.get_num_threads())
        return torch.from_numpy(y), torch.from_numpy(weights.mean(0)) if len(weights) else None

    def select(self, sentences: Tensor, beams: Tensor) -> None:
        """Keep some sentences and beams, as `Decoder` describes."""
        LIBRARY.select(self._search, _array(sentences), _array(beams))

    def retract(self, counts: Sequence[int]) -> None:
        """Forget so many of each sentence's last tokens."""
        LIBRARY.retract(self._search, np.array(counts, np.int64))


def best(scores: Tensor, count: int) -> tuple[list[list[float]], list[list[int]]]:
    """Return the `count` highest `scores` of each row, highest first, and their places. NaN is minus infinity."""
    if not (LIBRARY and scores.is_cpu and scores.dtype == torch.float32):
        found = scores.nan_to_num(nan=-np.inf, neginf=-np.inf).topk(count)
        return found.values.tolist(), found.indices.tolist()
    values, places = np.empty((len(scores), count), np.float32), np.empty((len(scores), count), np.int64)
    LIBRARY.best(_array(scores), values, places, torch.get_num_threads())
    return values.tolist(), places.tolist()


def _array(tensor: Tensor | None) -> Any:
    return None if tensor is None else tensor.contiguous().numpy(force=True)
