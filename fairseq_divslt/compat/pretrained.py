"""Loads models through transformers, which is optional."""

import importlib
import os
import pickle
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from fairseq_divslt.errors import UserError, import_extra


@contextmanager
def loading_pretrained(what: str, name: str, example: str, hint: str = "") -> Iterator[Any]:
    """Yield the transformers module, and turn a failure within the block into a message.

    The message says that `what` cannot be loaded from `name`, offers the model `example`, and ends with `hint`.
    """
    transformers = import_extra("transformers", "pretrained")
    os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "1")  # or it asks the hub to convert the model for it
    damaged = import_extra("safetensors", "pretrained").SafetensorError, pickle.UnpicklingError
    try:
        yield transformers
    except (OSError, ValueError, RuntimeError, ImportError, UserWarning, *damaged) as error:
        raise UserError(
            f"cannot load {what} from {name} ({str(error).strip().splitlines()[0]}). "
            f"Name a Hugging Face model such as {example}, or a folder that holds a downloaded one. {hint}".rstrip()
        ) from None


def load_tokenizer(transformers: Any, name: str) -> Any:
    """Load the tokenizer of the model `name`, running none of its code. Call it within `loading_pretrained`."""
    _load_sentencepiece_schema()
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    if len(tokenizer) - len(tokenizer.get_added_vocab()) < 2:  # transformers makes up an empty one
        raise ValueError("it has no tokenizer.json, nor another file of its vocabulary")
    return tokenizer


def _load_sentencepiece_schema() -> None:
    """Make sure that the protobuf schema of SentencePiece's model files can be imported, as transformers needs it.

    The schema in recent releases of sentencepiece needs protobuf 5, while MediaPipe needs protobuf 4. Where it fails to
    import, transformers' copy, which works with both, is put in its place.
    """
    name = "sentencepiece_model_pb2"
    try:
        importlib.import_module(f"sentencepiece.{name}")
    except ImportError:
        import_extra("google.protobuf", "pretrained")
        schema = sys.modules[f"sentencepiece.{name}"] = importlib.import_module(f"transformers.utils.{name}_new")
        setattr(sys.modules["sentencepiece"], name, schema)
