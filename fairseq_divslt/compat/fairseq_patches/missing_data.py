"""Makes fairseq's `translation` task say what to do when a data-bin lacks a split, or is none."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from fairseq import tasks
from fairseq.tasks.translation import TranslationTask

from fairseq_divslt.compat.patching import replaces
from fairseq_divslt.errors import UserError


@replaces(TranslationTask, "load_dataset")
def _name_a_missing_split(original: Callable[..., None], self: Any, split: str, *args: Any, **kwargs: Any) -> None:
    """The error stays a FileNotFoundError, which programs may catch. Commands show it without a traceback."""
    try:
        original(self, split, *args, **kwargs)
    except FileNotFoundError as error:
        if not str(error).startswith("Dataset not found"):
            raise
        present = sorted({path.name.partition(".")[0] for path in Path(self.cfg.data).glob("*.idx")})
        raise FileNotFoundError(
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
