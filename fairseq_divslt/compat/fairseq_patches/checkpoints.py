"""Makes fairseq load checkpoints without running their code, say why one cannot be used, and save them whole."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import IO, Any

import torch
from fairseq import checkpoint_utils
from fairseq.file_io import PathManager
from fairseq.trainer import Trainer

from fairseq_divslt.compat.arithmetic import evaluate_option
from fairseq_divslt.compat.checkpoint_file import read_checkpoint
from fairseq_divslt.compat.old_checkpoints import modernise
from fairseq_divslt.compat.patching import replaces
from fairseq_divslt.compat.saved_task import SavedTask, check_fit
from fairseq_divslt.errors import UserError, naming_a_full_disk

# fairseq passes many options through `eval`, such as a Transformer's --adaptive-softmax-cutoff, and a checkpoint
# holds its options. Importing fairseq has imported all of its tasks and models.
for _name, _module in list(sys.modules.items()):
    if _name.startswith("fairseq.") and hasattr(_module, "__file__"):
        vars(_module).setdefault("eval", evaluate_option)


class _TorchWithOurLoader:
    """torch as fairseq's `checkpoint_utils` sees it. For everyone else, `torch.load` stays what it is."""

    def __getattr__(self, name: str) -> Any:
        return getattr(torch, name)

    def load(self, file: IO[bytes], map_location: Any = None) -> dict[str, Any]:
        state = read_checkpoint(file, map_location)
        modernise(state)
        return state


checkpoint_utils.torch = _TorchWithOurLoader()
_watcher: ContextVar[Callable[[SavedTask], None]] = ContextVar("watcher of loads", default=lambda saved: None)


@contextmanager
def _watching_loads(watch: Callable[[SavedTask], None]) -> Iterator[None]:
    """Call `watch` for each checkpoint that fairseq reads in the block. fairseq passes no task to where it reads."""
    token = _watcher.set(watch)
    try:
        yield
    finally:
        _watcher.reset(token)


@replaces(checkpoint_utils, "load_checkpoint_to_cpu")
def _announce_each_checkpoint(original: Callable[..., Any], path: str, *args: Any, **kwargs: Any) -> Any:
    state = original(path, *args, **kwargs)
    _watcher.get()(SavedTask.of(path, state))
    return state


@replaces(checkpoint_utils, "load_model_ensemble_and_task")
def _check_checkpoints_for_inference(
    original: Callable[..., Any], filenames: Any, arg_overrides: Any = None, task: Any = None, *args: Any, **kwargs: Any
) -> Any:
    """fairseq-generate brings its task. Without one, as in fairseq-validate, fairseq makes it while it loads."""
    stems = tuple(str(Path(name)).removesuffix(".pt") for name in filenames)  # a shard's name goes on from there
    unchecked: list[SavedTask] = []

    def watch(saved: SavedTask) -> None:
        if not str(saved.path).startswith(stems):
            return  # a model may read a pretrained part of itself, which comes from another task
        if task is None:
            unchecked.append(saved)
        else:
            check_fit(saved, task)

    with _watching_loads(watch):
        models, cfg, used_task = original(filenames, arg_overrides, task, *args, **kwargs)
    for saved in unchecked:
        check_fit(saved, used_task)
    return models, cfg, used_task


@replaces(Trainer, "load_checkpoint")
def _check_checkpoints_for_training(
    original: Callable[..., Any], trainer: Any, filename: str, *args: Any, **kwargs: Any
) -> Any:
    """The trainer hides every failure to load the weights behind one advice: to match the architectures."""
    try:
        with _watching_loads(lambda saved: check_fit(saved, trainer.task)):
            return original(trainer, filename, *args, **kwargs)
    except Exception as error:
        cause = error.__context__ if type(error) is Exception else None
        if isinstance(cause, UserError):
            raise UserError(f"{filename}: {cause}") from None
        if isinstance(cause, RuntimeError) and "Error(s) in loading state_dict" in str(cause):
            first_problem = str(cause).splitlines()[1].strip()[:300]
            raise UserError(
                f"{filename} does not fit this model ({first_problem}). "
                "Give the --arch, sizes and data that it was trained with, or start afresh in a new --save-dir."
            ) from None
        raise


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
