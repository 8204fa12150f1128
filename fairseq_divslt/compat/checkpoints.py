"""Opens fairseq checkpoints for inference."""

from pathlib import Path
from typing import Any

from fairseq import checkpoint_utils
from fairseq.dataclass.utils import convert_namespace_to_omegaconf

import fairseq_divslt
from fairseq_divslt.errors import UserError


class Checkpoint:
    def __init__(self, path: Path) -> None:
        fairseq_divslt.register()
        self.path = path
        try:
            self._state = checkpoint_utils.load_checkpoint_to_cpu(str(path))
        except (OSError, RuntimeError, EOFError, KeyError, IndexError, TypeError, AttributeError) as error:
            reason = getattr(error, "strerror", None) or repr(error)
            raise UserError(f"{path}: cannot be read as a fairseq checkpoint ({reason})") from None
        if self._state.get("args") is not None:
            self._state["cfg"], self._state["args"] = convert_namespace_to_omegaconf(self._state["args"]), None
        self.task_config = self._state["cfg"].task  # may be changed before `build`

    def build(self) -> tuple[Any, Any]:
        """The model, in evaluation mode, and its task."""
        models, _, task = checkpoint_utils.load_model_ensemble_and_task([str(self.path)], state=self._state)
        return models[0].eval(), task
