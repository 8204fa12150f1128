"""The boundary model that needs no pretrained one, and its cuts among recognised signs."""

import pytest
import torch

from fairseq_divslt.backends.base import Unit
from fairseq_divslt.corpora.text.unit_corpus import write_units
from fairseq_divslt.simul.policies.policy import for_sentence
from fairseq_divslt.simul.policies.trained_predictors import load_classifier, load_predictor
from fairseq_divslt.tasks.classification import BOUNDARY, INSIDE
from fairseq_divslt.text.vocabulary import PAD


@pytest.mark.parametrize(
    ("ahead", "targets"), [(0, [INSIDE, BOUNDARY, BOUNDARY, INSIDE]), (2, [PAD, PAD, INSIDE, BOUNDARY])]
)
def test_a_stream_predicts_what_training_does_for_the_same_places(signing, tmp_path, ahead, targets):
    write_units({"test": [[["A", "B"], ["C"], ["unknown", "E"]]]}, tmp_path / "units")
    model, task = load_classifier(signing.boundaries(ahead), tmp_path / "units")
    task.load_dataset("test")
    _, words, labels = task.dataset("test")[0]
    assert labels.tolist() == targets
    with torch.no_grad():
        trained = model(words[None])[0][0].softmax(1)[:, BOUNDARY].tolist()
    streamed = load_predictor(signing.boundaries(ahead)).read_sentence(["A", "B", "C", "unknown"])
    assert streamed[:ahead] == [None] * ahead
    assert streamed[ahead:] == pytest.approx(trained[ahead:])


def test_a_cut_falls_on_the_frame_at_which_its_sign_was_recognised(signing):
    backend = signing.backend("features", "")
    policy = signing.policy(backend, segmenter_checkpoint=signing.boundaries(2), threshold=0)
    read = for_sentence(policy.segmenter).read
    assert [read(Unit(signs)) for signs in ["", "A", "", "B", "C", "", "D E"]] == [0, 0, 0, 0, 2, 2, 5]
