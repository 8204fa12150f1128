"""Muon, against a singular value decomposition and torch's own optimisers."""

import pytest
import torch
from support import QUIET, SIGN
from tiny import SMALL, Sign, sign_corpus
from torch import nn

from fairseq_divslt.compat.checkpoints import load_state
from fairseq_divslt.errors import UserError
from fairseq_divslt.optim import FairseqMuon, MuonConfig, mark_hidden_matrices, orthogonalise, scaled_learning_rates

pytestmark = pytest.mark.fairseq


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return sign_corpus(tmp_path_factory.mktemp("corpus"))


def network():
    """An embedding that the output layer shares, and hidden matrices of which two have one shape."""
    torch.manual_seed(0)
    layers = nn.Sequential(nn.Embedding(9, 6), nn.Linear(6, 6), nn.Linear(6, 6), nn.Linear(6, 12), nn.Linear(6, 9))
    layers[4].weight = layers[0].weight
    mark_hidden_matrices(layers)
    return layers


def give_gradients(seed, *models):
    for model in models:
        draw = torch.Generator().manual_seed(seed)
        for parameter in model.parameters():
            parameter.grad = torch.randn(parameter.shape, generator=draw)


@pytest.mark.parametrize("shape", [(8, 8), (4, 20), (20, 4), (1, 5)])
def test_orthogonalising_keeps_the_singular_vectors_and_applies_the_polynomial_to_the_values(shape):
    matrices = torch.randn(3, *shape, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    left, values, right = torch.linalg.svd(matrices, full_matrices=False)
    values = values / values.norm(dim=1, keepdim=True)
    for _ in range(5):
        values = 3.4445 * values - 4.7750 * values**3 + 2.0315 * values**5
    assert 0.6 < values.min() <= values.max() < 1.25
    torch.testing.assert_close(orthogonalise(matrices), left * values[:, None] @ right)
    assert not orthogonalise(torch.zeros(1, *shape)).any()


def test_hidden_matrices_follow_torchs_muon_and_all_else_its_adamw():
    ours, theirs, start = network(), network(), network()
    hidden = [theirs[index].weight for index in (1, 2, 3)]
    rest = [parameter for parameter in theirs.parameters() if parameter not in set(hidden)]
    optimisers = [
        FairseqMuon(MuonConfig(lr=[0.1], weight_decay=0.3), ours.parameters()),
        torch.optim.Muon(hidden, lr=0.1, weight_decay=0.3, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(rest, lr=0.1, weight_decay=0.3, betas=(0.9, 0.98)),
    ]
    for seed in range(4):
        give_gradients(seed, ours, theirs)
        for optimiser in optimisers:
            optimiser.step()
    for one, other, first in zip(ours.parameters(), theirs.parameters(), start.parameters(), strict=True):
        if other in set(hidden):  # torch rounds each of fifteen products to bfloat16's three digits
            assert (one - other).norm() < 0.05 * (other - first).norm()
        else:
            assert torch.equal(one, other)


def test_a_convolution_is_one_matrix_with_a_row_for_each_output():
    convolution, linear = nn.Conv1d(2, 5, 3, bias=False), nn.Linear(6, 5, bias=False)
    linear.weight.data = convolution.weight.data.flatten(1).clone()
    give_gradients(0, convolution, linear)
    for layer in (convolution, linear):
        mark_hidden_matrices(layer)
        FairseqMuon(MuonConfig(lr=[0.1]), layer.parameters()).step()
    assert torch.equal(convolution.weight.flatten(1), linear.weight)


def test_a_parameter_at_a_scaled_rate_moves_by_that_share():
    plain, scaled, start = network(), network(), network()
    give_gradients(0, plain, scaled)
    FairseqMuon(MuonConfig(lr=[0.1]), plain.parameters()).step()
    optimiser = FairseqMuon(MuonConfig(lr=[0.1]), scaled.parameters())
    with scaled_learning_rates(optimiser, dict.fromkeys(scaled[1].parameters(), 0.25)):
        optimiser.step()
    for index, share in [(1, 0.25), (2, 1)]:
        moved = [model[index].weight - start[index].weight for model in (plain, scaled)]
        torch.testing.assert_close(moved[1], share * moved[0])


@pytest.mark.parametrize(
    "arch", [f"{SMALL} --ctc-weight 1", "--arch nslt --embed-dim 16", "--arch mmtlb_tiny --video-pyramid-weight 1"]
)
def test_a_sign_models_embeddings_norms_and_output_layers_are_left_to_adamw(data, arch):
    model = Sign(data, arch=arch).model
    optimiser = FairseqMuon(MuonConfig(lr=[0.1]), model.parameters())
    give_gradients(0, model)
    optimiser.step()
    linear = [layer.weight for layer in model.modules() if isinstance(layer, nn.Linear)]
    symbols = {len(model.spec.vocabulary), model.ctc and len(model.ctc.glosses)}  # no width is one of these
    assert ["momentum" in optimiser.optimizer.state[one] for one in linear] == [
        len(one) not in symbols for one in linear
    ]
    assert not any("momentum" in state for one, state in optimiser.optimizer.state.items() if one.dim() == 1)


def test_an_output_layer_that_an_earlier_release_began_under_muon_goes_on_under_it():
    plain, resumed = network(), network()
    optimisers = [FairseqMuon(MuonConfig(lr=[0.1]), model.parameters()) for model in (plain, resumed)]
    for seed in range(2):
        give_gradients(seed, plain, resumed)
        for optimiser in optimisers:
            optimiser.step()
        resumed[3].weight.is_hidden_matrix = False
    assert torch.equal(plain[3].weight, resumed[3].weight)


def test_a_model_of_another_task_is_refused():
    with pytest.raises(UserError, match="needs --task"):
        FairseqMuon(MuonConfig(lr=[0.1]), nn.Linear(2, 2).parameters())


def test_fp16_updates_each_matrix_by_muon(run, data, tmp_path):
    run(f"fairseq-train {data} {SIGN} {QUIET} {SMALL} --fp16 --fp16-init-scale 1 --max-update 1", tmp_path)
    states = load_state(tmp_path / "checkpoints/checkpoint_last.pt")["last_optimizer_state"]["state"].values()
    assert (32, 16) in [state["momentum"].shape for state in states if "momentum" in state]


def test_a_resumed_run_ends_where_an_unbroken_one_does(run, data, tmp_path):
    train = (
        f"fairseq-train {data} {SIGN} {QUIET} {SMALL} --criterion multi_ref_cross_entropy --optimizer muon --lr 0.01 "
        "--weight-decay 0.1 --batch-size 3 --disable-validation"
    )
    run(f"{train} --max-epoch 2 --save-dir whole", tmp_path)
    run(f"{train} --max-epoch 2 --restore-file whole/checkpoint1.pt --save-dir resumed", tmp_path)
    first, whole, resumed = (
        load_state(tmp_path / name)["model"]
        for name in ("whole/checkpoint1.pt", "whole/checkpoint2.pt", "resumed/checkpoint2.pt")
    )
    assert not torch.equal(first["decoder.layers.0.fc1.weight"], whole["decoder.layers.0.fc1.weight"])
    torch.testing.assert_close(resumed, whole, rtol=0, atol=0)
