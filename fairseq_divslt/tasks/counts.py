"""Validation metrics that are computed from counts summed over all batches and workers."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from fairseq.logging import metrics


def counts_to_log(name: str, counts: Sequence[int]) -> dict[str, int]:
    """Give each of `counts` a key that starts with `name`, since fairseq sums only scalars across workers."""
    return {f"_{name}_{index}": count for index, count in enumerate(counts)}


def log_from_counts(
    logging_outputs: Sequence[Mapping[str, Any]], name: str, derived: Mapping[str, Callable[[list[int]], float]]
) -> None:
    """Sum what `counts_to_log` gave, and log each of the `derived` metrics as a function of the totals."""
    keys = next((found for log in logging_outputs if (found := [k for k in log if k.startswith(f"_{name}_")])), [])
    keys.sort(key=lambda key: int(key.rpartition("_")[2]))
    for key in keys:
        metrics.log_scalar(key, sum(int(log.get(key, 0)) for log in logging_outputs))
    if keys:
        for metric, compute in derived.items():
            metrics.log_derived(metric, lambda meters, compute=compute: compute([int(meters[k].sum) for k in keys]))
