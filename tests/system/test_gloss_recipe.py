"""The paper's recipe for its gloss-based systems, for a few updates on a miniature of PHOENIX-2014T."""

import pickle

import miniatures
import numpy as np
import pytest
from support import ROOT

from fairseq_divslt.corpora.text.generated import read_generated

RECIPE = f"{ROOT}/examples/divslt-paper/run.sh"
SMALLEST = "--cnn small --frame-size 16 --pose-network plain --temporal-blocks 0 --head-dim 8 --head-ffn-dim 8"


@pytest.mark.slow
def test_two_stream_goes_through_every_step_and_both_stages_from_a_pretrained_text_model(run, tmp_path):
    from text_stand_ins import text_stand_in

    release, noise = miniatures.phoenix(tmp_path), np.random.default_rng(0)
    keypoints = {
        f"{folder.parent.name}/{folder.name}": {
            "keypoints": noise.uniform(0.5, 200, (len(list(folder.iterdir())), 133, 3))
        }
        for folder in release.root.glob("features/*/*/*")
    }
    (tmp_path / "keypoints.pkl").write_bytes(pickle.dumps(keypoints))
    options = {"ARCH": "two_stream", "S3D": "none", "POSES": tmp_path / "keypoints.pkl", "STRATEGY": "grouped"}
    options |= {"MBART": text_stand_in(tmp_path / "mbart", "mbart"), "SEARCHES": "consensus", "BATCH": 8}
    options |= dict.fromkeys(["EPOCHS_GLOSS", "EPOCHS_TEXT", "EPOCHS_1", "EPOCHS_2"], 1)
    options["TRAIN_FLAGS"] = f"{SMALLEST} --num-workers 0 --valid-beam 1 --valid-beam-groups 1"
    run(f"{RECIPE} phoenix {release.root} {release.sheet} {tmp_path}/out", env={k: str(v) for k, v in options.items()})

    folder = tmp_path / "out/video-text-model/two_stream"
    assert "WER" in (folder / "sign-to-gloss/scores-test.txt").read_text()
    generated = read_generated(folder / "grouped-beta-0/stage-2-beta-1/consensus/generate-test.txt")
    assert [len(clip.hypotheses) for clip in generated.values()] == [3, 3]


@pytest.mark.parametrize(
    ("corpus", "options", "message"),
    [
        ("phoenix", {}, "needs S3D"),
        ("how2sign", {"S3D": "none"}, "needs glosses"),
        ("phoenix", {"S3D": "none", "BATCH": "16"}, "batch of 8"),
    ],
)
def test_what_these_systems_cannot_do_is_refused_before_any_work(run, tmp_path, corpus, options, message):
    assert message in run.error(f"{RECIPE} {corpus} a b {tmp_path}/out", env={"ARCH": "mmtlb", **options})
    assert not (tmp_path / "out").exists()
