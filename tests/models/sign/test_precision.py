"""Every sign model and criterion in fairseq's three kinds of mixed precision, against float32 on the CPU."""

import copy
from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from architectures import TINY, build
from fairseq import utils
from fairseq.trainer import Trainer
from support import DEVICES, NEEDS_GPU, SIGN
from tiny import SMALL, Sign, sign_corpus

from fairseq_divslt.decoding.generator import ConsensusGenerator, ConsensusSettings
from fairseq_divslt.decoding.search import BeamSettings
from fairseq_divslt.translation import SignTranslator

CRITERIONS = ["multi_ref_cross_entropy", "max_reward_rl --rl-beta 0.5", "vision_language_pretraining"]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return sign_corpus(tmp_path_factory.mktemp("precision"), "video")


PRECISIONS = ["bf16", "fp16", "amp"]
# On a CPU, any two of an architecture, a criterion and a precision meet once. A GPU gets every triple.
ON_A_CPU = [(name, CRITERIONS[c], PRECISIONS[(n + c) % 3], "cpu") for n, name in enumerate(TINY) for c in range(3)]
ON_A_GPU = [pytest.param(*case, "cuda", marks=DEVICES[1].marks) for case in product(TINY, CRITERIONS, PRECISIONS)]


@pytest.mark.parametrize(("name", "criterion", "precision", "device"), ON_A_CPU + ON_A_GPU)
def test_a_training_step_and_a_search(data, name, criterion, precision, device):
    sign = build(data, name, f"--criterion {criterion} --ctc-weight 1 --cnn-slice 20 --temporal-blocks 1")
    batch, dtype = sign.batch(), {"bf16": torch.bfloat16, "fp16": torch.float16, "amp": torch.float32}[precision]
    torch.manual_seed(0)
    expected = sign.criterion(sign.model, batch)[2]["nll_loss"]

    model, loss_of = (part.to(device, dtype) for part in (sign.model, copy.copy(sign.criterion)))
    batch = utils.apply_to_sample(lambda tensor: tensor.to(device), batch)
    torch.manual_seed(0)
    with torch.autocast(device, enabled=precision == "amp"):
        loss, size, log = loss_of(model, batch)
    (loss / size).backward()
    assert float(log["nll_loss"]) == pytest.approx(float(expected), rel=0.05)
    trained = {key: p for key, p in [*model.named_parameters(), *loss_of.named_parameters()] if p.requires_grad}
    assert not [key for key, weight in trained.items() if weight.grad is None or not weight.grad.isfinite().all()]
    assert next(model.encoder.parameters()).grad.any()

    if "multi_ref" in criterion:
        decode, consensus = sign.task.spec.vocabulary.decode, ConsensusSettings(0.2, samples=4)
        search = ConsensusGenerator(
            BeamSettings(2), decode, 2, max_length_b=4, consensus=consensus, to_tokens=str.split
        )
        assert [len(found) for found in search.generate([model], batch)] == [2] * len(batch["id"])


@pytest.mark.parametrize(("precision", "dtype"), [("fp16", torch.float16), ("bf16", torch.bfloat16)])
def test_features_are_standardised_before_the_trainer_casts_them(tmp_path, precision, dtype):
    data = sign_corpus(tmp_path)
    for file in tmp_path.glob("*.npy"):  # the first is beyond float16, and the others' steps are too fine for 16 bits
        np.save(file, np.load(file) * [1e4, 1, 1] + [1e5, 4000, 4000])
    sign = Sign(data, f"--{precision}")
    common = SimpleNamespace(fp16=precision == "fp16", bf16=precision == "bf16")
    batch = Trainer._fp_convert_sample(SimpleNamespace(cfg=SimpleNamespace(common=common)), sign.batch([0]))
    standardised = sign.model.to(dtype).encoder.front_end(batch["net_input"]["src_tokens"][0])
    raw = torch.from_numpy(np.load(tmp_path / "train0.npy"))
    torch.testing.assert_close(standardised.double(), (raw - raw.mean(0)) / raw.std(0, correction=0), atol=0.02, rtol=0)


def train_both_stages_in_bfloat16(data, run, folder, device):
    train = f"fairseq-train {data} {SIGN} {SMALL} --optimizer adam --lr 1e-2 --batch-size 3 --num-workers 0 --bf16"
    train += " --cpu" * (device == "cpu") + " --distributed-world-size 1"
    run(f"{train} --criterion multi_ref_cross_entropy --max-epoch 1 --save-dir one", folder)
    run(f"{train} --criterion max_reward_rl --finetune-from-model one/checkpoint_last.pt --max-epoch 1", folder)
    return folder / "checkpoints/checkpoint_last.pt"


@pytest.mark.parametrize("device", DEVICES)
def test_the_commands_train_both_stages_in_bfloat16(data, run, tmp_path, device):
    checkpoint = train_both_stages_in_bfloat16(data, run, tmp_path, device)
    state = torch.load(checkpoint, map_location="cpu")["model"]
    rounded = {key: torch.equal(value, value.bfloat16().to(value)) for key, value in state.items()}
    assert rounded["decoder.embed_tokens.weight"] and not rounded["encoder.front_end.layers.1.running_var"]
    assert len(SignTranslator(checkpoint, device).translate([data.parent / "test0"])[0]) == 3


@NEEDS_GPU
@pytest.mark.gpu
def test_a_model_translates_alike_on_a_gpu_and_a_cpu(data, run, tmp_path):
    checkpoint = train_both_stages_in_bfloat16(data, run, tmp_path, "cuda")
    found = [SignTranslator(checkpoint, device).translate([data.parent / "test0"])[0] for device in ("cpu", "cuda")]
    assert found[0][0].text == found[1][0].text
