"""Recordings as a browser would play them after conversion. Each source is written by FFmpeg's own muxers."""

import io
import struct
import wave
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image
from pytest import approx

from fairseq_divslt.media.transcode import NoSoundError, transcode

RATE = 16000
CODECS = {
    "wav": "pcm_s16le",
    "w64": "pcm_s16le",
    "caf": "pcm_s16le",
    "au": "pcm_s16be",
    "aiff": "pcm_s16be",
    "mp3": "libmp3lame",
    "ogg": "libopus",
    "flac": "flac",
    "mka": "flac",
    "wma": "wmav2",
}


def tone(seconds, peak=0.5):
    return (peak * np.sin(np.arange(round(seconds * RATE)) / 4)).astype(np.float32)


def encode(stream, samples, start=0):
    frame = av.AudioFrame.from_ndarray(samples[None], "flt", "mono")
    frame.sample_rate, frame.pts, frame.time_base = RATE, round(start * RATE), Fraction(1, RATE)
    return stream.encode(frame)


def write_sound(path, samples, codec=None, rate=RATE, **options):
    with av.open(str(path), "w", options=options) as container:
        stream = container.add_stream(codec or CODECS[path.suffix[1:]], rate, layout="mono")
        stream.bit_rate = 32000
        container.mux([*encode(stream, samples), *stream.encode()])
    return path


def wav_samples(content):
    with wave.open(io.BytesIO(content)) as file:
        return np.frombuffer(file.readframes(file.getnframes()), np.int16) / 2**15


@pytest.mark.parametrize(
    ("suffix", "options"),
    [*((suffix, {}) for suffix in CODECS), ("mp3", {"write_xing": "0"}), ("wav", {"rf64": "always"})],
)
def test_sound_is_taken_whole_and_refused_when_cut_off(tmp_path, suffix, options):
    path = write_sound(tmp_path / f"a.{suffix}", tone(3), **options)
    assert len(wav_samples(transcode(path).content)) / RATE == approx(9 if suffix == "ogg" else 3, abs=0.12)  # 48 kHz
    whole = path.read_bytes()
    for share in (0.5, 0.71, 0.85):
        path.write_bytes(whole[: int(share * len(whole))])
        with pytest.raises((ValueError, EOFError), match=r"cut short|Invalid data|End of file"):
            transcode(path)


def test_a_cut_between_frames_or_pages_is_found(tmp_path):
    ogg, mp3 = (write_sound(tmp_path / name, tone(3)) for name in ("a.ogg", "a.mp3"))
    with av.open(str(mp3)) as container:
        middle = list(container.demux())[40].pos
    for path, size in ((ogg, ogg.read_bytes().rindex(b"OggS")), (mp3, middle)):
        path.write_bytes(path.read_bytes()[:size])
        with pytest.raises(ValueError, match="cut short"):
            transcode(path)


@pytest.mark.parametrize("stated", [0xFFFFFFFF, 0x7FFFF000, 0])
def test_a_wav_that_was_written_to_a_pipe_is_whole(tmp_path, stated):
    path = write_sound(tmp_path / "a.wav", tone(1))
    head, _, rest = path.read_bytes().partition(b"data")
    path.write_bytes(head + b"data" + struct.pack("<I", stated) + rest[4:])
    assert len(wav_samples(transcode(path).content)) == RATE


def write_varied_mp3(path, seconds):
    """Silence and then noise at a variable bit rate, so that a guess at the length from the first frames is far off."""
    noise = np.random.default_rng(0).uniform(-0.5, 0.5, seconds * RATE).astype(np.float32)
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libmp3lame", RATE, {"flags": "+qscale", "global_quality": "200"}, layout="mono")
        container.mux([*encode(stream, noise * (np.arange(len(noise)) > len(noise) / 2)), *stream.encode()])
    return path


@pytest.mark.parametrize("second", ["alike", "another rate", "varied", "with a cover"])
def test_mp3_files_that_are_joined_end_to_end_play_on(tmp_path, second):
    one, other = tmp_path / "a.mp3", tmp_path / "b.mp3"
    write_varied_mp3(one, 4) if second == "varied" else write_sound(one, tone(4))
    write_sound(other, tone(1), rate=22050 if second == "another rate" else RATE)
    cover = Image.fromarray(np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8))
    one.write_bytes(one.read_bytes() + (cover_tag(cover) if second == "with a cover" else b"") + other.read_bytes())
    samples = wav_samples(transcode(one).content)
    assert len(samples) / RATE == approx(5.2, abs=0.2)
    assert samples[-RATE * 9 // 10 : -RATE // 5].std() == approx(tone(1).std(), rel=0.1)


def test_an_mp3_of_variable_rate_is_refused_when_cut_between_frames(tmp_path):
    path = write_varied_mp3(tmp_path / "a.mp3", 4)
    with av.open(str(path)) as container:
        late = list(container.demux())[-20].pos
    path.write_bytes(path.read_bytes()[:late])
    with pytest.raises(ValueError, match=r"stops after 3\.\d+ of its 4\.00"):
        transcode(path)


def test_an_empty_flac_holds_no_sound(tmp_path):
    (tmp_path / "a.flac").touch()  # which is what libsndfile writes for no samples
    with pytest.raises(NoSoundError):
        transcode(tmp_path / "a.flac")


def test_frames_of_16_bits_keep_their_grey_and_have_no_sound(tmp_path):
    Image.fromarray(np.full((16, 16), 100 * 257, np.uint16)).save(tmp_path / "1.png")
    playable = transcode(tmp_path)
    with av.open(io.BytesIO(playable.content)) as container:
        assert next(container.decode(video=0)).to_ndarray(format="rgb24") == approx(100, abs=3)
    assert not playable.has_sound


@pytest.mark.parametrize("beeps", [[], [1]])
def test_a_video_tells_whether_it_has_sound(tmp_path, beeps):
    assert transcode(write_talk(tmp_path / "talk.mkv", 0, beeps)).has_sound == bool(beeps)


def test_a_tag_after_the_sound_is_no_damage(tmp_path):
    for name in ("a.mp3", "a.wav"):
        path = write_sound(tmp_path / name, tone(1))
        path.write_bytes(path.read_bytes() + b"TAG" + bytes(125))
        assert len(wav_samples(transcode(path).content)) / RATE == approx(1, abs=0.05)


@pytest.mark.parametrize("peak", [0.5, 1.8, 20000])
def test_float_sound_is_turned_down_and_not_clipped(tmp_path, peak):
    playable = transcode(write_sound(tmp_path / "a.wav", tone(0.2, peak), "pcm_f32le"))
    assert wav_samples(playable.content) == approx(tone(0.2, min(peak, 1)), abs=1e-4)
    assert playable.turned_down == (peak > 1)


def test_samples_that_are_not_numbers_are_refused(tmp_path):
    with pytest.raises(ValueError, match="not numbers"):
        transcode(write_sound(tmp_path / "a.wav", tone(0.1, np.nan), "pcm_f32le"))


def write_talk(path, picture_start, beeps):
    """Write 3 seconds of picture, which turns white after the first, and a beep of 0.3 seconds at each of `beeps`."""
    with av.open(str(path), "w") as container:
        video, audio = container.add_stream("mpeg4", 10), container.add_stream("pcm_s16le", RATE, layout="mono")
        video.width, video.height = 48, 32
        packets = [packet for start in beeps for packet in encode(audio, tone(0.3), start)]
        for number in range(30):
            frame = av.VideoFrame.from_image(Image.new("RGB", (48, 32), "white" if number >= 10 else "black"))
            frame.pts = round(10 * picture_start) + number
            packets += video.encode(frame)
        container.mux([*packets, *video.encode(), *audio.encode()])
    return path


@pytest.mark.parametrize(
    ("picture_start", "beeps", "cut", "white_at", "heard_at"),
    [
        (0, [1], (), 1, [1]),
        (0, [0, 2], (), 1, [0, 2]),
        (0.5, [0], (), 1.5, [0]),
        (5, [6], (), 1, [1]),
        (0, [1], (0.6, 2), 0.4, [0.4]),
        (0.5, [0, 1.5], (1.1, 2.5), 0.4, [0.4]),
        (0.5, [0, 1.5], (0.4, 2), 1.1, [1.1]),
    ],
    ids=["late sound", "gap", "late picture", "late clock", "cut", "cut from a late picture", "cut before it"],
)
def test_sound_and_picture_keep_their_offset(tmp_path, picture_start, beeps, cut, white_at, heard_at):
    content = transcode(write_talk(tmp_path / "talk.mkv", picture_start, beeps), *cut).content
    with av.open(io.BytesIO(content)) as container:
        white = next(frame.time for frame in container.decode(video=0) if frame.to_ndarray()[0, 0] > 128)
    with av.open(io.BytesIO(content)) as container:
        frames = list(container.decode(audio=0))
    loud = frames[0].time + np.flatnonzero(abs(np.concatenate([f.to_ndarray()[0] for f in frames])) > 0.2) / 48000
    assert white == approx(white_at, abs=0.01)
    assert loud[np.diff(loud, prepend=-1) > 0.1] == approx(heard_at, abs=0.01)


@pytest.mark.parametrize(("degrees", "size"), [(0, (64, 48)), (180, (64, 48)), (90, (36, 48)), (-90, (36, 48))])
def test_pixels_that_are_not_square_turn_with_the_picture(tmp_path, degrees, size):
    with av.open(str(tmp_path / "a.mp4"), "w") as container:
        video = container.add_stream("mpeg4", 10)
        video.width = video.height = 48
        video.codec_context.sample_aspect_ratio = Fraction(4, 3)
        video.set_display_rotation(degrees)
        container.mux([*video.encode(av.VideoFrame.from_image(Image.new("RGB", (48, 48)))), *video.encode()])
    with av.open(io.BytesIO(transcode(tmp_path / "a.mp4").content)) as container:
        frame = next(container.decode(video=0))
    assert (frame.width, frame.height) == size


def cover_tag(image):
    image.save(cover := io.BytesIO(), "JPEG")
    body = b"\0image/jpeg\0\3\0" + cover.getvalue()
    tag = b"APIC" + struct.pack(">IH", len(body), 0) + body
    return b"ID3\3\0\0" + bytes([0, 0, len(tag) >> 7, len(tag) & 127]) + tag


def test_cover_art_is_no_picture(tmp_path):
    path = write_sound(tmp_path / "a.mp3", tone(0.5), id3v2_version="0")
    path.write_bytes(cover_tag(Image.new("RGB", (16, 16))) + path.read_bytes())
    with av.open(str(path)) as container:
        assert container.streams.video
    assert transcode(path).kind == "audio"


def test_a_still_image_or_a_text_is_no_recording(tmp_path):
    Image.new("RGB", (16, 16)).save(tmp_path / "a.png")
    (tmp_path / "a.txt").write_text("A line of text.\n" * 100)
    for name in ("a.png", "a.txt"):
        with pytest.raises(ValueError, match=r"neither sound nor moving pictures|Invalid data"):
            transcode(tmp_path / name)
