"""A parameter at a scaled rate, against the same optimiser given that rate outright."""

from types import SimpleNamespace

import pytest
import torch
from fairseq.optim.adam import Adam
from fairseq.optim.nag import NAG

from fairseq_divslt.errors import UserError
from fairseq_divslt.optim import scaled_learning_rates


@pytest.mark.parametrize(
    ("kind", "options"), [(Adam, {"weight_decay": 0.1}), (NAG, {"momentum": 0.9}), (torch.optim.SGD, {"momentum": 0.9})]
)
def test_each_parameter_learns_as_it_would_alone_at_its_own_rate_under_a_schedule(kind, options):
    together, alone = ([torch.nn.Parameter(torch.ones(3)) for _ in range(2)] for _ in range(2))
    shares, draw = (1, 0.1), torch.Generator().manual_seed(0)
    one = kind(together, lr=0.5, **options)
    apart = [kind([parameter], lr=0.5 * share, **options) for parameter, share in zip(alone, shares, strict=True)]
    for rate in (0.5, 0.3, 0.2):
        for first, second, optimiser, share in zip(together, alone, apart, shares, strict=True):
            first.grad = torch.randn(3, generator=draw)
            second.grad = first.grad.clone()
            optimiser.param_groups[0]["lr"] = rate * share
            optimiser.step()
        (group,) = one.param_groups
        group["lr"] = rate
        with scaled_learning_rates(SimpleNamespace(optimizer=one), {together[1]: 0.1}):
            one.step()
    torch.testing.assert_close(together, alone)


def test_an_optimiser_that_holds_copies_of_the_weights_is_refused():
    weight, copy = (torch.nn.Parameter(torch.ones(3)) for _ in range(2))
    optimiser = SimpleNamespace(optimizer=torch.optim.SGD([copy], lr=1))
    with pytest.raises(UserError, match="Use --amp"), scaled_learning_rates(optimiser, {weight: 0.1}):
        pass
