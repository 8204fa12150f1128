import os

import numpy as np
import pytest
from matplotlib.cbook import get_sample_data
from PIL import Image

from fairseq_divslt.media.poses.estimator import PoseEstimator, _without_notices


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


def test_only_mediapipes_notices_are_hidden(capfd):
    with _without_notices():
        os.write(2, b"W0000 00:00:1.5 1 manager.cc:114] Feedback\nanother thread's warning\n")
    assert capfd.readouterr().err == "another thread's warning\n"
