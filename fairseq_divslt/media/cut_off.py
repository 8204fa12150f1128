"""Finds recordings that have lost their end, as after a full disk or a broken download.

FFmpeg reads such a file as far as it goes, and reports no error. So that is compared with what the file states.
"""

import os
from pathlib import Path
from types import SimpleNamespace

import av
from av.container import InputContainer

_STATE_THEIR_LENGTH = {"aiff", "au", "flac", "nistsphere", "mp4", "matroska", "wv", "wav"}
_PADDING = 0.1  # seconds by which encoders' padding can set the stated length apart from the real one
_UNKNOWN_SIZE = 0x7FFF0000  # a program that writes WAV to a pipe states this many bytes or more
_LONGEST_OGG_PAGE = 65_307  # bytes


def check_whole(container: InputContainer, path: Path) -> None:
    """Read the packets of the freshly opened file at `path`, and raise ValueError if it ends too soon."""
    formats = set(container.format.name.split(","))
    reached = longest = 0.0
    frame_sizes: dict[bytes, int] = {}  # MP3 frames whose first three bytes agree are equally long
    ends_mid_frame = False
    for packet in container.demux():
        if packet.is_corrupt and formats & {"w64", "caf", "mp4"}:  # others flag the last packet of whole files too
            raise ValueError("it is cut short, or damaged")
        if packet.size and "mp3" in formats:
            ends_mid_frame = packet.size < frame_sizes.setdefault(bytes(packet)[:3], packet.size)
        if packet.pts is not None and packet.time_base and packet.stream.type in ("audio", "video"):
            seconds = float((packet.duration or 0) * packet.time_base)
            reached, longest = max(reached, float(packet.pts * packet.time_base) + seconds), max(longest, seconds)
    if reached < (stated := _stated_length(container, formats, path)) - _PADDING - 2 * longest:
        raise ValueError(f"it is cut short: it stops after {reached:.2f} of its {stated:.2f} seconds")
    if ends_mid_frame or ("wav" in formats and _is_short_wav(path)) or ("ogg" in formats and _is_short_ogg(path)):
        raise ValueError("it is cut short")


def _stated_length(container: InputContainer, formats: set[str], path: Path) -> float:
    """Return the seconds that the file states, or 0. FFmpeg's guesses from a file's size do not count."""
    seconds = (container.duration or 0) / av.time_base
    if "asf" in formats:  # FFmpeg discards a length that the file's size belies, unless it cannot see the size
        with path.open("rb") as file, av.open(SimpleNamespace(read=file.read), "r", format="asf") as sizeless:
            return (sizeless.duration or 0) / av.time_base
    if "mp3" in formats:  # a length that needs more bytes than the file has cannot be a guess from its size
        return seconds if seconds * (container.streams.audio[0].bit_rate or 0) / 8 > 1.001 * path.stat().st_size else 0
    # `Video` checks a file with a picture, whose last frame may be shown for any length of time.
    return seconds if formats & _STATE_THEIR_LENGTH and not container.streams.video else 0


def _is_short_wav(path: Path) -> bool:
    """Compare the file's size with the one in its first bytes, which FFmpeg does not pass on."""
    with path.open("rb") as file:
        head = file.read(8)
    return head[:4] == b"RIFF" and path.stat().st_size < int.from_bytes(head[4:], "little") < _UNKNOWN_SIZE


def _is_short_ogg(path: Path) -> bool:
    """Look at the last page, since Ogg states no length, and FFmpeg does not say whether a stream's end is marked."""
    with path.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - _LONGEST_OGG_PAGE))
        page = file.read().rpartition(b"OggS\0")[2]
    if len(page) < 22:  # the rest of the header, which begins with flags and ends with the number of segments
        return True
    is_marked_last, segment_sizes = page[0] & 4, page[22 : 22 + page[21]]
    return not is_marked_last or len(page) < 22 + page[21] + sum(segment_sizes)
