"""What stands in for numpy's classes and for `eval` while a user's file is loaded, so that it can only hold data."""

import ast
import pickle
from typing import Any

import numpy as np

from fairseq_divslt.errors import UserError

_LITERAL = (
    *(ast.Expression, ast.Constant, ast.List, ast.Tuple, ast.Dict, ast.Load),
    *(ast.BinOp, ast.Add, ast.Mult, ast.UnaryOp, ast.USub),
)


class RefusedError(pickle.UnpicklingError):
    """The file may be sound, but holds what is not read."""


class PlainType:
    """For numpy.dtype, which would take flags from the file with which bytes can pose as objects."""

    def __init__(self, code: str, *flags: Any) -> None:
        self.dtype = np.dtype(str(code))
        if self.dtype.kind not in "fiubU":
            raise RefusedError(f"it holds an array of {self.dtype}, and only arrays of numbers and text are read")

    def __setstate__(self, state: Any) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


class PlainArray(np.ndarray):
    """For numpy.ndarray. It is saved again as one."""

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
    return np.frombuffer(memoryview(content).tobytes(), _checked(kind))


def _checked(kind: Any) -> np.dtype:
    if not isinstance(kind, PlainType):
        raise pickle.UnpicklingError("an array without a type")
    return kind.dtype


def plain_eval(text: str) -> Any:
    """Literals, with the sums and products in which fairseq writes its layers: `[(512, 3)] * 20`."""
    if not isinstance(text, str):
        raise TypeError("eval takes text")  # fairseq's `eval_bool` counts on this
    tree = ast.parse(text.strip(), mode="eval")
    if not all(isinstance(node, _LITERAL) for node in ast.walk(tree)):
        raise UserError(f"the option {text[:80]!r}, of a checkpoint or a flag, is code and no value. It is not run.")
    return eval(compile(tree, "<option>", "eval"), {"__builtins__": {}})
