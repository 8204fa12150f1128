"""Stand-ins for numpy's classes, which a user's pickle gets instead of the real ones, so that it can only hold data."""

import pickle
from typing import Any

import numpy as np


class RefusedError(pickle.UnpicklingError):
    """The file may be sound, but holds what is not read."""


class PlainType:
    """Stands in for numpy.dtype, which would let a file set the flags with which bytes pose as objects."""

    def __init__(self, code: str, *flags: Any) -> None:
        self.dtype = np.dtype(str(code))
        if self.dtype.kind not in "fiubU":
            raise RefusedError(f"it holds an array of {self.dtype}, and only arrays of numbers and text are read")

    def __setstate__(self, state: Any) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


class PlainArray(np.ndarray):
    """Stands in for numpy.ndarray, and takes only numbers and text. It is pickled again as an ordinary array."""

    def __new__(cls, *args: Any) -> "PlainArray":
        return np.empty(0).view(cls)

    def __setstate__(self, state: Any) -> None:
        if self.size:  # filling it again would free memory that a tensor may be a view of
            raise pickle.UnpicklingError("an array is filled twice")
        version, shape, kind, fortran, content = state
        super().__setstate__((version, shape, _checked(kind), fortran, content))

    def __reduce__(self) -> Any:
        return np.asarray(self).__reduce__()


def plain_values(kind: Any, content: bytes) -> np.ndarray:
    """Read `content` as a flat array whose type is `kind`, which must be a PlainType."""
    return np.frombuffer(memoryview(content).tobytes(), _checked(kind))


def _checked(kind: Any) -> np.dtype:
    if not isinstance(kind, PlainType):
        raise pickle.UnpicklingError("an array without a type")
    return kind.dtype
