import json
import shutil

import pytest
import torch
from support import QUIET
from transformers import AutoModel, AutoTokenizer

from fairseq_divslt.corpora.text.label_corpus import read_split
from fairseq_divslt.corpora.text.unit_corpus import write_units
from fairseq_divslt.models.text.classifiers import best_labels
from fairseq_divslt.simul.policies.trained_predictors import load_classifier, load_predictor
from fairseq_divslt.tasks.classification import BOUNDARY
from fairseq_divslt.text.vocabulary import PAD

TRAIN = f"fairseq-train --user-dir fairseq_divslt {QUIET} --optimizer adam --batch-size 16"


@pytest.mark.parametrize(("name", "least"), [("iclp0", 0.6), ("iclp1", 0.9), ("bert0", 0.5), ("bert1", 0.65)])
def test_labels_read_word_by_word_are_those_of_training_and_of_the_scores(folder, name, least):
    checkpoint = folder / name / "checkpoint_last.pt"
    (model, task), predictor = load_classifier(checkpoint, folder / "trees"), load_predictor(checkpoint)
    counts, data, pairs = task.score_labels("test", model), task.dataset("test"), []
    batch = data.collater([data[index] for index in range(len(data))])
    at_once = best_labels(model(**batch["net_input"])[0])[batch["target"] != PAD]
    for sentence in read_split(folder / "trees", "test"):
        words = [word for word, _ in sentence]
        read = predictor.read_sentence(words)
        assert predictor.for_batch([words]).read_sentence(words) == read
        streamed = [label for _, label in (read[1:] if predictor.look_ahead else read[:-1])]
        pairs += zip(streamed, (label for _, label in sentence[1:]), strict=True)
    assert [guess for guess, _ in pairs] == [task.spec.labels.symbols[label] for label in at_once]
    assert counts["VP"].precision == pairs.count(("VP", "VP")) / sum(guess == "VP" for guess, _ in pairs)
    assert counts["VP"].recall == pairs.count(("VP", "VP")) / sum(answer == "VP" for _, answer in pairs)
    assert counts["all"].f1 > least


@pytest.mark.parametrize("ahead", [1, 2])
def test_the_boundary_model_is_transformers_bert_on_a_pair_and_its_checkpoint_needs_no_download(
    run, bert, tmp_path, ahead
):
    sentences = [[["The", "dogs"], ["see", "a", "cat."]]]
    write_units({"train": sentences, "valid": sentences}, tmp_path / "units")
    shutil.copytree(bert, tmp_path / "bert")
    flags = f"--task boundary_prediction --arch boundary_bert --pretrained-bert bert --look-ahead {ahead}"
    run(f"{TRAIN} units {flags} --lr 0 --max-epoch 1", tmp_path)
    shutil.rmtree(tmp_path / "bert")
    model, task = load_classifier(tmp_path / "checkpoints/checkpoint_last.pt", tmp_path / "units")
    task.load_dataset("train")
    predictor, words = load_predictor(tmp_path / "checkpoints/checkpoint_last.pt"), ["The", "dogs", "see", "a", "cat."]
    probabilities = predictor.read_sentence(words)
    assert probabilities[:ahead] == [None] * ahead
    assert len(task.dataset("train")) == 5 - ahead
    for end, probability in enumerate(probabilities[ahead:], 1):
        pair = " ".join(words[:end]), " ".join(words[end : end + ahead])
        inputs = AutoTokenizer.from_pretrained(bert)(*pair, return_tensors="pt", return_token_type_ids=True)
        _, pieces, label = task.dataset("train")[end - 1]
        assert (list(pieces), label == BOUNDARY) == (inputs["input_ids"][0].tolist(), end == 2)
        with torch.no_grad():
            logits = model.classifier(AutoModel.from_pretrained(bert)(**inputs).last_hidden_state[0, 0])
        assert probability == pytest.approx(float(logits.softmax(0)[BOUNDARY]), abs=1e-5)


@pytest.mark.parametrize("name", ["bert1", "boundaries"])
def test_a_prefix_beyond_berts_positions_keeps_its_end(folder, name):
    predictor, tail = load_predictor(folder / name / "checkpoint_last.pt"), ["the", "dog", "sees", "a", "king"] * 8
    sentences = ["cat"] * 9 + tail, ["to", *tail]
    one, other = map(predictor.for_batch(sentences).read_sentence, sentences)
    assert one[-1] == other[-1]


def test_validation_logs_the_figures_that_score_labels_prints(folder, run):
    checkpoint = folder / "boundaries/checkpoint_last.pt"
    command = f"divslt simul score-labels units --segmenter-checkpoint {checkpoint} --split valid --json"
    printed = json.loads(run(command, folder).stdout)
    meters = torch.load(checkpoint)["extra_state"]["metrics"]["valid"]
    counts = [state["sum"] for _, key, _, state in meters if key.startswith("_labels_")]
    assert printed["boundary"]["count"] / printed["inside"]["count"] == counts[-1] / counts[-4]
    assert printed["all"]["f1"] == sum(counts[::3]) / sum(counts[2::3])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("trees --task constituent_label_prediction --arch iclp_bert --pretrained-bert ./bin", "cannot load BERT"),
        ("units --task boundary_prediction --arch iclp_lstm", "needs --arch boundary_bert"),
        ("units --task boundary_prediction --arch boundary_bert --look-ahead 0", "1 or 2"),
    ],
)
def test_mistakes_in_training_are_explained(folder, run, flags, message):
    assert message in run.error(f"{TRAIN} {flags} --save-dir unused", cwd=folder)
