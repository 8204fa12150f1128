"""Makes fairseq save a checkpoint whole or not at all, and name a full disk."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from fairseq import checkpoint_utils
from fairseq.file_io import PathManager

from fairseq_divslt.compat.patching import replaces
from fairseq_divslt.errors import naming_a_full_disk


@replaces(PathManager, "copy")
def _copy_checkpoints_whole(original: Callable[..., Any], source: str, target: str, overwrite: bool = False) -> Any:
    """fairseq copies straight onto checkpoint_last.pt, so a kill at that moment leaves nothing to resume from."""
    if not PathManager.supports_rename(target):
        return original(source, target, overwrite)
    with _saving(target):
        original(source, f"{target}.tmp", True)
        Path(f"{target}.tmp").replace(target)
    return target


@replaces(checkpoint_utils, "torch_persistent_save")
def _save_or_name_a_full_disk(
    original: Callable[..., None], state: Any, target: Any, *args: Any, **kwargs: Any
) -> None:
    with _saving(target):
        original(state, target, *args, **kwargs)


@contextmanager
def _saving(target: str) -> Iterator[None]:
    """If the block fails in any way, remove the unfinished `target`.tmp, which can be as large as a checkpoint."""
    try:
        with naming_a_full_disk(Path(target)):
            yield
    except BaseException:
        with suppress(OSError):
            Path(f"{target}.tmp").unlink()
        raise
