"""Blanks the options that name a place on the machine where a model was trained."""

import argparse
import re
from pathlib import Path
from typing import Any

_NAMES_A_PLACE = re.compile(
    r"(^|_)(data|clips|dir|logdir|path|file|filename|model|encoder|codes|checkpoint|repo|project|json|once)$"
    r"|^pretrained_|_init_method$|^start_from$"
)
_HOLDS_A_PATH = re.compile(r"[/\\][^\W\d]|[^\W\d][/\\]|^~")  # a separator beside a letter: `1/3` is arithmetic
_MAY_NAME_A_HUB_MODEL = re.compile(r"^pretrained_|(?<!_from)_(model|encoder)$")
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")


def without_local_paths(value: Any, name: str = "") -> Any:
    """Return a copy of `value`, the option or group of options called `name`, in which each local path is "".

    The names of Hugging Face models stay, since they say what a model started from.
    """
    if isinstance(value, argparse.Namespace):
        return argparse.Namespace(**without_local_paths(vars(value)))
    if isinstance(value, dict):
        return {key: without_local_paths(entry, str(key)) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(without_local_paths(item, name) for item in value)
    return "" if isinstance(value, str) and _is_local(name, value) else value


def _is_local(name: str, text: str) -> bool:
    if text.lower() == "none":
        return False
    if _MAY_NAME_A_HUB_MODEL.search(name) and _HUB_NAME.fullmatch(text):
        return Path(text).exists()
    return bool(_NAMES_A_PLACE.search(name) or _HOLDS_A_PATH.search(text))
