import io
from fractions import Fraction

import av
import numpy as np
import pytest
from miniatures import write_video
from PIL import Image

from fairseq_divslt.corpora.sign.clips import count_frames, read_pictures
from fairseq_divslt.corpora.sign.corpus import Clip
from fairseq_divslt.errors import UserError
from fairseq_divslt.media.transcode import transcode
from fairseq_divslt.media.video import Video


def test_cover_art_is_no_picture(tmp_path):
    Image.new("RGB", (16, 16)).save(cover := io.BytesIO(), "JPEG")
    frame = b"\0image/jpeg\0\3\0" + cover.getvalue()
    frame = b"APIC" + len(frame).to_bytes(4, "big") + b"\0\0" + frame
    tag = b"ID3\3\0\0" + bytes(len(frame) >> shift & 127 for shift in (21, 14, 7, 0)) + frame
    (path := tmp_path / "song.mp3").write_bytes(tag + (b"\xff\xfb\x90\0" + bytes(413)) * 20)
    with av.open(path) as container:
        assert container.streams.video
    with pytest.raises(UserError, match="holds no video, only cover art"):
        count_frames(Clip("a", [], str(path)))


def test_pictures_have_square_pixels(tmp_path):
    def widen(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(2)

    write_video(tmp_path / "a.mp4", [Image.new("RGB", (32, 16))] * 2, setup=widen)
    assert [picture.size for picture in read_pictures(Clip("a", [], str(tmp_path / "a.mp4")))] == [(64, 16)] * 2


def write_late(path, codec, sound_codec, clock=0, late=1.2):
    """Four seconds of sound from `clock` on. The picture joins in `late`, and its grey is 50 times a player's time."""
    with av.open(str(path), "w") as container:
        video = container.add_stream(codec, 25, {"g": "10", "qmax": "2"})
        sound = container.add_stream(sound_codec, 16000, layout="mono")
        video.width = video.height = 32
        sound.bit_rate = 32000
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 64000), np.float32), "flt", "mono")
        silence.sample_rate, silence.pts, silence.time_base = 16000, clock * 16000, Fraction(1, 16000)
        packets = [*sound.encode(silence), *sound.encode()]
        for number in range(round(25 * late), 100):
            frame = av.VideoFrame.from_image(Image.new("RGB", (32, 32), (2 * number,) * 3))
            frame.pts, frame.time_base = 25 * clock + number, Fraction(1, 25)
            packets += video.encode(frame)
        container.mux(sorted([*packets, *video.encode()], key=lambda packet: packet.dts * packet.time_base))
    return path


@pytest.mark.parametrize(
    ("name", "codec", "sound_codec", "clock"),
    [("a.mov", "mpeg4", "pcm_s16le", 0), ("a.mkv", "mpeg4", "flac", 7), ("a.ts", "mpeg2video", "mp2", 7)],
)
def test_a_picture_that_starts_after_the_sound_is_cut_on_the_players_clock(tmp_path, name, codec, sound_codec, clock):
    path = write_late(tmp_path / name, codec, sound_codec, clock)

    def times(start, end):
        clip = Clip("a", [], str(path), start=start, end=end, rate=25)
        return [np.mean(picture) / 50 for picture in read_pictures(clip)]

    assert times(2, 3) == pytest.approx(np.arange(50, 75) / 25, abs=0.06)
    assert times(3.6, 4) == pytest.approx(np.arange(90, 100) / 25, abs=0.06)
    assert times(0.8, 1.6) == pytest.approx(np.arange(20, 40).clip(min=30) / 25, abs=0.06)
    assert len(times(None, None)) == 70
    with Video(str(path)) as video:
        assert [frame.time for frame in video.raw_frames()] == pytest.approx(np.arange(30, 100) / 25)
    with pytest.raises(UserError, match="no frames between start and end"):
        count_frames(Clip("a", [], str(path), start=0, end=1))


def test_half_a_wmv_is_refused(tmp_path):
    path = write_late(tmp_path / "a.wmv", "wmv2", "wmav2", late=0)
    assert count_frames(Clip("a", [], str(path))) == 100
    assert transcode(path).has_sound
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(UserError, match="cut short"):
        count_frames(Clip("a", [], str(path)))
    with pytest.raises(ValueError, match="cut short"):
        transcode(path)


def test_a_file_of_another_kind_is_not_called_damaged(tmp_path):
    (path := tmp_path / "a.h5").write_bytes(b"\x89HDF\r\n\x1a\n" + np.random.default_rng(0).bytes(500))
    with pytest.raises(UserError, match=r"it is no video; .* \.pose, \.npy, \.npz"):
        count_frames(Clip("a", [], str(path)))
