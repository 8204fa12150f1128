import io
from dataclasses import astuple
from fractions import Fraction

import av
import numpy as np
import pytest
from human_eval.helpers import write_clip, write_tone
from PIL import Image
from pytest import approx

from fairseq_divslt.errors import UserError
from fairseq_divslt.human_eval.items import Media, convert, read_column
from fairseq_divslt.media.transcode import Playable


def pictures(content):
    with av.open(io.BytesIO(content)) as container:
        assert container.streams.video[0].codec_context.name == "h264"
        return [(frame.time, frame.to_ndarray(format="rgb24")) for frame in container.decode(video=0)]


def test_audio_keeps_every_sample(tmp_path):
    path = write_tone(tmp_path / "tone.wav")
    assert convert(Media(path, "")) == Playable("audio", path.read_bytes())


def test_sound_stays_with_its_video_and_tags_go(tmp_path):
    with av.open(str(tmp_path / "talk.mkv"), "w") as container:
        container.metadata["title"] = "secret-system"
        video, audio = container.add_stream("mpeg4", 10), container.add_stream("flac", 16000, layout="mono")
        video.width, video.height = 48, 32
        sound = av.AudioFrame.from_ndarray((8000 * np.sin(np.arange(16000) / 4)).astype("int16")[None], layout="mono")
        sound.sample_rate, sound.pts, sound.time_base = 16000, 0, Fraction(1, 16000)
        container.mux([*audio.encode(sound), *audio.encode()])
        for _ in range(10):
            container.mux(video.encode(av.VideoFrame.from_image(Image.new("RGB", (48, 32)))))
        container.mux(video.encode())
    kind, content, *_ = astuple(convert(Media(tmp_path / "talk.mkv", "")))
    assert (kind, len(pictures(content))) == ("video", 10)
    assert b"secret-system" not in content
    with av.open(io.BytesIO(content)) as container:
        samples = np.concatenate([frame.to_ndarray()[0] for frame in container.decode(audio=0)])
    assert len(samples) / 48000 == approx(1, abs=0.05)
    with av.open(io.BytesIO(convert(Media(tmp_path / "talk.mkv", "", 0.3, 0.8)).content)) as container:
        assert sum(frame.samples for frame in container.decode(audio=0)) / 48000 == approx(0.5, abs=0.1)
    assert abs(np.fft.rfft(samples)).argmax() * 48000 / len(samples) == approx(16000 / 8 / np.pi, abs=3)


def test_a_clip_is_cut_to_its_times(tmp_path):
    frames = pictures(convert(Media(write_clip(tmp_path / "a.mp4", frames=12, rate=10), "", 0.3, 0.7)).content)
    assert [time for time, _ in frames] == approx([0, 0.1, 0.2, 0.3])
    assert [picture.mean() for _, picture in frames] == approx([60, 80, 100, 120], abs=4)


def test_a_folder_of_frames_plays_in_their_order(tmp_path):
    for number in (10, 1, 2):
        Image.new("RGB", (21, 40), (20 * number,) * 3).save(tmp_path / f"frame{number}.png")
    frames = pictures(convert(Media(tmp_path, "")).content)
    assert [picture.mean() for _, picture in frames] == approx([20, 40, 200], abs=4)
    assert (frames[1][0], frames[1][1].shape) == (approx(0.04), (40, 20, 3))
    assert pictures(convert(Media(tmp_path, "", rate=10)).content)[1][0] == approx(0.1)


def test_a_video_that_is_cut_short_is_refused(tmp_path):
    whole = convert(Media(write_clip(tmp_path / "a.mp4", frames=12), "")).content  # with its index first
    (tmp_path / "a.mp4").write_bytes(whole[:-150])
    with pytest.raises(UserError, match=r"row 2: .*cut short"):
        convert(Media(tmp_path / "a.mp4", "row 2"))


def test_a_phone_video_is_turned_upright(tmp_path):
    with av.open(str(tmp_path / "phone.mp4"), "w") as container:
        video = container.add_stream("mpeg4", 10)
        video.width, video.height = 64, 32
        video.set_display_rotation(-90)  # clockwise, so that the left half comes to the top
        picture = Image.new("RGB", (64, 32))
        picture.paste("white", (0, 0, 32, 32))
        container.mux([*video.encode(av.VideoFrame.from_image(picture)), *video.encode()])
    ((_, picture),) = pictures(convert(Media(tmp_path / "phone.mp4", "")).content)
    assert (picture.shape, picture[:30].mean() > 240, picture[34:].mean() < 15) == ((64, 32, 3), True, True)


def test_real_sign_video(corpora):
    path = corpora / "psl" / "able.mp4"
    with av.open(str(path)) as container:
        times = [frame.time for frame in container.decode(video=0)]
    frames = pictures(convert(Media(path, "")).content)
    assert [time - frames[0][0] for time, _ in frames] == approx([time - times[0] for time in times], abs=0.002)


@pytest.mark.parametrize(("seconds", "reason"), [(301, "over 300 seconds"), (0, "it is empty")])
def test_limits(tmp_path, seconds, reason):
    with pytest.raises(UserError, match=f"row 2: .*{reason}"):
        convert(Media(write_tone(tmp_path / "a.wav", seconds=seconds, rate=100), "row 2"))


@pytest.mark.parametrize(
    ("paths", "texts"),
    [
        (
            [],
            [
                "clips",
                "and/or",
                "/",
                "..",
                "Play song.mp3.",
                "a/b " * 2000,
                "a/\0",
                "Öffne die Datei song.mp3",
                "x.wav",
            ],
        ),
        ([], ["Öffne die Datei song.mp3"]),
        ([], ["Hallo", "Öffne die Datei song.mp3", "notes.txt", "Guten Tag", "Danke"]),
        (["clips/one", "my clips/A.WAV", r"my clips\A.WAV"], []),
        (["clips/one", "clips/lost", "vid/fr/c3", "my clips/take 2", "lost clip.mp4"], ["A sentence.", "Hallo", ""]),
        (["vid/fr/c1", "vid/fr/c2"], []),
        (["take 1.wav", "take 2.wav"], []),
        (["clips", "my clips", "lost"], []),
    ],
)
def test_the_whole_column_decides_between_texts_and_paths(tmp_path, paths, texts):
    (tmp_path / "clips" / "one").mkdir(parents=True)
    (tmp_path / "notes.txt").write_text("no recording")
    write_tone(tmp_path / "my clips" / "A.WAV")
    sides = read_column([("", cell) for cell in (*paths, *texts)], tmp_path)
    assert sides == [*(Media(tmp_path / path.replace("\\", "/"), "") for path in paths), *map(str.strip, texts)]


def test_colours_are_tagged_and_kept(tmp_path):
    Image.new("RGB", (32, 32), (200, 40, 90)).save(tmp_path / "1.png")
    content = convert(Media(tmp_path, "")).content
    with av.open(io.BytesIO(content)) as container:
        frame = next(container.decode(video=0))
    assert frame.colorspace == 1  # BT.709, in which this colour's luma is 16 + 219 / 255 * 77.6
    assert frame.to_ndarray()[0, 0] == approx(83, abs=2)
