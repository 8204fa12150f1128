"""Frames from a folder of numbered images."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from fairseq_divslt.storage.limits import check_frame_size, check_length

_SUFFIXES = {".png", ".jpg", ".jpeg", ".bmp", ".webp", ".tif", ".tiff"}
_FORMATS = ["PNG", "JPEG", "BMP", "WEBP", "TIFF"]  # Pillow hands some others to outside programs


def frame_files(folder: Path) -> list[Path]:
    """In the order of their numbers, padded or not. Hidden files, such as macOS leaves, are no frames."""
    files = [f for f in folder.iterdir() if f.suffix.lower() in _SUFFIXES and not f.name.startswith(".")]
    check_length(len(files))
    return sorted(files, key=lambda f: ([int(p) if p.isdecimal() else p for p in re.split(r"(\d+)", f.stem)], f.name))


@contextmanager
def _opened(file: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(file, formats=_FORMATS) as image:
            check_frame_size(*image.size)
            yield image
    except Image.DecompressionBombError:
        raise ValueError(f"{file.name} is far over the limit on frame size: scale it down") from None
    except (OSError, SyntaxError) as error:
        raise ValueError(f"{file.name}: {getattr(error, 'strerror', None) or 'cut short, or damaged'}") from None


def check_image(file: Path) -> None:
    """Read all of the file, in the cheapest way that its format allows."""
    with _opened(file) as image:
        image.draft("L", (32, 32))
        image.verify() if image.format == "PNG" else image.load()


def read_image(file: Path, size: int) -> Image.Image:
    with _opened(file) as stored:
        stored.draft("RGB", (size, size))  # a large JPEG is decoded at a half, a quarter or an eighth of its size
        image = ImageOps.exif_transpose(stored)
        if image.mode.startswith("I"):  # 16-bit grey, which `convert` would clip to white
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        return image.convert("RGB").resize((size, size), Image.Resampling.BILINEAR)
