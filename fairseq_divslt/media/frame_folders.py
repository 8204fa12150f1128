"""Frames from a folder of numbered images."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from fairseq_divslt.storage.limits import check_frame_size, check_length

IMAGE_SUFFIXES = {".png", ".jpg", ".jpeg", ".bmp", ".webp", ".tif", ".tiff"}
_FORMATS = ["PNG", "JPEG", "BMP", "WEBP", "TIFF"]  # Pillow hands some others to outside programs


def frame_files(folder: Path) -> list[Path]:
    """Return the images of a clip's `folder`, in the order of their numbers."""
    files = numbered_files(folder, IMAGE_SUFFIXES)
    check_length(len(files))
    return files


def numbered_files(folder: Path, suffixes: Collection[str]) -> list[Path]:
    """Return the files with one of `suffixes` in the order of their numbers, padded or not, but no hidden ones."""
    files = [f for f in folder.iterdir() if f.suffix.lower() in suffixes and not f.name.startswith(".")]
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


def read_image(file: Path, size: int | None = None) -> Image.Image:
    """Return the image upright and in RGB: as a square of `size` pixels or, without that, at its own size."""
    with _opened(file) as stored:
        if size:
            stored.draft("RGB", (size, size))  # a large JPEG is decoded at a half, a quarter or an eighth of its size
        image = ImageOps.exif_transpose(stored)
        if image.mode.startswith("I"):  # 16-bit grey, which `convert` would clip to white
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        image = image.convert("RGB")
        return image.resize((size, size), Image.Resampling.BILINEAR) if size else image
