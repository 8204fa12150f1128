import io
from fractions import Fraction

import av
import pytest
from miniatures import write_video
from PIL import Image

from fairseq_divslt.corpora.sign.clips import count_frames, read_pictures
from fairseq_divslt.corpora.sign.corpus import Clip
from fairseq_divslt.errors import UserError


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
