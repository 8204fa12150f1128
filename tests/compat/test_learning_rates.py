"""Learning rates of their own for some parameters, against torch's groups of parameters."""

from types import SimpleNamespace

import pytest
import torch

from fairseq_divslt.compat.learning_rates import scaled_learning_rates
from fairseq_divslt.errors import UserError


def test_the_updates_are_those_of_two_groups_and_one_group_is_left():
    ours, theirs = ([torch.nn.Parameter(torch.tensor([1.0, -2.0])) for _ in range(2)] for _ in range(2))
    one_group = torch.optim.AdamW(ours, 0.1)
    two_groups = torch.optim.AdamW([{"params": theirs[:1]}, {"params": theirs[1:], "lr": 0.1 * 0.25}], 0.1)
    for _ in range(3):
        for parameter in ours + theirs:
            parameter.grad = parameter.detach().square()
        with scaled_learning_rates(SimpleNamespace(optimizer=one_group), {ours[1]: 0.25}):
            one_group.step()
        two_groups.step()
    torch.testing.assert_close(ours, theirs)
    assert [(group["lr"], group["params"]) for group in one_group.state_dict()["param_groups"]] == [(0.1, [0, 1])]
    with (
        pytest.raises(UserError, match="--amp"),
        scaled_learning_rates(SimpleNamespace(optimizer=one_group), {theirs[0]: 1}),
    ):
        pass
