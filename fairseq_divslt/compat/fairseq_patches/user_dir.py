"""Makes --user-dir accept this package under any spelling of its path."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from fairseq import utils

from fairseq_divslt.compat.command_errors import shorten_errors_of_a_command
from fairseq_divslt.compat.patching import replaces

_PACKAGE = Path(__file__).resolve().parents[2]


@replaces(utils, "import_user_module")
def _accept_any_path_to_this_package(original: Callable[..., None], args: Any) -> None:
    """--user-dir refuses a package that is already imported under another spelling of its path."""
    user_dir = getattr(args, "user_dir", None)
    if user_dir is not None and (os.path.normpath(user_dir) == _PACKAGE.name or Path(user_dir).resolve() == _PACKAGE):
        shorten_errors_of_a_command()  # the package may have been imported before the command began
    else:
        original(args)
