"""Reads the file of a fairseq checkpoint, of any year, without letting it run code.

A checkpoint is a pickle, and `torch.load(weights_only=True)` refuses every class that it does not know. Besides tensors
and plain data, fairseq has pickled its options (a Namespace, and in 2020-21 a DictConfig), its meters (2018-20),
dictionaries, and numpy arrays. Each name of such a class gets a stand-in, which only holds the stored attributes.
The stand-ins are then turned into plain data. An option such as `[(512, 3)] * 20`, which fairseq would hand to `eval`,
is computed by `evaluate_option`.

fairseq upgrades an old checkpoint as it loads it, but fails on missing training records and on options that have
changed, so `modernise` mends those first. A checkpoint holds its options either in `args`, one flat Namespace (the
older form), or in `cfg`, a group for each part. An option's *declaration* is its field in one of fairseq's dataclasses.
"""

import argparse
import ast
import dataclasses
import enum
import operator
import pickle
import re
import threading
from collections.abc import Sequence
from typing import IO, Any, get_args

import torch
from fairseq.data import Dictionary
from fairseq.dataclass.configs import FairseqConfig
from fairseq.dataclass.utils import interpret_dc_type
from fairseq.registry import REGISTRIES
from fairseq.tasks import TASK_DATACLASS_REGISTRY

from fairseq_divslt.compat.plain_data import PlainArray, PlainType, plain_values
from fairseq_divslt.errors import UserError


class _Stored:
    """Holds the attributes of a pickled object, and does nothing with them."""

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        self.attributes = dict(attributes)


class _StoredDictionary(_Stored):
    """Stands in for fairseq's Dictionary."""


def _type_name(*arguments: Any) -> None:
    """Stands in for a type that a config names in its metadata. A sound file never calls it."""
    raise pickle.UnpicklingError("a type is called")


_METERS = ("AverageMeter", "TimeMeter", "StopwatchMeter")
_NUMPY_MODULES = ("numpy.core.multiarray", "numpy._core.multiarray")
_NAMES_BY_STAND_IN: dict[Any, list[str]] = {
    argparse.Namespace: ["argparse.Namespace"],  # it is inert, and so stands in for itself
    PlainType: ["numpy.dtype"],
    PlainArray: ["numpy.ndarray", *(f"{module}._reconstruct" for module in _NUMPY_MODULES)],
    lambda kind, content: plain_values(kind, content)[0]: [f"{module}.scalar" for module in _NUMPY_MODULES],
    _Stored: [
        *(f"{module}.{meter}" for module in ("fairseq.meters", "fairseq.logging.meters") for meter in _METERS),
        *("omegaconf.base.Metadata", "omegaconf.base.ContainerMetadata"),
        *("omegaconf.dictconfig.DictConfig", "omegaconf.listconfig.ListConfig"),
        *(f"omegaconf.nodes.{kind}Node" for kind in ("Any", "String", "Integer", "Float", "Boolean")),
    ],
    _StoredDictionary: ["fairseq.data.dictionary.Dictionary"],
    _type_name: [
        *(f"builtins.{name}" for name in ("dict", "list", "tuple", "str", "int", "float", "bool")),
        *(f"typing.{name}" for name in ("Any", "Dict", "List", "Union")),
    ],
    lambda *_: None: ["builtins.type", "_operator.getitem"],  # they rebuild an annotation, such as Optional[int]
    lambda *_: {}: ["collections.defaultdict"],
}
_STAND_INS: list[Any] = [(stand_in, name) for stand_in, names in _NAMES_BY_STAND_IN.items() for name in names]
_LOADING = threading.Lock()  # torch keeps one list of admitted names for the whole process
_DICTIONARY_ATTRIBUTES = frozenset(vars(Dictionary()))
_STOCK_TRAINING = {"criterion": "cross_entropy", "optimizer": "adam", "lr_scheduler": "fixed"}


def read_checkpoint(file: IO[bytes], map_location: Any = "cpu") -> dict[str, Any]:
    """Return what the open `file` holds. Its configs come back as dicts and lists, and its meters as None."""
    name = getattr(file, "name", "the file")
    try:
        with _LOADING, torch.serialization.safe_globals(_STAND_INS):
            state = torch.load(file, map_location=map_location, weights_only=True)
        if not isinstance(state, dict) or not isinstance(state.get("model"), dict):
            raise UserError(f"{name}: cannot be read as a fairseq checkpoint (it holds no `model`).")
        return {key: value if key == "model" else _without_stand_ins(value) for key, value in state.items()}
    except pickle.UnpicklingError as error:  # torch's own message advises switching the check off
        asked = re.search(r"GLOBAL (\S+)", str(error))
        raise UserError(
            f"{name} is no checkpoint, or holds more than weights and plain data"
            f"{f' (it asks for {asked[1]})' if asked else ''}, and so is not loaded."
        ) from None
    except (UserError, MemoryError):
        raise
    except Exception as error:  # a damaged pickle can raise anything
        reason = str(error).partition(". ")[0].strip() or type(error).__name__
        raise UserError(
            f"{name}: cannot be read as a fairseq checkpoint ({reason}). It may be cut short or damaged: "
            "copy it again, or take an earlier one."
        ) from None


def _without_stand_ins(value: Any) -> Any:
    if isinstance(value, _StoredDictionary):
        dictionary = Dictionary()
        vars(dictionary).update((key, value.attributes[key]) for key in _DICTIONARY_ATTRIBUTES & set(value.attributes))
        return dictionary
    if isinstance(value, _Stored):  # a config has a `_content`, each of its values a `_val`, and a meter neither
        attributes = getattr(value, "attributes", {})
        return _without_stand_ins(attributes.get("_content", attributes.get("_val")))
    if isinstance(value, dict | argparse.Namespace):
        entries = value if isinstance(value, dict) else vars(value)
        for key, entry in entries.items():
            entries[key] = _without_stand_ins(entry)
    elif type(value) in (list, tuple):
        return type(value)(map(_without_stand_ins, value))
    return value


def modernise(state: dict[str, Any]) -> None:
    """Adjust `state`, the unpickled content of a checkpoint, in place. A current checkpoint is left as it is."""
    _restore_training_records(state)
    task = state["cfg"].get("task") if isinstance(state.get("cfg"), dict) else None
    if isinstance(task, argparse.Namespace) and getattr(task, "task", None) in TASK_DATACLASS_REGISTRY:
        state["args"], state["cfg"] = task, None  # before a task had a dataclass, it got all of the run's options
    elif isinstance(task, dict) and task.get("_name") in TASK_DATACLASS_REGISTRY:
        for dropped in task.keys() - TASK_DATACLASS_REGISTRY[task["_name"]].__dataclass_fields__.keys():
            del task[dropped]  # fairseq 0.12.3 refuses an option that the task no longer declares
    if isinstance(state.get("args"), argparse.Namespace):
        _modernise_options(vars(state["args"]))
    weights = state["model"]
    if "decoder.layer_norm.weight" in weights and weights.get("decoder.version", torch.zeros(1)).tolist() == [2]:
        weights["decoder.version"] = torch.tensor([3.0])  # below version 3, fairseq would drop that final norm


def _restore_training_records(state: dict[str, Any]) -> None:
    """Add empty records of the optimiser and the epoch: published models often lack them, and fairseq demands them."""
    if not state.get("optimizer_history") and "best_loss" not in state:
        state["optimizer_history"] = [{"criterion_name": "", "optimizer_name": "", "lr_scheduler_state": {}}]
    if not state.get("extra_state") and "epoch" not in state:
        state["extra_state"] = {}
    state.get("extra_state", {}).pop("train_meters", None)


def _modernise_options(options: dict[str, Any]) -> None:
    """Drop the values that today's declarations refuse, so that the defaults apply."""
    for name, stock in _STOCK_TRAINING.items():
        if options.get(name) and options[name] not in REGISTRIES[name]["registry"]:
            options[name] = stock  # a name from a fork of fairseq; only training would use it
    # fairseq's general dataclasses, and those of the task, the optimiser and so on
    declarations = [group.type for group in dataclasses.fields(FairseqConfig)]
    declarations.append(TASK_DATACLASS_REGISTRY.get(options.get("task", "translation")))
    declarations += [registry["dataclass_registry"].get(options.get(name)) for name, registry in REGISTRIES.items()]
    for declaration in declarations:
        for field in dataclasses.fields(declaration) if dataclasses.is_dataclass(declaration) else ():
            if field.name in options and not _admits(field, options[field.name]):
                del options[field.name]


def _admits(field: dataclasses.Field[Any], value: Any) -> bool:
    """Whether `field` allows `value`. Only a None, or a value that is no longer among the choices, is refused."""
    if value is None:
        return field.type is Any or field.default is None or type(None) in get_args(field.type)
    kind = interpret_dc_type(field.type)
    is_choice = isinstance(kind, type) and issubclass(kind, enum.Enum)
    return not is_choice or str(value) in kind.__members__


MAX_LENGTH = 10_000  # characters, of an option that is computed and of each result when it is written out
MAX_BITS = 1024  # of a whole number

_SIGNS = {ast.UAdd: operator.pos, ast.USub: operator.neg, ast.Not: operator.not_}
_SUMS_AND_PRODUCTS = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Pow: operator.pow}
_DIVISIONS = {ast.Div: operator.truediv, ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod}
_OPERATORS: dict[Any, Any] = {**_SIGNS, **_SUMS_AND_PRODUCTS, **_DIVISIONS}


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
