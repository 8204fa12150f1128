"""Computes an option such as `[(512, 3)] * 20`, which fairseq would hand to `eval`, without running any code."""

import ast
import operator
from collections.abc import Callable, Sequence
from typing import Any

from fairseq_divslt.errors import UserError

MAX_LENGTH = 10_000  # characters, of the option and of each result when it is written out
MAX_BITS = 1024  # of a whole number

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
    ast.Not: operator.not_,
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
}


def evaluate_option(text: str) -> Any:
    """Return what `eval(text)` would, if `text` holds only literals and arithmetic and its value is small."""
    if not isinstance(text, str):
        raise TypeError("eval takes text")  # fairseq's `eval_bool` counts on this
    try:
        if len(text) > MAX_LENGTH:
            raise OverflowError
        return ast.literal_eval(_Arithmetic().visit(ast.parse(text.strip(), mode="eval")))
    except ValueError:
        problem = "is code and no value. It is not run"
    except (OverflowError, RecursionError, MemoryError):
        problem = f"is too large. The limits are {MAX_LENGTH:,} characters written out, and {MAX_BITS} bits a number"
    except (SyntaxError, TypeError, ZeroDivisionError) as error:
        problem = f"cannot be computed ({error})"
    raise UserError(f"the option {text[:80]!r}, of a checkpoint or a flag, {problem}.")


class _Arithmetic(ast.NodeTransformer):
    """Replaces each operation on literals by its result. `literal_eval` raises ValueError for anything else."""

    def visit_BinOp(self, node: ast.BinOp | ast.UnaryOp) -> ast.Constant:
        operands = [node.left, node.right] if isinstance(node, ast.BinOp) else [node.operand]
        values = [ast.literal_eval(self.visit(operand)) for operand in operands]
        if type(node.op) not in _OPERATORS or (isinstance(node.op, ast.Mod) and isinstance(values[0], str | bytes)):
            raise ValueError  # on text, % is no arithmetic but formatting, which can ask for any amount of memory
        # A power or a repetition makes a huge value of two small ones, and so is refused before it is computed.
        left, right = values[0], values[-1]
        is_whole_power = isinstance(node.op, ast.Pow) and isinstance(left, int) and isinstance(right, int)
        if is_whole_power and max(left.bit_length() - 1, 0) * right > MAX_BITS:
            raise OverflowError
        for repeated, times in ((left, right), (right, left)) if isinstance(node.op, ast.Mult) else ():
            if isinstance(repeated, Sequence) and isinstance(times, int) and len(repr(repeated)) * times > MAX_LENGTH:
                raise OverflowError
        result = _OPERATORS[type(node.op)](*values)
        if result.bit_length() > MAX_BITS if isinstance(result, int) else len(repr(result)) > MAX_LENGTH:
            raise OverflowError
        return ast.Constant(result)

    visit_UnaryOp = visit_BinOp
