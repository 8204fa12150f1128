from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from tiny import Sign, sign_corpus

from fairseq_divslt.errors import UserError
from fairseq_divslt.models.sign.config import SignModelConfig
from fairseq_divslt.models.sign.encoder import check_streaming


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return sign_corpus(tmp_path_factory.mktemp("streaming"), clips=(24, 2, 2))


@pytest.fixture(scope="module")
def causal(data):
    return Sign(data, "--streaming --stream-block 2 --stream-context 1 --temporal-blocks 1 --ctc-weight 1")


def test_both_stages_train_on_prefixes_and_reach_the_signal_of_the_end(data, causal):
    stage_2 = Sign(data, "--streaming --criterion max_reward_rl --rl-samples 4 --rl-beta 0.9")
    for sign in (causal, stage_2):
        batch = sign.batch()
        assert set(batch["net_input"]["ended"].tolist()) == {True, False}
        loss, _, _ = sign.criterion(sign.model.train(), batch)
        loss.backward()
        assert all(parameter.grad.isfinite().all() for parameter in sign.model.parameters())
        assert sign.model.encoder.streaming.end.grad.any()


def test_a_clip_is_encoded_alike_in_any_batch(causal):
    model = causal.model.eval()
    together = model.encode(causal.batch()["net_input"])
    for index, padding in enumerate(together["encoder_padding_mask"][0]):
        alone = model.encode(causal.batch([index])["net_input"])["encoder_out"][0][:, 0]
        torch.testing.assert_close(together["encoder_out"][0][~padding, index], alone, atol=1e-5, rtol=1e-4)


def test_a_plain_model_can_go_on_to_stream_but_not_the_reverse(data, causal):
    plain = Sign(data, "--temporal-blocks 1").model
    with pytest.raises(UserError, match="trained with --streaming --stream-block 2 --stream-context 1"):
        plain.load_state_dict(causal.model.state_dict())
    causal.model.load_state_dict(plain.state_dict())
    assert causal.model.encoder.layer_norm.weight.equal(plain.encoder.layer_norm.weight)
    assert causal.model.encoder.streaming.settings.tolist() == [1, 2, 1]


@pytest.mark.parametrize(
    ("arch", "options", "message"),
    [
        *(
            (arch, {"streaming": True}, f"--streaming needs --arch .*{arch} then")
            for arch in ("nslt", "gaslt", "tspnet")
        ),
        ("mmtlb", {"prefix_share": 0.2}, "--prefix-share needs --arch"),
        ("divslt_tiny", {"stream_block": 4}, "need --streaming"),
        ("divslt_tiny", {"prefix_target": "whole"}, "needs a --prefix-share"),
    ],
)
def test_what_cannot_be_done_is_refused(arch, options, message):
    with pytest.raises(UserError, match=message):
        check_streaming(replace(SignModelConfig(), _name=arch, **options), SimpleNamespace(input="features"))
