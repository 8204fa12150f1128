"""Opens .npy files."""

from pathlib import Path
from tokenize import TokenError

import numpy as np


def map_array(path: Path) -> np.ndarray:
    """Map a .npy file into memory, so that its shape can be checked before it is read. Pickled objects are refused."""
    try:
        return np.lib.format.open_memmap(path, "r")
    except (ValueError, SyntaxError, TokenError):
        raise ValueError("it is cut short, or not a .npy file of numbers") from None
