"""Lets some parameters learn at another rate. fairseq's command line has one rate, and one group of parameters."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from torch import nn

from fairseq_divslt.errors import UserError


@contextmanager
def scaled_learning_rates(optimizer: Any, scales: Mapping[nn.Parameter, float]) -> Iterator[None]:
    """Within the block, fairseq's `optimizer` updates each parameter in `scales` at its rate times that factor.

    The groups are split only for that time, so the schedule and the checkpoints see the one group that they expect.
    """
    if not scales:
        yield
        return
    groups = optimizer.optimizer.param_groups
    originals = [(group, group["params"]) for group in groups]
    known = {parameter for _, parameters in originals for parameter in parameters}
    if any(parameter.requires_grad and parameter not in known for parameter in scales):
        raise UserError(
            "--text-lr-scale cannot act on the copies of the weights that --fp16 and --bf16 keep. Use --amp."
        )
    for group, parameters in originals:
        for scale in {scales[parameter] for parameter in parameters if parameter in scales}:
            scaled = [parameter for parameter in parameters if scales.get(parameter) == scale]
            rates = {key: group[key] * scale for key in ("lr", "lr_old") if key in group}  # NAG keeps the last rate
            groups.append({**group, "params": scaled, **rates})
        group["params"] = [parameter for parameter in parameters if parameter not in scales]
    try:
        yield
    finally:
        del groups[len(originals) :]
        for group, parameters in originals:
            group["params"] = parameters
