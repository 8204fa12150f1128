import os
from itertools import islice

import numpy as np
import pytest
from matplotlib.cbook import get_sample_data
from PIL import Image

from fairseq_divslt.media.poses.estimator import ENOUGH_PIXELS, PoseEstimator, _without_notices
from fairseq_divslt.media.video import Video


@pytest.mark.slow
def test_a_clip_gets_what_pose_format_finds_in_it_alone_whatever_came_before():
    holistic = pytest.importorskip("pose_format.utils.holistic")
    with get_sample_data("grace_hopper.jpg") as file:
        clip = [Image.open(file).resize((256, 300)).rotate(2 * number) for number in range(3)]
    alone, estimator = holistic.process_holistic(map(np.asarray, clip), 25, 256, 300, reuse=False), PoseEstimator()
    for _ in range(2):
        found = estimator(clip)
        assert np.array_equal(found.confidence, alone.confidence[:, 0, :543].astype(np.float32))
        assert np.array_equal(found.points, alone.data.data[:, 0, :543].astype(np.float32))
    assert found.confidence[:, :501].all()
    faceless, others = PoseEstimator(with_face=False)(clip), np.r_[:33, 501:543]
    assert np.array_equal(faceless.points[:, others], found.points[:, others])
    assert not faceless.confidence[:, 33:501].any()


@pytest.mark.slow
def test_a_large_video_is_scaled_down_and_its_points_stay_in_its_own_pixels(corpora):
    pytest.importorskip("mediapipe")
    with Video(str(min((corpora / "how2sign/clips").iterdir()))) as video:
        pictures = [raw.content for raw in islice(video.raw_frames(), 3)]
        small, whole = ([picture.whole(enough) for picture in pictures] for enough in (ENOUGH_PIXELS, None))
    assert (small[0].size, whole[0].size) == ((640, 360), (1280, 720))
    found, expected = map(PoseEstimator(), (small, whole))
    assert found.picture_size == (1280, 720) and expected.confidence[:, :13].all()
    np.testing.assert_allclose(found.points[:, :13, :2], expected.points[:, :13, :2], atol=10)  # head and shoulders


def test_only_mediapipes_notices_are_hidden(capfd):
    with _without_notices():
        os.write(2, b"W0000 00:00:1.5 1 manager.cc:114] Feedback\nanother thread's warning\n")
    assert capfd.readouterr().err == "another thread's warning\n"
