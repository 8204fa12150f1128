"""Input past each limit of docs/limits.md, at its real size, under caps that reading it whole would break."""

import gzip
import os
import shutil
import struct
import zipfile
import zlib

import numpy as np
import pytest
from PIL import Image

from fairseq_divslt.demo.signing import write_video

pytestmark = pytest.mark.skipif(not shutil.which("prlimit"), reason="needs prlimit")

CAPS = f"prlimit --data={512 << 20} --cpu=20"
CLIP = "prepare table --train clips.csv --lang en --out out --input"


def array(shape):
    return lambda path: np.lib.format.open_memmap(path, "w+", np.float32, shape)  # a sparse file


def long_video(path):
    write_video(path, [Image.new("RGB", (16, 16))] * 90, 1)


def huge_frame(side):
    def write(path):
        path.mkdir()
        Image.new("RGB", (1, 1)).save(path / "1.png")
        png = (path / "1.png").read_bytes()
        header = b"IHDR" + struct.pack(">2I", side, side) + png[24:29]
        (path / "1.png").write_bytes(png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:])

    return write


def endless_line(path):
    path.touch()
    os.truncate(path, 4 << 30)


def packed(start, piece):
    return lambda path: path.write_bytes(gzip.compress(start) + gzip.compress(piece * (2**20 // len(piece))) * 4096)


def packed_sheet(path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as book, book.open("a.xml", "w") as sheet:
        for _ in range(257):
            sheet.write(bytes(2**20))


@pytest.mark.parametrize(
    ("name", "write", "command", "message"),
    [
        ("long.npy", array((10**9, 1)), f"{CLIP} features", "20,000 frames"),
        ("wide.npy", array((1000, 10**6)), f"{CLIP} features", "numbers a clip"),
        ("long.mp4", long_video, f"{CLIP} video --frame-rate 240", "20,000 frames"),
        ("large", huge_frame(9000), f"{CLIP} video", "8192 pixels a side"),
        ("vast", huge_frame(100_000), f"{CLIP} video", "limit on frame size"),
        ("line.txt", endless_line, "score --hyp line.txt --ref line.txt --lang en", "16 MiB a line"),
        ("deep.ptb", lambda path: path.write_text("(S " * 10**6), "simul segment --trees deep.ptb", "over 200 deep"),
        ("a.gz", packed(b"", b"a\n"), "simul gather --pair a.gz a.gz --out out out2", "unpacks to over 256 MiB"),
        ("big.csv", endless_line, "human score big.csv --protocol mos", "256 MiB for a table"),
        ("a.csv.gz", packed(b"", b"a\n"), "human score a.csv.gz --protocol mos", "256 MiB for a table"),
        ("a.xlsx", packed_sheet, "human score a.xlsx --protocol mos", "256 MiB for a table"),
        (
            "labels",
            packed(b"\x80\x02", b"B\x00\x04\x00\x00" + bytes(1024) + b"0"),  # a pickle of endless strings
            "prepare gfslt --train labels --lang en --input gloss --out out",
            "limit of 256 MiB",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) and " " not in value else "",
)
def test_it_is_refused(run, tmp_path, name, write, command, message):
    write(tmp_path / name)
    (tmp_path / "clips.csv").write_text(f"id,clip,text\n1,{name},a sentence\n")
    said = run.error(f"{CAPS} divslt {command}", cwd=tmp_path)
    assert name in said and message in said
    assert not (tmp_path / "out").exists()
    if (tmp_path / name).is_file():
        (tmp_path / name).unlink()  # pytest keeps its folders, and a backup would not keep the file sparse
