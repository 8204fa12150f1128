from dataclasses import replace
from pathlib import Path

import torch
from joined_corpus import joined_corpus

from fairseq_divslt.corpora.sign.corpus import Corpus, Extractor
from fairseq_divslt.export.model_file import model_card, without_local_paths
from fairseq_divslt.export.sources import ExportSource


def test_the_card_names_both_inputs_and_what_made_them(tmp_path):
    spec = Corpus(joined_corpus(tmp_path)).spec
    poses = replace(spec.poses, extractor=Extractor(kind="mediapipe", source="", version="0.10"))
    spec = replace(spec, extractor=Extractor(kind="encoder", source="microsoft/resnet-18", version="ab12"), poses=poses)
    options = {"model": {"_name": "two_stream"}}
    source = ExportSource(Path("a.pt"), "diverse_sign_translation", options, {"corpus": spec.stored()}, 1, None)
    card = model_card("model.pt", source, [source], torch.nn.Linear(1, 1))
    for fact in ("features, 3 numbers a frame and pose", "microsoft/resnet-18 and mediapipe", "ab12 and 0.10"):
        assert fact in card
    assert "Output language" in card

    options["model"]["step"] = "sign_to_gloss"
    card = model_card("model.pt", source, [source], torch.nn.Linear(1, 1))
    assert "divslt translate model.pt CLIP --glosses" in card
    assert "Output language" not in card


def test_the_checkpoints_of_earlier_steps_are_not_named():
    assert without_local_paths({"start_from": "mine.pt", "step": "joint"}) == {"start_from": "", "step": "joint"}
