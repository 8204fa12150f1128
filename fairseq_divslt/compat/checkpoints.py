"""Opens fairseq checkpoints for inference."""

from pathlib import Path
from typing import Any

from fairseq import checkpoint_utils, tasks

import fairseq_divslt
from fairseq_divslt.compat import carried_files
from fairseq_divslt.compat.saved_task import SavedTask, check_fit
from fairseq_divslt.errors import UserError


class Checkpoint:
    """A checkpoint that has been read, and whose model is yet to be built.

    `task_config` holds the options of its task, and may be changed before `build`. An exported translator names no
    data folder, so `task_config.data` is then a temporary folder with the dictionaries that it carries.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._state = load_state(path)
        self._saved_task = SavedTask.of(path, self._state)
        self.task_config = self._state["cfg"].task
        if not self._saved_task.data and carried_files.KEY in self._saved_task.state:
            record = self._saved_task.state[carried_files.KEY]
            self.task_config.data = str(carried_files.unpack_to_temporary_folder(record))

    def build(self) -> tuple[Any, Any]:
        """Return the model, in evaluation mode, and its task. Raise UserError if the task's data does not fit it."""
        task = tasks.setup_task(self.task_config, from_checkpoint=True)
        check_fit(self._saved_task, task)
        models, _, _ = checkpoint_utils.load_model_ensemble_and_task([str(self.path)], task=task, state=self._state)
        return models[0].eval(), task


def load_state(path: Path) -> dict[str, Any]:
    """Return all that the checkpoint at `path` holds, with its options under `cfg` however old it is."""
    fairseq_divslt.register()
    try:
        state = checkpoint_utils.load_checkpoint_to_cpu(str(path))
    except (OSError, RuntimeError, KeyError, IndexError, TypeError, AttributeError) as error:
        reason = getattr(error, "strerror", None) or repr(error)
        raise UserError(f"{path}: cannot be read as a fairseq checkpoint ({reason})") from None
    if state.get("cfg") is None:
        raise UserError(f"{path}: cannot be read as a fairseq checkpoint (it holds no options).")
    return {**state, "args": None}
