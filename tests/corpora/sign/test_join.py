"""Corpora whose clips have two inputs."""

import json
import shutil

import numpy as np
import pytest
import torch
from joined_corpus import joined_corpus, poses_for
from tiny import Sign, sign_corpus

from fairseq_divslt.corpora.sign.caches import join_corpora, write_cache
from fairseq_divslt.corpora.sign.clips import read_features
from fairseq_divslt.corpora.sign.corpus import Corpus, CorpusSpec
from fairseq_divslt.corpora.sign.dataset import InputLimits, SignDataset, Training
from fairseq_divslt.errors import UserError


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    return joined_corpus(tmp_path_factory.mktemp("joined"))


def test_each_clip_gets_the_poses_of_its_id_and_keeps_them_when_their_corpus_is_deleted(tmp_path):
    joined = Corpus(joined_corpus(tmp_path))
    expected = {clip.id: read_features(clip) for clip in Corpus(tmp_path / "poses/data").clips("valid")}
    shutil.rmtree(tmp_path / "poses")
    clips = joined.clips("valid")
    assert [clip.references for clip in clips] == [
        clip.references for clip in Corpus(tmp_path / "features/data").clips("valid")
    ]
    for clip in clips:
        np.testing.assert_array_equal(read_features(clip.poses), expected[clip.id])


def test_the_first_release_is_told_that_it_cannot_read_the_folder_or_a_checkpoint(both):
    manifest = json.loads((both / "divslt.json").read_text())
    assert manifest["version"] == manifest["spec"]["version"] == 2
    assert CorpusSpec.restore(manifest["spec"]).stored() == manifest["spec"]
    assert Corpus(both).spec.inputs["features"].stored()["version"] == 1


def test_a_clip_that_lacks_an_input_or_differs_in_length_is_named(tmp_path, caplog):
    data = sign_corpus(tmp_path / "features")
    changed = {"train1.npy": 0, "test2.npy": 20}
    poses = poses_for(data, tmp_path / "poses", lambda clip: changed.get(clip.id, clip.length))
    rows = (data / "valid.jsonl").read_text().splitlines(keepends=True)
    (data / "valid.jsonl").write_text("".join(rows[1:]))
    faults = (
        r"train.jsonl, row 2: train1.npy has no poses.*valid0.npy has no features.*"
        r"test.jsonl, row 3: test2.npy has \d+ frames of features and 20 of poses"
    )
    with pytest.raises(UserError, match=f"(?s){faults}.*--skip-bad-clips"):
        join_corpora(Corpus(data), Corpus(poses), tmp_path / "both")
    assert not (tmp_path / "both").exists()

    join_corpora(Corpus(poses), Corpus(data), tmp_path / "both", skip_bad_clips=True)
    assert [len(Corpus(tmp_path / "both").clips(split)) for split in ("train", "valid", "test")] == [5, 4, 4]
    assert caplog.text.count("left out") == 3
    with pytest.raises(UserError, match="one corpus of video or features, and one of poses"):
        join_corpora(Corpus(data), Corpus(data), tmp_path / "other")


def test_a_cache_of_a_joined_corpus_keeps_its_poses(tmp_path):
    joined = Corpus(joined_corpus(tmp_path, "video"))
    write_cache(joined, 14, tmp_path / "cache")
    for before, after in zip(joined.clips("test"), Corpus(tmp_path / "cache").clips("test"), strict=True):
        np.testing.assert_array_equal(read_features(before.poses), read_features(after.poses))


def test_a_long_clip_loses_the_same_frames_of_both_inputs(both):
    corpus = Corpus(both)
    clip = max(corpus.clips_for("train", corpus.spec), key=lambda clip: clip.length)
    dataset = SignDataset([clip], corpus.spec, InputLimits(8, 4, 99), Training("grouped", True, 1))
    dataset._augment_poses = lambda poses, random, keep_speed: poses if keep_speed else None
    inputs = dataset.collater([dataset[0]])["net_input"]
    features = read_features(clip).tolist()
    chosen = [features.index(frame) for frame in inputs["src_tokens"][0].tolist()]
    assert len(chosen) == 4 < clip.length
    torch.testing.assert_close(inputs["poses"][0], torch.from_numpy(read_features(clip.poses)[chosen]))


def test_a_model_of_one_input_reads_the_one_that_is_named_and_records_only_that(both):
    sign = Sign(both, "--inputs pose --no-augment")
    clip = Corpus(both).clips("train")[0]
    assert sign.batch([0])["net_input"].keys() == {"src_tokens", "src_lengths", "prev_output_tokens"}
    torch.testing.assert_close(sign.dataset[0].source, torch.from_numpy(read_features(clip.poses)))
    assert list(CorpusSpec.restore(sign.task.state_dict()["corpus"]).inputs) == ["pose"]


def test_glosses_can_stand_in_for_the_inputs_and_an_absent_input_is_refused(both):
    corpus = Corpus(both)
    assert sorted(corpus.with_inputs(["gloss"], "train").glosses.stored["symbols"]) == list("ABCDE")
    assert all(clip.length == len(clip.gloss.split()) and not clip.path for clip in corpus.gloss_clips("test"))
    assert list(corpus.with_inputs([], "train").inputs) == ["features"]
    with pytest.raises(UserError, match=r"is to read video, and .* holds features and pose"):
        corpus.with_inputs(["video"], "train")
