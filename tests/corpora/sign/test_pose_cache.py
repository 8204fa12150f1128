from pathlib import Path

import numpy as np
import pytest
from recording_files import divslt, prepare, write_blank, write_person

from fairseq_divslt.corpora.sign import caches
from fairseq_divslt.corpora.sign.clips import read_features
from fairseq_divslt.corpora.sign.corpus import Corpus
from fairseq_divslt.corpora.sign.new_clips import ClipOpener
from fairseq_divslt.errors import UserError
from fairseq_divslt.media.poses.estimator import Estimate

pytest.importorskip("pose_format")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("t.csv").write_text("id,clip,text\n" + "".join(f"{name},{name}.mp4,rain\n" for name in "abc"))


@pytest.fixture
def lengths(monkeypatch):
    """Prepares three clips, and gives the lengths of those that a stand-in for MediaPipe has been shown."""
    lengths = []

    class Estimator:
        """Finds nobody in a clip of 2 frames and no hands in one of 3, and is interrupted at its third clip."""

        version = "0"

        def __call__(self, pictures):
            lengths.append(length := len(list(pictures)))
            if len(lengths) == 3:
                raise KeyboardInterrupt
            confidence = np.zeros((length, 543))
            confidence[:, : {2: 0, 3: 501}.get(length, 543)] = 1
            return Estimate(np.random.default_rng(0).uniform(0, 16, (length, 543, 3)), confidence, (16, 16))

    monkeypatch.setattr(caches, "PoseEstimator", Estimator)
    for length, name in enumerate("abc", 2):
        write_blank(Path(f"{name}.mp4"), length)
    prepare("table --train t.csv --input video")
    return lengths


def test_an_interrupted_run_goes_on_and_empty_clips_are_reported(lengths, caplog):
    with pytest.raises(KeyboardInterrupt):
        divslt("cache poses data --workers 1 --out poses")
    assert not Path("poses").exists()
    divslt("cache poses data --workers 1 --out poses")
    assert lengths == [2, 3, 4, 4]
    assert "row 1: no signer is found in a" in caplog.text and "row 2: no hand is found in b" in caplog.text
    assert [read_features(clip).any() for clip in Corpus(Path("poses")).clips("train")] == [False, True, True]
    assert not list(Path().glob(".poses*"))
    divslt("cache poses data --skip-bad-clips --out poses")
    assert [clip.id for clip in Corpus(Path("poses")).clips("train")] == ["b", "c"]
    for command in ("cache frames data", "prepare table --train t.csv --lang en --input video"):
        with pytest.raises(UserError, match="holds the output of `divslt cache poses`"):
            divslt(f"{command} --out poses")


def test_on_a_mount_point_nothing_is_written_beside_the_output(lengths):
    (volume := Path("mnt/volume").resolve()).mkdir(parents=True)
    with pytest.raises(KeyboardInterrupt):
        divslt("cache poses data --workers 1 --out mnt/volume")
    assert list(volume.parent.iterdir()) == [volume]
    divslt("cache poses data --workers 1 --out mnt/volume")
    assert lengths == [2, 3, 4, 4]
    assert [clip.length for clip in Corpus(volume).clips("train")] == [2, 3, 4]
    assert not list(volume.glob(".*"))


@pytest.mark.slow
def test_a_new_video_gives_the_poses_that_were_cached_whatever_came_before():
    pytest.importorskip("mediapipe")
    for shift, name in zip((0, 30, -30), "abc", strict=True):
        write_person(Path(f"{name}.mp4"), shift=shift)
    prepare("table --train t.csv --input video")
    divslt("cache poses data --workers 2 --out poses")
    corpus = Corpus(Path("poses"))
    opener = ClipOpener(corpus.spec, None)
    for clip in reversed(corpus.clips("train")):
        cached = read_features(clip)
        assert cached.reshape(4, 543, 3)[:, :501, 2].all()
        assert np.allclose(read_features(opener.extract(opener.check(Path(f"{clip.id}.mp4")))), cached, atol=1e-5)
