"""Finds sound files that have lost their end, as after a full disk or a broken download.

FFmpeg reads such a file as far as it goes and reports no error, so each format's own signs are looked for here.
A fault is a ValueError whose message can follow "the file cannot be played".
"""

import os
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import av
from av.container import InputContainer

_STATE_THEIR_LENGTH = {"aiff", "au", "flac", "nistsphere", "mp4", "matroska", "wv"}
_MARK_A_SHORT_PACKET = {"w64", "caf", "mp4"}
_UNKNOWN_SIZE = 0x7FFF0000  # a program that writes WAV to a pipe states this many bytes or more
_LONGEST_OGG_PAGE = 65_307  # bytes
_LONGEST_MP3_FRAME = 2881  # bytes
_PADDING = 0.1  # seconds by which encoders' padding can set the stated length apart from the real one


def check_ending(path: Path) -> None:
    """Refuse a WAV or Ogg file whose structure shows that it is cut off. Any other file passes."""
    with path.open("rb") as stream:
        magic, size = stream.read(4), stream.seek(0, os.SEEK_END)
        if magic in (b"RIFF", b"RF64"):
            _check_wav(stream, size)
        elif magic == b"OggS":
            _check_ogg(stream, size)


def _check_wav(stream: BinaryIO, size: int) -> None:
    """The chunk of samples states its size. RF64, the form for large files, states it in an earlier chunk."""
    stream.seek(8)
    if stream.read(4) != b"WAVE":
        return
    large_size = None
    while len(header := stream.read(8)) == 8:
        (name, stated), start = struct.unpack("<4sI", header), stream.tell()
        if name == b"ds64":
            large_size = int.from_bytes(stream.read(16)[8:], "little")
        elif name == b"data":
            if size - start < (stated := large_size or stated) < _UNKNOWN_SIZE:
                raise ValueError(f"it is cut short: it has {size - start:,} of its {stated:,} bytes of sound")
            return
        stream.seek(start + stated + stated % 2)


def _check_ogg(stream: BinaryIO, size: int) -> None:
    """The last page must be whole, and marked as the last."""
    stream.seek(max(0, size - _LONGEST_OGG_PAGE))
    page = stream.read().rpartition(b"OggS\0")[2]  # its flags, 20 bytes, a count of segments, their sizes, and they
    if len(page) < 22 or not page[0] & 4 or len(page) < 22 + page[21] + sum(page[22 : 22 + page[21]]):
        raise ValueError("it is cut short: its last Ogg page is missing")


def whole_sound(container: InputContainer, path: Path) -> Iterator[av.AudioFrame]:
    """Decode the first sound track of the file at `path` from its start, and refuse it if it ends too soon."""
    stream, formats = container.streams.audio[0], set(container.format.name.split(","))
    states_length = bool(formats & _STATE_THEIR_LENGTH)
    frame_sizes: dict[bytes, int] = {}  # MP3 frames that start alike are equally long
    last_is_short, reached = False, 0.0
    for number, packet in enumerate(container.demux(stream)):
        if packet.is_corrupt and formats & _MARK_A_SHORT_PACKET:
            raise ValueError("it is cut short, or damaged")
        if "mp3" in formats and packet.size:
            last_is_short = packet.size < frame_sizes.setdefault(bytes(packet)[:3], packet.size)
            states_length = states_length or (number == 0 and _counts_its_frames(path, packet.pos or 0))
        for frame in packet.decode():
            assert isinstance(frame, av.AudioFrame)
            reached = max(reached, frame.time or 0) + frame.samples / frame.sample_rate
            yield frame
    stated = (container.duration or 0) / av.time_base
    if states_length and reached < stated - _PADDING - 2 * 1152 / stream.rate:  # two frames, which are long at 8 kHz
        raise ValueError(f"it is cut short: it stops after {reached:.2f} of its {stated:.2f} seconds")
    if last_is_short:
        raise ValueError("it is cut short: it stops in the middle of a frame")


def _counts_its_frames(path: Path, first_sound: int) -> bool:
    """Whether an MP3 file states its length in a frame before the byte `first_sound`. If not, FFmpeg only guesses."""
    with path.open("rb") as stream:
        start = stream.seek(max(0, first_sound - _LONGEST_MP3_FRAME))
        before = stream.read(first_sound - start)
    return any(tag in before for tag in (b"Xing\0\0\0", b"Info\0\0\0", b"VBRI"))
