"""Makes fairseq's commands find this package, name what their data lacks, and keep useless notices to themselves."""

import os
import re
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from fairseq import tasks, utils
from fairseq.tasks.translation import TranslationTask

from fairseq_divslt.compat.command_errors import shorten_errors_of_a_command
from fairseq_divslt.compat.patching import replaces
from fairseq_divslt.errors import UserError

_PACKAGE = Path(__file__).resolve().parents[2]


@replaces(utils, "import_user_module")
def _accept_any_path_to_this_package(original: Callable[..., None], args: Any) -> None:
    """--user-dir refuses a package that is already imported under another spelling of its path."""
    user_dir = getattr(args, "user_dir", None)
    if user_dir is not None and (os.path.normpath(user_dir) == _PACKAGE.name or Path(user_dir).resolve() == _PACKAGE):
        shorten_errors_of_a_command()  # the package may have been imported before the command began
    else:
        original(args)


@replaces(TranslationTask, "load_dataset")
def _name_a_missing_split(original: Callable[..., None], self: Any, split: str, *args: Any, **kwargs: Any) -> None:
    try:
        original(self, split, *args, **kwargs)
    except FileNotFoundError as error:
        if not str(error).startswith("Dataset not found"):
            raise
        present = sorted({path.name.partition(".")[0] for path in Path(self.cfg.data).glob("*.idx")})
        raise UserError(
            f"{self.cfg.data} has no {split} split from {self.cfg.source_lang} to {self.cfg.target_lang} (it has: "
            f"{', '.join(present) or 'none'}). Prepare it with that split, or name another as --gen-subset or "
            "--valid-subset. With fairseq-fixed, --disable-validation trains without one."
        ) from None


@replaces(tasks, "setup_task")
def _name_a_folder_that_is_no_data_bin(original: Callable[..., Any], cfg: Any, **kwargs: Any) -> Any:
    try:
        return original(cfg, **kwargs)
    except Exception as error:
        if not str(error).startswith("Could not infer language pair"):
            raise
        raise UserError(
            f"{cfg.data} holds no parallel text from which to infer the language pair. Give a data-bin, or "
            "--source-lang and --target-lang. For data of another kind, give its --task."
        ) from None


# The starts of the notices that fairseq draws from Hydra and torch. No user can act on them, and they drown warnings.
_NOTICES = (
    "hydra.experimental.initialize() is no longer experimental",
    "hydra.experimental.compose() is no longer experimental",
    "The version_base parameter is not specified",
    "In 'config': Usage of deprecated keyword in package header",
    "'config' is validated against ConfigStore schema with the same name",
    "The strict flag in the compose API is deprecated",
    "'pin_memory' argument is set as true but no accelerator is found",
    "Support for mismatched key_padding_mask and attn_mask is deprecated",
)
# Calls that a user's own code may make too. They are hidden only where fairseq makes them.
_DEPRECATED_CALLS = ("torch.cuda.amp.autocast", "torch.cuda.amp.GradScaler")


def hide_notices() -> None:
    """Hide those notices, by their text. Any other warning is still shown."""
    for text in _NOTICES:
        warnings.filterwarnings("ignore", rf"\s*{re.escape(text)}", UserWarning)
    for call in _DEPRECATED_CALLS:
        warnings.filterwarnings("ignore", f"`{re.escape(call)}", FutureWarning, r"fairseq(_cli)?\.")


hide_notices()
