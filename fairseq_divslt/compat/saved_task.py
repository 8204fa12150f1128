"""Checks that a checkpoint fits the task that is about to load it.

fairseq compares only the shapes of the weights, and in training never shows a task what the checkpoint's task stored.
A task that needs more defines `check_checkpoint(self, saved: SavedTask)`, and raises UserError there.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fairseq.tasks import TASK_REGISTRY

from fairseq_divslt.errors import UserError

_watcher: ContextVar["Callable[[SavedTask], None] | None"] = ContextVar("watcher of loads", default=None)


@dataclass(frozen=True)
class SavedTask:
    """What the checkpoint at `path` says of the task that it was trained with."""

    path: Path
    name: str  # as given to --task
    data: str  # the folder that it was trained on, as that was typed
    state: Mapping[str, Any]  # the checkpoint's `task_state`
    is_ours: bool = False  # whether this package was the --user-dir of its training

    @classmethod
    def of(cls, path: str | Path, checkpoint: Mapping[str, Any]) -> "SavedTask":
        """Take the description from `checkpoint`, which fairseq has loaded from `path`."""
        options = getattr(checkpoint.get("cfg"), "task", None)
        name = getattr(options, "_name", None) or getattr(options, "task", "")
        user_dir = getattr(getattr(checkpoint.get("cfg"), "common", None), "user_dir", None)
        data, state = str(getattr(options, "data", "") or ""), checkpoint.get("task_state") or {}
        return cls(Path(path), name, data, state, Path(str(user_dir)).name == "fairseq_divslt")


def check_fit(saved: SavedTask, task: Any) -> None:
    """Raise UserError if the checkpoint that `saved` describes should not be loaded for `task`."""
    trained_with = TASK_REGISTRY.get(saved.name)
    if trained_with and not isinstance(task, trained_with) and (_is_ours(trained_with) or _is_ours(type(task))):
        running = next((name for name, kind in TASK_REGISTRY.items() if kind is type(task)), type(task).__name__)
        raise UserError(
            f"{saved.path} was not trained with --task {running}. "
            f"Give --task {saved.name} and data for that task, or name another checkpoint."
        )
    if hasattr(task, "check_checkpoint"):
        task.check_checkpoint(saved)


@contextmanager
def watching_loads(watch: Callable[[SavedTask], None]) -> Iterator[None]:
    """Call `watch` for each checkpoint that fairseq reads in the block. fairseq passes no task to where it reads."""
    token = _watcher.set(watch)
    try:
        yield
    finally:
        _watcher.reset(token)


def announce_load(path: str, checkpoint: Mapping[str, Any]) -> None:
    """Within `watching_loads`, show its function the `checkpoint` that has just been read from `path`."""
    if watch := _watcher.get():
        watch(SavedTask.of(path, checkpoint))


def _is_ours(task_class: type) -> bool:
    return task_class.__module__.startswith("fairseq_divslt.")
