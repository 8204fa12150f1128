"""Opens NumPy's .npy and .npz files. Pickled objects in them are refused."""

import zlib
from pathlib import Path
from tokenize import TokenError
from zipfile import BadZipFile

import numpy as np

from fairseq_divslt.storage.limits import MAX_CLIP_VALUES

_DAMAGE = (ValueError, SyntaxError, TokenError)


def map_array(path: Path) -> np.ndarray:
    """Map a .npy file into memory, so that its shape can be checked before it is read."""
    try:
        return np.lib.format.open_memmap(path, "r")
    except _DAMAGE:
        raise ValueError("it is cut short, or not a .npy file of numbers") from None


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    """Return the arrays of a .npz file by name."""
    try:
        with np.lib.npyio.NpzFile(str(path)) as arrays:  # type: ignore[arg-type]  # it takes a name too
            if sum(member.file_size for member in arrays.zip.infolist()) <= 4 * MAX_CLIP_VALUES:
                return dict(arrays)
    except (*_DAMAGE, BadZipFile, zlib.error, MemoryError):  # a damaged header can ask for any amount of memory
        raise ValueError("it is cut short, or not a .npz file of numbers") from None
    raise ValueError(f"unpacked, it is over the limit of {4 * MAX_CLIP_VALUES >> 20} MiB: save it as .npy")
