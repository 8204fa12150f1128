"""Measures what bounds decoding, the machine's memory bandwidth and matrix-product rate, and how near a run comes."""

import time
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor

from benchmarks.harness import in_turn
from fairseq_divslt.decoding import native
from fairseq_divslt.errors import UserError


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
    """Count the C++ module's work in one more `run` on the CPU, which took so many `seconds` when it was timed."""
    if not (library := native.LIBRARY):
        raise UserError("the C++ module has not been built, so the figures would not be ours. Run scripts/setup.sh.")
    inside, before = [], library.work()

    def timed(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            start, result = time.perf_counter(), function(*arguments)
            inside.append(time.perf_counter() - start)
            return result

        return call

    functions = {name: timed(function) for name, function in vars(library).items() if callable(function)}
    with patch.object(native, "LIBRARY", SimpleNamespace(**functions)):
        total = in_turn({"run": run}, 1)[0]["run"]
    read, products = (now - then for now, then in zip(library.work(), before, strict=True))
    most_bytes, most_operations = (bandwidth(1 << 16), product_rate(64)) if is_small else (bandwidth(), product_rate())
    return {
        "share of the time in the C++ module": sum(inside) / total,
        "GB a second of memory bandwidth": most_bytes / 1e9,
        "share of it that reading weights takes": read / seconds / most_bytes,
        "GFLOPS of a large matrix product": most_operations / 1e9,
        "share of it that linear layers take": 2 * products / seconds / most_operations,
    }
