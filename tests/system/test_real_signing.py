"""Models learn from real signers, through the recipes that users run."""

import json

import pytest
from support import ROOT

from fairseq_divslt.corpora.text.generated import read_generated


@pytest.mark.slow
def test_hand_tracks_beat_the_same_model_on_shuffled_clips(run, corpora, tmp_path):
    run(f"{ROOT}/examples/boston104/run.sh {corpora}/boston104 {tmp_path}", env={"SPLIT": "valid"})
    real, shuffled = (json.loads((tmp_path / name / "scores-valid.json").read_text()) for name in ("real", "shuffled"))
    assert real["rouge_mr"] > shuffled["rouge_mr"] + 10


@pytest.mark.slow
def test_pretrained_resnet_gives_back_the_words_of_real_videos(run, corpora, tmp_path):
    run(f"{ROOT}/examples/word-clips/run.sh {corpora}/psl {tmp_path}")
    words = [row.split("\t")[2] for row in (tmp_path / "clips.tsv").read_text().splitlines()[1:]]
    generated = read_generated(tmp_path / "generate-test.txt")
    assert len(words) == 12
    assert [generated[number].hypotheses[0] for number in range(12)] == [word.lower() for word in words]
