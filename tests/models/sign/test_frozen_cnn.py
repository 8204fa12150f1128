import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from miniatures import draw_frames, write_video
from recording_files import divslt, prepare

from fairseq_divslt.corpora.sign.clips import read_features
from fairseq_divslt.corpora.sign.corpus import Corpus
from fairseq_divslt.corpora.sign.new_clips import ClipOpener
from fairseq_divslt.errors import UserError
from fairseq_divslt.models.sign.frozen_cnn import FrozenCnn

transformers = pytest.importorskip("transformers")

SMALL = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 28, "patch_size": 14}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save_encoder(name, kind="Dinov2Model", seed=0):
    torch.manual_seed(seed)
    build = getattr(transformers, kind)
    model = build(build.config_class(**SMALL)).eval()
    model.save_pretrained(name)
    Path(name, "preprocessor_config.json").write_text(json.dumps({"image_mean": [0.5] * 3, "image_std": [0.25] * 3}))
    return model


@pytest.mark.parametrize("kind", ["Dinov2Model", "CLIPVisionModel", "ViTForImageClassification"])
def test_features_are_those_of_transformers(kind):
    model = save_encoder("encoder", kind)
    frames = np.random.default_rng(0).integers(0, 256, (2, 32, 32, 3), np.uint8)
    pixels = (torch.from_numpy(frames[:, 2:30, 2:30]).permute(0, 3, 1, 2) / 255 - 0.5) / 0.25
    expected = model.vit(pixels).last_hidden_state.mean(1) if "ViT" in kind else model(pixels).pooler_output
    assert np.allclose(FrozenCnn("encoder", 28, "cpu", False)(frames), expected.detach(), atol=5e-3)


def test_a_text_model_is_refused(bert):
    with pytest.raises(UserError, match="does not read images"):
        FrozenCnn(str(bert), 28, "cpu", False)


def test_a_new_video_goes_through_the_encoder_of_the_cache_and_no_other():
    save_encoder("encoder")
    save_encoder("other", seed=1)
    write_video(video := Path("a.mp4"), draw_frames(0))
    Path("t.csv").write_text("id,clip,text\n1,a.mp4,rain\n")
    prepare("table --train t.csv --input video")
    for name in ("encoder", "other"):
        divslt(f"cache features data --encoder {name} --frame-size 28 --out from-{name}")
    corpus = Corpus(Path("from-encoder"))

    def opened(spec, source=None):
        opener = ClipOpener(spec, lambda used: FrozenCnn(source or used.source, used.frame_size, "cpu", False))
        return read_features(opener.extract(opener.check(video)))

    assert np.array_equal(opened(corpus.spec), read_features(corpus.clips("train")[0]))
    with pytest.raises(UserError, match=r"was trained on the frozen encoder .*/encoder .*--encoder"):
        opened(corpus.spec, "other")
    with pytest.raises(UserError, match="Cache them again"):
        Corpus(Path("from-other")).clips_for("train", corpus.spec)
    with pytest.raises(UserError, match=r"a\.mp4 is a video, and this model reads features whose encoder it does not"):
        opened(replace(corpus.spec, extractor=None))
