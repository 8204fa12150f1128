import pytest
import torch
from fairseq.criterions.label_smoothed_cross_entropy import LabelSmoothedCrossEntropyCriterion
from tiny import Sign, sign_corpus

pytestmark = pytest.mark.fairseq


@pytest.mark.parametrize("kind", ["gloss", "features", "video"])
def test_grouped_and_pairs_give_one_loss_and_one_gradient(tmp_path, kind):
    data = sign_corpus(tmp_path, kind)  # its clips have unequally many references
    results, encoded_clips = [], []
    for strategy in ("grouped", "pairs"):
        sign = Sign(data, f"--reference-strategy {strategy} --dropout 0 --no-augment")
        sign.model.encoder.register_forward_pre_hook(lambda module, inputs: encoded_clips.append(len(inputs[0])))
        loss, size, _ = sign.criterion(sign.model, sign.batch())
        results.append((loss, size, sign.gradient(loss / size)))
    torch.testing.assert_close(*results, atol=2e-5, rtol=1e-4)
    assert encoded_clips == [6, 12]


def test_on_pairs_it_is_fairseqs_label_smoothed_cross_entropy(tmp_path):
    sign = Sign(sign_corpus(tmp_path), "--reference-strategy pairs --dropout 0 --label-smoothing 0.2")
    stock = LabelSmoothedCrossEntropyCriterion(sign.task, sentence_avg=False, label_smoothing=0.2)
    torch.testing.assert_close(sign.criterion(sign.model, sign.batch())[:2], stock(sign.model, sign.batch())[:2])
