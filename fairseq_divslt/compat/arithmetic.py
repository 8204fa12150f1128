"""Computes an option such as `[(512, 3)] * 20`, which fairseq would hand to `eval`, without running any code."""

import ast
import operator
from collections.abc import Callable
from typing import Any

from fairseq_divslt.errors import UserError

MAX_ITEMS = 10_000  # numbers, characters and containers in a value, at any depth; and characters in the option
MAX_BITS = 1024  # of a whole number

_CONTAINERS = {ast.List: list, ast.Tuple: tuple, ast.Set: set}
_SEQUENCES = (list, tuple, str, bytes)
_UNARY: dict[type, Callable[[Any], Any]] = {ast.UAdd: operator.pos, ast.USub: operator.neg, ast.Not: operator.not_}
_BINARY: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
}


class _CodeError(Exception):
    """The option holds more than literals and arithmetic."""


def evaluate_option(text: str) -> Any:
    """Return what `eval(text)` would, if `text` holds only literals and arithmetic and its value is small."""
    if not isinstance(text, str):
        raise TypeError("eval takes text")  # fairseq's `eval_bool` counts on this
    try:
        if len(text) > MAX_ITEMS:
            raise OverflowError
        return _evaluate(ast.parse(text.strip(), mode="eval").body)
    except _CodeError:
        problem = "is code and no value. It is not run"
    except (OverflowError, RecursionError, MemoryError):
        problem = f"is too large. The limits are {MAX_ITEMS:,} items, and {MAX_BITS} bits a number"
    except (SyntaxError, ValueError, TypeError, ZeroDivisionError) as error:
        problem = f"cannot be computed ({error})"
    raise UserError(f"the option {text[:80]!r}, of a checkpoint or a flag, {problem}.")


def _evaluate(node: ast.expr | None) -> Any:
    value: Any
    if isinstance(node, ast.Constant):
        value = node.value
    elif isinstance(node, ast.List | ast.Tuple | ast.Set):
        value = _CONTAINERS[type(node)](map(_evaluate, node.elts))
    elif isinstance(node, ast.Dict):
        value = dict(zip(map(_evaluate, node.keys), map(_evaluate, node.values), strict=True))
    elif isinstance(node, ast.UnaryOp) and type(node.op) in _UNARY:
        value = _UNARY[type(node.op)](_evaluate(node.operand))
    elif isinstance(node, ast.BinOp) and type(node.op) in _BINARY:
        left, right = _evaluate(node.left), _evaluate(node.right)
        _refuse_costly(node.op, left, right)
        value = _BINARY[type(node.op)](left, right)
    else:
        raise _CodeError
    if _count_items(value) > MAX_ITEMS or (isinstance(value, int) and value.bit_length() > MAX_BITS):
        raise OverflowError
    return value


def _refuse_costly(operation: ast.operator, left: Any, right: Any) -> None:
    """Refuse, before it is computed, an operation that can make a huge value of two small ones."""
    if isinstance(operation, ast.Mod) and isinstance(left, _SEQUENCES):
        raise _CodeError  # it formats text
    is_whole_power = isinstance(operation, ast.Pow) and isinstance(left, int) and isinstance(right, int)
    if is_whole_power and (left.bit_length() - 1) * right > MAX_BITS and right > 0:
        raise OverflowError
    if isinstance(operation, ast.Mult):
        for repeated, times in ((left, right), (right, left)):
            if isinstance(repeated, _SEQUENCES) and isinstance(times, int) and len(repeated) * times > MAX_ITEMS:
                raise OverflowError


def _count_items(value: Any) -> int:
    if isinstance(value, str | bytes):
        return 1 + len(value)
    if isinstance(value, list | tuple | set | dict):
        count = 1
        for item in value.items() if isinstance(value, dict) else value:
            count += _count_items(item)
            if count > MAX_ITEMS:
                break
        return count
    return 1
