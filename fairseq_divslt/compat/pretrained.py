"""Loads models through transformers, which is optional."""

import os
import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from fairseq_divslt.compat.sentencepiece_models import load_sentencepiece_schema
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
    except (OSError, ValueError, RuntimeError, ImportError, *damaged) as error:
        raise UserError(
            f"cannot load {what} from {name} ({str(error).strip().splitlines()[0]}). "
            f"Name a Hugging Face model such as {example}, or a folder that holds a downloaded one. {hint}".rstrip()
        ) from None


def load_tokenizer(transformers: Any, name: str) -> Any:
    """Load the tokenizer of the model `name`, running none of its code. Call it within `loading_pretrained`."""
    load_sentencepiece_schema()
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    if len(tokenizer) - len(tokenizer.get_added_vocab()) < 2:  # transformers makes up an empty one
        raise ValueError("it has no tokenizer.json, nor another file of its vocabulary")
    return tokenizer
