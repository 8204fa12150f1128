"""Reads the pickles that sign corpora come in, without letting them run code."""

import gzip
import pickle
import zlib
from collections import OrderedDict
from pathlib import Path
from typing import Any

from fairseq_divslt.errors import UserError


class _PlainDataUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        raise pickle.UnpicklingError(f"it asks to run {module}.{name}, and only plain data is read")


def read_gzipped_pickle(path: Path) -> Any:
    try:
        with gzip.open(path) as stream:
            return _PlainDataUnpickler(stream).load()
    except (OSError, EOFError, ValueError, zlib.error, pickle.UnpicklingError) as error:
        raise UserError(f"{path}: cannot be read as a gzipped pickle ({error})") from None
