import numpy as np
import pytest
from PIL import Image
from signing_streams import SKELETON, perform

from fairseq_divslt.errors import UserError
from fairseq_divslt.media.frames import Frame
from fairseq_divslt.media.pauses import MotionMeter, Pauses, PauseWatcher, thumbnail_of

SIGN = "raise 0.5, wave 2, lower 0.5"


def pose_frames(script, rate=10):
    return [Frame(n / rate, (n + 1) / rate, pose, SKELETON) for n, pose in enumerate(perform(script, rate))]


def sentences(frames, deviations=None, **options):
    """The start and the end of each sentence, having checked that its frames come once and in order."""
    pauses = Pauses(**options)
    finder, spans, current = PauseWatcher(MotionMeter(pauses.sensitivity, deviations), pauses), [], []
    for found in [*map(finder.push, frames), finder.finish()]:
        current += found.frames
        if found.ends:
            assert current == frames[frames.index(current[0]) :][: len(current)]
            spans.append((current[0].time, current[-1].end))
            current = []
    assert not current
    return np.array(spans).reshape(-1, 2)


@pytest.mark.parametrize("rate", [6, 10, 25, 60])
def test_a_trimmed_sentence_lies_between_the_raising_and_the_lowering_of_the_hand(rate):
    found = sentences(pose_frames(f"rest 1, {SIGN}, rest 1, {SIGN}, gone 2", rate), trim=True)
    assert found == pytest.approx(np.array([[1.5, 3.5], [5.5, 7.5]]), abs=max(0.11, 1.01 / rate))


def test_without_trimming_a_sentence_has_the_raising_and_the_lowering():
    assert sentences(pose_frames(f"rest 1, {SIGN}, rest 1"), trim=False) == pytest.approx(np.array([[1, 3.9]]))


@pytest.mark.parametrize("script", ["rest 9", "gone 9", "hold 9", "fidget 9", "gone 2, hold 3, gone 2, rest 2, hold 2"])
def test_rest_gives_no_sentence(script):
    assert not len(sentences(pose_frames(script)))


@pytest.mark.parametrize(
    ("between", "options", "count"),
    [
        ("hold 1.5", {}, 1),
        ("hold 2.5", {}, 2),
        ("gone 0.3", {}, 1),
        ("lower 0.5, rest 1, raise 0.5", {}, 2),
        ("lower 0.5, rest 1, raise 0.5", {"pause": 2}, 1),
    ],
)
def test_what_counts_as_a_pause(between, options, count):
    assert len(sentences(pose_frames(f"wave 2, {between}, wave 2"), trim=True, **options)) == count


def test_signing_without_a_pause_is_cut_at_the_longest_and_loses_no_frame():
    found = sentences(pose_frames("wave 30"), longest=4)
    assert np.diff(found[:-1]).min() >= 2 and np.diff(found).max() <= 4.2
    assert found[1:, 0] == pytest.approx(found[:-1, 1]) and found[-1, 1] > 29.6


def test_a_cut_in_mid_signing_trims_nothing():
    frames = pose_frames("hold 18")
    for frame in frames:
        frame.values[4, 1] += 60 * np.sin(5 * frame.time)  # up and down, and never as low as the waist
    found = sentences(frames, longest=2, pause=5, trim=True)
    assert len(found) > 5 and found[1:, 0] == pytest.approx(found[:-1, 1])


def test_the_repeated_frames_of_a_slow_camera_are_trimmed_alike():
    poses = list(perform(f"rest 1, {SIGN}, rest 1", 6))
    frames = [Frame(n / 30, (n + 1) / 30, poses[n // 5], SKELETON) for n in range(5 * len(poses))]
    assert sentences(frames, trim=True) == pytest.approx(np.array([[1.5, 3.5]]), abs=0.05)


def test_frames_that_stop_for_a_while_end_a_sentence():
    frames = pose_frames("wave 9")
    assert sentences(frames[:20] + frames[60:]) == pytest.approx(np.array([[0, 2], [6, 9]]), abs=0.11)


def test_what_has_been_found_does_not_depend_on_later_frames_and_few_wait():
    def findings(script):
        finder = PauseWatcher(MotionMeter(), Pauses(trim=True))
        found = [([f.time for f in one.frames], one.ends) for one in map(finder.push, pose_frames(script))]
        assert len(finder._waiting) <= 2
        return found

    assert findings(f"rest 1, {SIGN}, rest 60")[:40] == findings(f"rest 1, {SIGN}, {SIGN}, rest 1")[:40]


def test_pictures_show_a_moving_hand_but_not_noise_light_or_a_cut():
    noise, frames = np.random.default_rng(0), []
    for number in range(100):
        pixels = noise.normal(90 + 40 * (number > 15), 8, (192, 192))
        pixels[:, :60] += 60 * (number > 80)
        pixels[90:110, 20 + 6 * np.clip(number - 40, 0, 20) :][:, :20] = 240
        picture = Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
        frames.append(Frame(number / 10, (number + 1) / 10, np.zeros(0), thumbnail=thumbnail_of(picture)))
    assert sentences(frames) == pytest.approx(np.array([[4, 6.1]]), abs=0.21)


@pytest.mark.parametrize("scale", [1e-3, 1e3])
def test_features_move_by_the_scale_that_they_had_in_training(scale):
    tracks = perform("hold 2, wave 2, hold 2")[:, 4] * scale
    frames = [Frame(n / 10, (n + 1) / 10, values) for n, values in enumerate(tracks)]
    deviations = np.full(2, 30 * scale)
    assert sentences(frames, deviations) == pytest.approx(np.array([[2, 4]]), abs=0.21)
    assert not len(sentences(frames, deviations, sensitivity=0.1))


@pytest.mark.parametrize("options", [{"pause": 0}, {"pause": float("nan")}, {"longest": 0.2}, {"sensitivity": -1}])
def test_bad_options_are_named(options):
    with pytest.raises(UserError, match=f"--{min(options)} must be"):
        Pauses(**options)
