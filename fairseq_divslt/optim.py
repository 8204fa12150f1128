"""Defines `--optimizer muon` (Jordan et al., 2024), and lets some parameters of any optimiser learn at another rate.

With Muon our small models learn more from each epoch. A *hidden matrix* is the weight of a linear or convolutional
layer that is no output layer, and that no embedding shares. Muon moves it along its momentum, with all singular values
brought near 1. Every other parameter follows AdamW.

torch has a Muon too, but it leaves the other parameters to a second optimiser, for which fairseq's command line has no
place, and it computes in bfloat16, which most CPUs only emulate.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from fairseq.dataclass import FairseqDataclass
from fairseq.optim import FairseqOptimizer, FP16Optimizer, register_optimizer
from omegaconf import II
from torch import Tensor, nn

from fairseq_divslt.compat.flags import flag
from fairseq_divslt.compat.patching import Function, replaces
from fairseq_divslt.errors import UserError

_MOMENTUM, _ADAM_BETAS = 0.95, (0.9, 0.98)
_ITERATIONS, _POLYNOMIAL = 5, (3.4445, -4.7750, 2.0315)  # the method's own: steep at 0, and near 1 after five rounds
_STEP_SIZE = 0.2  # the root mean square of a usual AdamW step, so that one --lr suits both (Liu et al., 2025)
_MARK = "is_hidden_matrix"
_OUTPUT_LAYER = re.compile(r"^ctc\.|\.output_projection$|\.pyramids\..*\.output$")  # by its name in a model


def mark_hidden_matrices(model: nn.Module) -> None:
    """Mark the parameters that Muon orthogonalises. fairseq hands an optimiser the parameters without their layers."""
    embeddings = {layer.weight for layer in model.modules() if isinstance(layer, nn.Embedding)}
    for name, layer in model.named_modules():
        if isinstance(layer, (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)) and not _OUTPUT_LAYER.search(name):
            setattr(layer.weight, _MARK, layer.weight not in embeddings)


@replaces(FP16Optimizer, "build_fp32_params")
def _mark_the_copies(original: Function, cfg: Any, params: Any, flatten: bool = True) -> Any:
    """Under --fp16 and --bf16, an optimiser gets float32 copies of the weights."""
    copies = original(cfg, params, flatten)
    for weight, copy in () if flatten else zip(params, copies, strict=True):
        setattr(copy, _MARK, getattr(weight, _MARK, False))
    return copies


def orthogonalise(matrices: Tensor) -> Tensor:
    """Bring the singular values of each of (matrices, rows, columns) near 1, by Newton-Schulz iterations."""
    if matrices.size(1) > matrices.size(2):  # the products below are smaller on the shorter side
        return orthogonalise(matrices.mT).mT
    linear, cubic, quintic = _POLYNOMIAL
    x = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-12)
    for _ in range(_ITERATIONS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic), x, beta=linear)
    return x


class Muon(torch.optim.AdamW):
    """Is AdamW, except on the marked hidden matrices."""

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        """Update every parameter that has a gradient."""
        groups = [(group, group["params"]) for group in self.param_groups]
        for group, parameters in groups:
            # A resumed run goes on as it began, and earlier releases took output layers for hidden matrices.
            hidden = {one for one in parameters if getattr(one, _MARK, False) or "momentum" in self.state.get(one, ())}
            by_shape = defaultdict(list)
            for parameter in parameters:
                if parameter.grad is not None and parameter in hidden:
                    by_shape[parameter.shape].append(parameter)
            for matrices in by_shape.values():
                self._update(matrices, group["lr"], group["weight_decay"])
            group["params"] = [parameter for parameter in parameters if parameter not in hidden]
        try:
            super().step()
        finally:
            for group, parameters in groups:
                group["params"] = parameters

    def _update(self, matrices: Sequence[Any], rate: float, decay: float) -> None:
        """Update hidden matrices of one shape together, by Nesterov's momentum."""
        directions = []
        for matrix in matrices:
            state = self.state[matrix]
            if not state:
                state.update(step=torch.tensor(0.0), momentum=torch.zeros_like(matrix))  # AdamW's loading wants a step
            directions.append(matrix.grad.lerp(state["momentum"].lerp_(matrix.grad, 1 - _MOMENTUM), _MOMENTUM))
        steps = orthogonalise(torch.stack(directions).flatten(2))
        size = _STEP_SIZE * math.sqrt(max(steps.shape[1:]))
        for matrix, step in zip(matrices, steps, strict=True):
            matrix.mul_(1 - rate * decay).sub_(step.reshape(matrix.shape), alpha=rate * size)


@dataclass
class MuonConfig(FairseqDataclass):
    """Declares the options of Muon."""

    weight_decay: float = flag(0.0, "each update first shrinks the weights by this share of the learning rate")
    lr: list[float] = II("optimization.lr")  # noqa: RUF009 - it is a string, which omegaconf resolves


@register_optimizer("muon", dataclass=MuonConfig)
class FairseqMuon(FairseqOptimizer):
    """Gives Muon the form that fairseq-train expects."""

    def __init__(self, cfg: MuonConfig, params: Iterable[nn.Parameter]) -> None:
        super().__init__(cfg)
        params = list(params)
        if not any(getattr(parameter, _MARK, False) for parameter in params):
            raise UserError("--optimizer muon needs --task diverse_sign_translation. Use --optimizer adam.")
        self._optimizer = Muon(params, betas=_ADAM_BETAS, **self.optimizer_config)

    @property
    def optimizer_config(self) -> dict[str, Any]:
        """Give the settings that come from the command line."""
        return {"lr": self.cfg.lr[0], "weight_decay": self.cfg.weight_decay}


@contextmanager
def scaled_learning_rates(optimizer: Any, scales: Mapping[nn.Parameter, float]) -> Iterator[None]:
    """Within the block, fairseq's `optimizer` updates each parameter in `scales` at its rate times that factor.

    fairseq's command line has one rate, and one group of parameters. That is split only for the block, so the schedule
    and the checkpoints see the one group that they expect.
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
