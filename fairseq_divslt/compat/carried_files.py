"""Small files that a checkpoint carries within its task state, such as a translator's dictionaries."""

import atexit
import base64
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fairseq_divslt.errors import UserError

KEY = "divslt_data"  # in the task state; it holds a format `version`, and the `files` in Base64


def unpack(record: Mapping[str, Any]) -> dict[str, bytes]:
    """Return the files of `record`, the task state's entry under KEY, by name."""
    for name in record["files"]:
        if Path(name).name != name or name.startswith("."):
            raise UserError(f"the checkpoint is damaged: it carries a file named {name!r}.")
    return {name: base64.b64decode(content) for name, content in record["files"].items()}


def unpack_to_temporary_folder(record: Mapping[str, Any]) -> Path:
    """Write the files of `record` to a new folder, which is removed when the program ends."""
    folder = Path(tempfile.mkdtemp(prefix="divslt-vocabulary-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    for name, content in unpack(record).items():
        (folder / name).write_bytes(content)
    return folder
