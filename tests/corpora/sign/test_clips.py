import random
from fractions import Fraction

import av
import numpy as np
import pytest
from miniatures import write_video
from PIL import Image

from fairseq_divslt.corpora.sign.clips import count_frames, read_features, read_frames, recorded_rate
from fairseq_divslt.corpora.sign.corpus import Clip, CorpusSpec
from fairseq_divslt.corpora.sign.new_clips import open_clip
from fairseq_divslt.errors import UserError
from fairseq_divslt.text.vocabulary import Vocabulary

H264 = {"codec": "libx264", "options": {"crf": "10", "g": "12", "bf": "2", "b_strategy": "0", "threads": "1"}}
FILES = {
    "h264.mp4": H264,
    "h264.mov": H264,
    "h264.mkv": H264,
    "h264.avi": H264,
    "h264.ts": H264,
    "mpeg4.avi": {},
    "vp9.webm": {"codec": "libvpx-vp9", "options": {"g": "12", "cpu-used": "8", "threads": "1"}},
}


def numbered(count):
    """Frames that show their own number in binary, as stripes."""
    stripes = [np.repeat([255 * (number >> bit & 1) for bit in range(8)], 8) for number in range(count)]
    return [Image.fromarray(np.tile(row, (32, 1)).astype(np.uint8)).convert("RGB") for row in stripes]


def clip_of(path, **fields):
    return Clip("a", ["text"], str(path), origin="clips.csv, row 2", **fields)


def shown(path, **fields):
    """The numbers on the clip's frames."""
    clip = clip_of(path, **fields)
    frames = read_frames(clip, range(count_frames(clip)), 64)
    return [sum(int(np.asarray(frame)[32, 8 * bit + 4, 0] > 127) << bit for bit in range(8)) for frame in frames]


def refusal(read, path, **fields):
    with pytest.raises(UserError) as caught:
        read(clip_of(path, **fields))
    assert str(caught.value).startswith("clips.csv, row 2: ")
    assert path.name in str(caught.value)
    return str(caught.value)


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("videos")
    return {name: write_video(folder / name, numbered(100), **how) for name, how in FILES.items()}


@pytest.mark.parametrize("name", FILES)
def test_a_cut_has_exactly_the_frames_from_start_up_to_end(videos, name):
    assert shown(videos[name], rate=25) == list(range(100))
    draw = random.Random(name)
    for _ in range(8):
        start = draw.randrange(380)
        end = draw.randrange(start + 5, 420)
        expected = [number for number in range(100) if start <= 4 * number < end]
        assert shown(videos[name], start=start / 100, end=end / 100, rate=25) == expected, (start, end)
    assert shown(videos[name], start=3.8) == [95, 96, 97, 98, 99]
    assert shown(videos[name], end=0.12) == [0, 1, 2]


@pytest.mark.parametrize("name", ["h264.mp4", "h264.ts", "h264.avi"])
def test_times_outside_the_video_are_refused(videos, name):
    assert "lasts 4.00 seconds, and the clip's start is at 4.5" in refusal(count_frames, videos[name], start=4.5)
    assert "end is at 75" in refusal(count_frames, videos[name], start=1, end=75)
    assert "no frames between start and end" in refusal(count_frames, videos[name], start=1.01, end=1.02)


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
@pytest.mark.parametrize("rate", [10, Fraction(25, 2), 24, 25, Fraction(30000, 1001), 50, 60, 120])
def test_any_frame_rate_is_read_at_the_corpus_rate(tmp_path, rate, suffix):
    count = int(2 * rate)
    path = write_video(tmp_path / f"a{suffix}", numbered(count), rate, **H264)
    own_rate = recorded_rate(clip_of(path))
    assert own_rate == pytest.approx(float(rate), rel=1e-3)
    assert shown(path, rate=own_rate) == shown(path) == list(range(count))
    numbers = shown(path, rate=25)
    assert abs(len(numbers) - 25 * count / rate) < 1
    for tick, number in enumerate(numbers):  # each frame was on the screen within 5 ms of its tick
        assert number / rate - 0.005 <= tick / 25 < (number + 1) / rate + 0.005


def test_a_variable_rate_follows_the_clock(tmp_path):
    path = write_video(tmp_path / "a.mp4", numbered(7), times=[0, 40, 60, 80, 200, 240, 280], **H264)
    assert shown(path, rate=25)[:8] == [0, 1, 3, 3, 3, 4, 5, 6]


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_a_trimmed_video_with_a_longer_sound_track_is_whole(videos, tmp_path, suffix):
    """Phones trim without encoding again: frames before the trim stay in the file, with times under zero."""
    trimmed = 5 if suffix == ".mp4" else 0
    with av.open(str(videos["h264.mp4"])) as source, av.open(str(tmp_path / f"a{suffix}"), "w") as copy:
        picture, sound = copy.add_stream_from_template(source.streams.video[0]), copy.add_stream("aac", 8000)
        for packet in list(source.demux(video=0))[:-1]:
            shift = int(trimmed / (25 * packet.time_base))
            packet.pts, packet.dts, packet.stream = packet.pts - shift, packet.dts - shift, picture
            copy.mux(packet)
        silence = av.AudioFrame.from_ndarray(np.zeros((2, 6 * 8000), np.float32), "fltp", "stereo")
        silence.sample_rate, silence.pts = 8000, 0
        copy.mux([*sound.encode(silence), *sound.encode()])
    assert shown(tmp_path / f"a{suffix}", rate=25) == list(range(trimmed, 100))
    assert shown(tmp_path / f"a{suffix}", start=1, end=1.1) == [trimmed + 25, trimmed + 26, trimmed + 27]


def test_a_stream_without_times_is_read_whole(tmp_path):
    assert shown(write_video(tmp_path / "a.h264", numbered(20), **H264), rate=25) == list(range(20))


def test_chosen_frames_only(videos):
    every = read_frames(clip_of(videos["h264.mp4"]), range(100), 16)
    assert np.array_equal(read_frames(clip_of(videos["h264.mp4"]), [3, 3, 50, 99], 16), every[[3, 3, 50, 99]])


def corners(frame):
    return (np.asarray(frame)[[4, 4, -4, -4], [4, -4, 4, -4]] > 127).tolist()


UPRIGHT = Image.fromarray(np.uint8([[[255, 0, 0], [0, 255, 0]], [[0, 0, 255], [0, 0, 0]]])).resize((32, 64), 0)


@pytest.mark.skipif(not hasattr(av.VideoStream, "set_display_rotation"), reason="this PyAV cannot write a rotation")
@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, -90])
def test_phone_video_is_turned_upright(tmp_path, degrees, mirrored):
    stored = UPRIGHT.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if mirrored else UPRIGHT
    frames = [stored.rotate(-degrees, expand=True)] * 3
    path = write_video(tmp_path / "a.mov", frames, setup=lambda s: s.set_display_rotation(degrees, mirrored), **H264)
    assert [corners(frame) for frame in read_frames(clip_of(path), [0, 2], 32)] == [corners(UPRIGHT)] * 2


def test_a_photo_is_turned_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6  # to be turned clockwise
    UPRIGHT.rotate(90, expand=True).save(tmp_path / "1.jpg", exif=exif)
    assert corners(read_frames(clip_of(tmp_path), [0], 32)[0]) == corners(UPRIGHT)


@pytest.mark.parametrize("pixels", ["gray", "gray16le", "yuv420p", "yuv444p10le"])
def test_grey_and_odd_sized_video(tmp_path, pixels):
    path = write_video(tmp_path / "a.mkv", [Image.new("RGB", (37, 23), (90, 90, 90))] * 2, 25, "ffv1", pixels, {})
    frames = np.stack(read_frames(clip_of(path), [0, 1], 37))
    assert frames.shape == (2, 37, 37, 3)
    assert np.abs(frames.astype(int) - 90).max() <= 3


def test_images_of_any_mode_and_size(tmp_path):
    Image.new("L", (37, 23), 90).save(tmp_path / "1.jpg")
    Image.new("RGBA", (5, 9), (90, 90, 90, 255)).save(tmp_path / "2.PNG")
    Image.fromarray(np.full((9, 9), 90 * 257, np.uint16)).save(tmp_path / "3.png")
    Image.new("L", (1, 1), 90).convert("P").save(tmp_path / "4.bmp")
    assert count_frames(clip_of(tmp_path)) == 4
    assert np.array_equal(np.stack(read_frames(clip_of(tmp_path), range(4), 8)), np.full((4, 8, 8, 3), 90))


@pytest.mark.parametrize("name", ["{}.png", "take2_frame{}.png", "images{:04}.png", "img ({}).jpg"])
def test_frame_files_go_by_number(tmp_path, name):
    for number, frame in enumerate(numbered(12)):
        frame.save(tmp_path / name.format(number))
    (tmp_path / "._3.png").write_bytes(b"left by macOS")
    (tmp_path / "Thumbs.db").write_bytes(b"left by Windows")
    assert shown(tmp_path) == list(range(12))


@pytest.mark.parametrize("name", [*(name for name in FILES if name != "h264.ts"), "streaming.mp4"])
def test_a_video_that_is_cut_short_is_named_so(tmp_path, name):
    noise = [Image.fromarray(f) for f in np.random.default_rng(0).integers(0, 255, (40, 32, 32, 3), np.uint8)]
    path = write_video(tmp_path / name, noise, **FILES.get(name, {**H264, "movflags": "faststart"}))
    content = path.read_bytes()
    assert count_frames(clip_of(path)) == 40
    with av.open(str(path)) as container:
        between_frames = [packet.pos for packet in container.demux(video=0)][20]
    for size in (len(content) // 2, between_frames, between_frames - 8):
        path.write_bytes(content[:size])
        assert "cut short" in refusal(count_frames, path)
        assert "cut short" in refusal(lambda clip: read_frames(clip, [0, 39], 8), path, length=40)


@pytest.mark.parametrize("suffix", [".png", ".jpg"])
def test_a_frame_file_that_is_cut_short_is_named(tmp_path, suffix):
    for number in (1, 2):
        Image.effect_noise((64, 64), 50).save(tmp_path / f"{number}{suffix}")
    damaged = tmp_path / f"2{suffix}"
    damaged.write_bytes(damaged.read_bytes()[:1500])
    assert f"2{suffix}: cut short" in refusal(count_frames, tmp_path)
    damaged.unlink()
    assert "cut short: it had 2 frames" in refusal(lambda clip: read_frames(clip, [0], 8), tmp_path, length=2)


def test_what_is_no_clip(tmp_path):
    assert "does not exist" in refusal(count_frames, tmp_path / "absent.mp4")
    assert "no frames" in refusal(count_frames, tmp_path)
    assert "start and end cut video" in refusal(count_frames, tmp_path, start=1)
    for content in (b"", b"<html>Not found</html>"):
        (tmp_path / "a.mp4").write_bytes(content)
        assert "or no video" in refusal(count_frames, tmp_path / "a.mp4")


def test_a_relative_name_with_a_colon_is_a_file(tmp_path, monkeypatch):
    write_video(tmp_path / "take:1.mp4", numbered(3))
    monkeypatch.chdir(tmp_path)
    assert shown("take:1.mp4") == [0, 1, 2]


def test_limits_on_length_and_frame_size(tmp_path):
    hour = write_video(tmp_path / "hour.mp4", numbered(3), times=[0, 40, 3_600_000], **H264)
    assert "limit of 20,000 frames" in refusal(count_frames, hour, rate=25)
    assert shown(hour, end=0.05) == [0, 1]
    wide = Image.new("RGB", (8200, 2))
    assert "8200 x 2 is over" in refusal(count_frames, write_video(tmp_path / "a.mkv", [wide], 25, "ffv1", options={}))
    wide.save(tmp_path / "1.png")
    assert "8200 x 2 is over" in refusal(count_frames, tmp_path)
    for shape, limit in (((20_001, 1), "20,000 frames"), ((2, 2**27), "numbers a clip")):
        np.lib.format.open_memmap(tmp_path / "a.npy", "w+", np.uint8, shape)
        assert limit in refusal(read_features, tmp_path / "a.npy")


@pytest.mark.parametrize("dtype", ["f2", ">f4", "f8", "i8"])
@pytest.mark.parametrize("order", ["C", "F"])
def test_features_come_as_float32_by_frame(tmp_path, dtype, order):
    np.save(tmp_path / "a.npy", np.arange(24).reshape(4, 3, 2).astype(dtype, order))
    features = read_features(clip_of(tmp_path / "a.npy"))
    assert features.dtype == np.float32
    assert features.flags.writeable
    assert features.tolist() == np.arange(24).reshape(4, 6).tolist()


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.ones(5), "shape (5,)"),
        (np.ones((0, 5)), "shape (0, 5)"),
        (np.ones((1, 5, 3)), "batch axis"),
        (np.array([[1, 2], [3, np.nan]]), "frame 2 holds NaN"),
        (np.array([["a"]]), "not numbers"),
        (np.array([[{}]]), "not a .npy file of numbers"),
    ],
)
def test_bad_features(tmp_path, array, message):
    np.save(tmp_path / "a.npy", array)
    assert message in refusal(read_features, tmp_path / "a.npy")


def test_features_that_are_cut_short(tmp_path):
    path = tmp_path / "a.npy"
    np.save(path, np.ones((5, 3)))
    assert "cut short: it had 6 frames" in refusal(read_features, path, length=6)
    content = path.read_bytes()
    for size in (0, 7, 40, len(content) - 1):
        path.write_bytes(content[:size])
        assert "cut short" in refusal(read_features, path)


def test_a_new_clip_is_read_as_the_corpus_was(videos, tmp_path):
    words = Vocabulary.learn(["a"], "words")
    assert open_clip(videos["h264.mp4"], CorpusSpec("de", "video", True, words, frame_rate=10)).length == 40
    np.save(tmp_path / "a.npy", np.ones((5, 3)))
    assert open_clip(tmp_path / "a.npy", CorpusSpec("de", "features", True, words, feature_size=3)).length == 5
    with pytest.raises(UserError, match="3 features a frame, and the model takes 4"):
        open_clip(tmp_path / "a.npy", CorpusSpec("de", "features", True, words, feature_size=4))
    with pytest.raises(UserError, match="holds features, not video"):
        open_clip(tmp_path / "a.npy", CorpusSpec("de", "video", True, words))


def test_a_real_video_matches_a_plain_decode(corpora):
    path = corpora / "psl/able.mp4"
    with av.open(str(path)) as container:
        plain = [frame.to_image().resize((64, 64)) for frame in container.decode(video=0)]
    assert count_frames(clip_of(path, rate=25)) == len(plain) == 103
    cut = read_frames(clip_of(path, start=2, end=3, rate=25), [0, 10], 64)
    distances = np.abs(np.stack(cut)[:, None].astype(int) - np.stack(plain)).mean(axis=(2, 3, 4))
    assert distances.argmin(axis=1).tolist() == [50, 60]


def test_the_ticks_of_a_browsers_recording_are_no_frame_rate(tmp_path):
    times = [0, 31, 70, 98, 133, 171, 200, 232]
    path = write_video(tmp_path / "a.webm", numbered(8), 1000, times=times, **FILES["vp9.webm"])
    assert recorded_rate(clip_of(path)) == 25


def test_a_tag_that_is_not_utf_8_does_no_harm(tmp_path):
    path = write_video(tmp_path / "a.mkv", numbered(3), setup=lambda stream: stream.metadata.update(title="GRXXE"))
    path.write_bytes(path.read_bytes().replace(b"GRXXE", "Grüße".encode("latin-1"), 1))
    assert b"\xfc\xdf" in path.read_bytes() and shown(path) == [0, 1, 2]
