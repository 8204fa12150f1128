"""Frames from a folder of numbered images."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from fairseq_divslt.storage.limits import check_frame_size, check_length

IMAGE_SUFFIXES = {".png", ".jpg", ".jpeg", ".bmp", ".webp", ".tif", ".tiff"}
_FORMATS = ["PNG", "JPEG", "BMP", "WEBP", "TIFF"]  # Pillow hands some others to outside programs


def folder_pictures(folder: Path) -> list["ImageFile"]:
    """Return the images of a clip's `folder`, in the order of their numbers."""
    files = numbered_files(folder, IMAGE_SUFFIXES)
    check_length(len(files))
    return list(map(ImageFile, files))


def numbered_files(folder: Path, suffixes: Collection[str]) -> list[Path]:
    """Return the files with one of `suffixes` in the order of their numbers, padded or not, but no hidden ones."""
    files = [f for f in folder.iterdir() if f.suffix.lower() in suffixes and not f.name.startswith(".")]
    return sorted(files, key=lambda f: ([int(p) if p.isdecimal() else p for p in re.split(r"(\d+)", f.stem)], f.name))


@dataclass(frozen=True)
class ImageFile:
    """A `frames.Picture` that is read from its `file` when it is asked for."""

    file: Path

    def whole(self, enough: int | None = None) -> Image.Image:
        """Return the image upright and in RGB."""
        with self._opened() as stored:
            return _upright(stored)

    def square(self, side: int) -> Image.Image:
        """Return the image upright and in RGB, squeezed into a square."""
        with self._opened() as stored:
            stored.draft("RGB", (side, side))  # a large JPEG is decoded at a half, a quarter or an eighth of its size
            return _upright(stored).resize((side, side), Image.Resampling.BILINEAR)

    def check(self) -> None:
        """Read all of the file, in the cheapest way that its format allows."""
        with self._opened() as image:
            image.draft("L", (32, 32))
            image.verify() if image.format == "PNG" else image.load()

    @contextmanager
    def _opened(self) -> Iterator[Image.Image]:
        try:
            with Image.open(self.file, formats=_FORMATS) as image:
                check_frame_size(*image.size)
                yield image
        except Image.DecompressionBombError:
            raise ValueError(f"{self.file.name} is far over the limit on frame size: scale it down") from None
        except (OSError, SyntaxError) as error:
            reason = getattr(error, "strerror", None) or "cut short, or damaged"
            raise ValueError(f"{self.file.name}: {reason}") from None


def _upright(stored: Image.Image) -> Image.Image:
    image = ImageOps.exif_transpose(stored)
    if image.mode.startswith("I"):  # 16-bit grey, which `convert` would clip to white
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return image.convert("RGB")
