from dataclasses import replace

import pytest
from pose_corpus import PARTS, pose_corpus
from tiny import Sign

from fairseq_divslt.compat.checkpoints import SavedTask, check_fit
from fairseq_divslt.errors import UserError


def saved(path, spec):
    return SavedTask(path, "diverse_sign_translation", "", {"corpus": spec.stored()})


@pytest.mark.parametrize("change", [{"parts": [*PARTS[:2], PARTS[3], PARTS[2]]}, {"depth": True}])
def test_training_does_not_go_on_with_the_hands_swapped_or_with_other_axes(tmp_path, change):
    first, second = Sign(pose_corpus(tmp_path / "first")).task, Sign(pose_corpus(tmp_path / "second", **change)).task
    check_fit(saved(tmp_path, first.spec), first)
    with pytest.raises(UserError, match="Prepare it with the same skeleton"):
        check_fit(saved(tmp_path, first.spec), second)


def test_training_does_not_go_on_at_another_frame_rate(tmp_path):
    task = Sign(pose_corpus(tmp_path)).task
    task.spec = replace(task.spec, frame_rate=25.0)
    check_fit(saved(tmp_path, replace(task.spec, frame_rate=25.1)), task)
    with pytest.raises(UserError, match=r"50 frames a second, and the data has 25\. Prepare it with --frame-rate 50"):
        check_fit(saved(tmp_path, replace(task.spec, frame_rate=50.0)), task)
