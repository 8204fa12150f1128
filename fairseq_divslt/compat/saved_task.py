"""Checks that a checkpoint fits the task that is about to load it.

fairseq compares only the shapes of the weights, and in training never shows a task what the checkpoint's task stored.
A task that needs more defines `check_checkpoint(self, saved: SavedTask)`, and raises UserError there.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fairseq.tasks import TASK_REGISTRY

from fairseq_divslt.errors import UserError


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
    one_is_ours = any(kind.__module__.startswith("fairseq_divslt.") for kind in (trained_with, type(task)) if kind)
    if trained_with and one_is_ours and not isinstance(task, trained_with):
        running = next((name for name, kind in TASK_REGISTRY.items() if kind is type(task)), type(task).__name__)
        raise UserError(
            f"{saved.path} was not trained with --task {running}. "
            f"Give --task {saved.name} and data for that task, or name another checkpoint."
        )
    if hasattr(task, "check_checkpoint"):
        task.check_checkpoint(saved)
