"""Measures what bounds decoding, the machine's memory bandwidth and matrix-product rate, and how near a run comes."""

import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor

from benchmarks.harness import in_turn
from fairseq_divslt.decoding.kernels import HalfKernel, Int8Kernel, PackedKernel, SparseKernel
from fairseq_divslt.decoding.screening import OutputScreen

_WEIGHT_BYTES = {PackedKernel: 4, HalfKernel: 2, Int8Kernel: 1, SparseKernel: 4}


def _fastest(runs: list[Callable[[], Tensor]]) -> float:
    """Return the least seconds that any of the `runs` takes, in several tries. Reading a value waits for a GPU."""
    waiting = {str(number): lambda run=run: float(run().flatten()[0]) for number, run in enumerate(runs)}
    return min(min(in_turn(waiting, 1)[0].values()) for _ in range(6))


def bandwidth(size: int = 1 << 26) -> float:
    """Return the most bytes a second that the CPU reads from an array of `size` floats, far larger than its caches."""
    x = torch.ones(512, size // 512)
    return 4 * size / _fastest([x.sum, lambda: x[:, 0] @ x])


def product_rate(size: int = 2048, dtype: torch.dtype = torch.float32, device: str = "cpu") -> float:
    """Return the most operations a second that any of torch's libraries reaches in a product of square matrices."""
    x = torch.randn(size, size, dtype=dtype, device=device)
    runs = [lambda: x @ x.T]
    if device == "cpu":
        runs.append(lambda: torch.ops.mkldnn._linear_pointwise(x, x, None, "none", [], ""))
    return 2 * size**3 / _fastest(runs)


def profile(run: Callable[[], Any], seconds: float, is_small: bool) -> dict[str, float]:
    """Count the linear layers' work in one more `run` on the CPU, which took so many `seconds` when it was timed."""
    counts: Counter[str] = Counter()
    inside = threading.local()

    def counting(kind: type) -> Callable[[Any, Tensor], Tensor]:
        multiply = kind.__call__

        def call(kernel: Any, x: Tensor) -> Tensor:
            start, inside.has_counted = time.perf_counter(), False
            output = multiply(kernel, x)
            if not inside.has_counted:  # a sparse kernel may have called a dense one
                counts["microseconds"] += round(1e6 * (time.perf_counter() - start))
                inputs, products = x.size(-1), x.numel()
                if kind is SparseKernel:
                    inputs, products = int(x.reshape(-1, inputs).any(0).sum()), int(x.count_nonzero())
                counts.update(bytes=inputs * output.size(-1) * _WEIGHT_BYTES[kind], steps=products * output.size(-1))
                counts["counting"] += round(1e6 * (time.perf_counter() - start))
            inside.has_counted = True
            return output

        return call

    def screening(screen: Any, states: Tensor) -> Tensor:
        start = time.perf_counter()
        output = bounds(screen, states)
        taken, weights = round(1e6 * (time.perf_counter() - start)), states.size(-1) * output.size(-1)
        counts.update(microseconds=taken, counting=taken, bytes=weights, steps=states.numel() * output.size(-1))
        return output

    bounds = OutputScreen.bounds
    with ExitStack() as patches:
        patches.enter_context(patch.object(OutputScreen, "bounds", screening))
        for kind in _WEIGHT_BYTES:
            patches.enter_context(patch.object(kind, "__call__", counting(kind)))
        total = 1e6 * in_turn({"run": run}, 1)[0]["run"] - counts["counting"] + counts["microseconds"]
    most_bytes, most_operations = (bandwidth(1 << 16), product_rate(64)) if is_small else (bandwidth(), product_rate())
    return {
        "share of the time in linear layers": counts["microseconds"] / total,
        "GB a second of memory bandwidth": most_bytes / 1e9,
        "share of it that reading weights takes": counts["bytes"] / seconds / most_bytes,
        "GFLOPS of a large matrix product": most_operations / 1e9,
        "share of it that linear layers take": 2 * counts["steps"] / seconds / most_operations,
    }
