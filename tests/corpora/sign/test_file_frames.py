"""A recording that is read frame by frame gives the frames that the same file gives as a clip."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from miniatures import write_video
from PIL import Image
from signing_streams import SKELETON, perform

from fairseq_divslt.corpora.sign.clips import count_frames, read_frames, read_pictures
from fairseq_divslt.corpora.sign.corpus import Clip, CorpusSpec, Extractor
from fairseq_divslt.corpora.sign.file_frames import file_frames
from fairseq_divslt.corpora.sign.new_clips import ClipOpener, FrameReader, points_for
from fairseq_divslt.errors import UserError
from fairseq_divslt.media.frames import RawFrame
from fairseq_divslt.media.poses.layouts import MEDIAPIPE
from fairseq_divslt.media.poses.pose_files import write_pose_file
from fairseq_divslt.media.poses.reading import read_signer
from fairseq_divslt.storage import limits
from fairseq_divslt.text.vocabulary import Vocabulary

VIDEO = CorpusSpec("en", "video", True, Vocabulary.learn(["a"], "words"))
POSES = replace(VIDEO, input="pose", feature_size=15, skeleton=SKELETON)
FEATURES = replace(VIDEO, input="features", feature_size=3)


def reader(spec, encoder=None):
    return FrameReader(spec, 7, ClipOpener(spec, lambda _: encoder))


def read(path, spec, rate=None, encoder=None):
    with closing(reader(spec, encoder)) as one:
        return [frame for raw in file_frames(path, spec, rate) for frame in one.push(raw)]


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    path = tmp_path_factory.mktemp("frames") / "clip.mp4"
    write_video(path, [Image.new("RGB", (32, 16), (8 * number, 0, 0)) for number in range(30)])
    return path


@pytest.mark.parametrize("rate", [None, 10, 12, 25, 30])
def test_video_at_any_rate_and_past_the_limit_on_a_clip(video, rate, monkeypatch):
    clip = Clip("", [], str(video), rate=rate)
    expected = read_frames(clip, range(count_frames(clip)), 8)
    monkeypatch.setattr(limits, "MAX_FRAMES", 5)
    frames = read(video, replace(VIDEO, frame_rate=rate))
    assert np.array_equal([frame.values for frame in frames], expected)
    assert [frame.time for frame in frames] == pytest.approx(np.arange(len(frames)) / (rate or 25))


def test_pictures_pass_the_frozen_encoder(video):
    def encoder(frames):
        return frames.mean(axis=(1, 2))

    encoder.extractor = Extractor("encoder", "mean", "1", 7)
    spec = replace(FEATURES, extractor=encoder.extractor)
    opener = ClipOpener(spec, lambda _: encoder)
    expected = opener.extract(opener.check(video)).features
    assert np.array([frame.values for frame in read(video, spec, encoder=encoder)]) == pytest.approx(expected)


@pytest.mark.parametrize(("name", "rate"), [("long.pose", 10), ("long.pose", 40), ("long.npy", None)])
def test_poses_that_are_read_in_several_parts(tmp_path, name, rate):
    points, path = perform("wave 20, gone 25, rest 5", 25).astype(np.float32), tmp_path / name
    if rate:
        write_pose_file(path, SKELETON, np.nan_to_num(points), np.isfinite(points[..., 0]) * 1.0, 25, (640, 480))
    else:
        np.save(path, points)
    signer = read_signer(Clip("", [], str(path), rate=rate), SKELETON)
    frames = read(path, replace(POSES, frame_rate=rate))
    np.testing.assert_array_equal([frame.values for frame in frames], np.repeat(signer.points, signer.repeats, 0))


def test_a_camera_is_brought_to_the_rate_without_waiting_and_a_long_gap_is_not_filled():
    camera = reader(replace(FEATURES, frame_rate=10))
    given = [camera.push(RawFrame(time, time, np.full(3, time))) for time in (5, 5.04, 5.1, 5.43, 600, 600.11)]
    ticks = [[round(frame.time, 2) for frame in frames] for frames in given]
    assert ticks == [[5], [], [5.1], [5.2, 5.3, 5.4], [600], [600.1]]
    with pytest.raises(UserError, match=r"3\.000 seconds follows one at 600"):
        camera.push(RawFrame(3, 3, np.zeros(3)))


@pytest.mark.parametrize(
    ("spec", "content", "message"),
    [
        (FEATURES, np.zeros((4, 5)), "gives 5 features a frame, and the model takes 3"),
        (FEATURES, np.array([[0, 0, 0], [0, np.nan, 0]]), r"bad\.npy .*frame 2 holds NaN"),
        (FEATURES, np.zeros((0, 3)), "has no frames"),
        (VIDEO, np.zeros((4, 3)), "the model reads video"),
        (POSES, np.ones((4, 7, 2)), "the skeleton has 5 points"),
        (POSES, None, "does not exist"),
    ],
)
def test_a_file_of_another_kind_is_refused(tmp_path, spec, content, message):
    if content is not None:
        np.save(tmp_path / "bad.npy", content)
    with pytest.raises(UserError, match=message):
        read(tmp_path / "bad.npy", spec)


def test_a_model_without_an_estimator_refuses_video(video):
    with pytest.raises(UserError, match=r"clip\.mp4 is a video, and this model reads the points"):
        read(video, POSES)


@pytest.mark.slow
def test_the_tracker_finds_what_the_estimator_finds_in_the_whole_clip(corpora):
    pytest.importorskip("mediapipe")
    path = corpora / "psl/able.mp4"
    spec = replace(POSES, frame_rate=3, feature_size=3 * 543, skeleton=MEDIAPIPE, extractor=Extractor("mediapipe"))
    found = ClipOpener(spec, None).estimator(read_pictures(Clip("", [], str(path), rate=3)))
    assert found.confidence.any()
    np.testing.assert_allclose([frame.values for frame in read(path, spec)], points_for(MEDIAPIPE, found), atol=0.01)
