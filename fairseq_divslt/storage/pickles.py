"""Reads the pickles that sign corpora come in, without letting them run code.

A pickle can call whatever it can name. Here it can name only our own functions, which stand in for those of numpy and
torch and build arrays of numbers. So tensors come back as numpy arrays, and torch is not imported.
"""

import gzip
import io
import math
import pickle
import zlib
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fairseq_divslt.compat.plain_data import PlainArray, PlainType, RefusedError, plain_values
from fairseq_divslt.errors import UserError
from fairseq_divslt.storage.limits import unpacked_limit

_GZIP_MAGIC = b"\x1f\x8b"
_FLOATS = {"Float": "<f4", "Double": "<f8", "Half": "<f2", "BFloat16": "<u2"}  # the last is a float32's upper half
_INTEGERS = {"Long": "<i8", "Int": "<i4", "Short": "<i2", "Char": "i1", "Byte": "u1", "Bool": "?"}
_STORAGE_TYPES = {f"{name}Storage": code for name, code in (_FLOATS | _INTEGERS).items()}


@dataclass(frozen=True)
class _Storage:
    values: np.ndarray


class _StorageUnpickler(pickle.Unpickler):
    """Reads the names in a torch storage's header as text."""

    def find_class(self, module: str, name: str) -> Any:
        if module != "torch" or name not in _STORAGE_TYPES:
            raise _refuse(module, name)
        return name

    def persistent_load(self, description: Any) -> Any:
        return description


def _storage(content: bytes) -> _Storage:
    """Read a tensor's numbers from torch's older file format: five pickles, an 8-byte count, and the numbers."""
    stream = io.BytesIO(content)
    _magic, _version, _system, description, _keys = (_StorageUnpickler(stream).load() for _ in range(5))
    _, kind, _key, _device, count, *_ = description
    values = np.frombuffer(content, _STORAGE_TYPES[kind], count, stream.tell() + 8)
    return _Storage((values.astype(np.uint32) << 16).view(np.float32) if kind == "BFloat16Storage" else values)


def _tensor(storage: _Storage, offset: int, shape: tuple[int, ...], strides: tuple[int, ...], *_: object) -> np.ndarray:
    values = storage.values
    if math.prod(shape) > values.size:
        raise RefusedError("it holds a tensor with more numbers than it stores")
    # numpy checks that the view stays within the buffer.
    return np.ndarray(shape, values.dtype, values, offset * values.itemsize, [s * values.itemsize for s in strides])


_STAND_INS: dict[str, Callable[..., Any]] = {
    "collections.OrderedDict": OrderedDict,
    "builtins.set": set,
    "builtins.frozenset": frozenset,
    "builtins.bytes": lambda: b"",
    "_codecs.encode": lambda text, _: text.encode("latin-1"),  # bytes, under protocol 2
    "numpy.dtype": PlainType,
    "numpy.ndarray": lambda: None,  # only ever passed to _reconstruct
    "numpy._core.multiarray._reconstruct": PlainArray,
    "numpy._core.multiarray.scalar": lambda dtype, content: plain_values(dtype, content).item(),
    "numpy._core.numeric._frombuffer": lambda data, kind, shape, by: plain_values(kind, data).reshape(shape, order=by),
    "torch.storage._load_from_bytes": _storage,
    "torch._utils._rebuild_tensor_v2": _tensor,
    "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
}


def _refuse(module: str, name: str) -> RefusedError:
    return RefusedError(f"it asks to run {module}.{name}, and only plain data, arrays and tensors are read")


class _DataUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        known_as = module.replace("numpy.core.", "numpy._core.").replace("__builtin__", "builtins")
        if (stand_in := _STAND_INS.get(f"{known_as}.{name}")) is None:
            raise _refuse(module, name)
        return lambda *arguments: stand_in(*arguments)  # a new function, since a pickle can set its attributes


class _Unpacking(io.RawIOBase):
    """Unpacks a gzip stream, up to a limit."""

    def __init__(self, packed: io.BufferedReader, limit: int) -> None:
        self._stream, self._limit = gzip.GzipFile(fileobj=packed), limit

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if self._stream.tell() + len(buffer) > self._limit:
            raise RefusedError(f"it unpacks to more than the limit of {self._limit >> 20} MiB for a file of its size")
        return self._stream.readinto(memoryview(buffer)[: 1 << 20])


def read_pickle(path: Path) -> Any:
    """Return the content of a pickle. Gzip is recognised by its first bytes, as released corpora have no suffix."""
    try:
        with path.open("rb") as file:
            limit = unpacked_limit(path.stat().st_size)
            stream = io.BufferedReader(_Unpacking(file, limit)) if file.peek(2)[:2] == _GZIP_MAGIC else file
            content = _DataUnpickler(stream).load()
            stream.read(1)  # gzip compares its checksum at the end
            return content
    except RefusedError as error:
        raise UserError(f"{path}: {error}. Save the corpus as a table instead.") from None
    except MemoryError:
        raise UserError(f"{path}: it is damaged, or does not fit in memory.") from None
    except (OSError, zlib.error) as error:
        raise UserError(f"{path}: cannot be read ({getattr(error, 'strerror', None) or error})") from None
    except Exception:  # a damaged pickle can raise anything
        raise UserError(
            f"{path}: it is cut short, damaged, or no pickle. Check the format, or fetch it again."
        ) from None
