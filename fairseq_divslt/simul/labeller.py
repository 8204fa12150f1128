"""Constituent labels from a trained ICLP model, as the words arrive."""

from pathlib import Path
from typing import Any

import torch

from fairseq_divslt.checkpoints import Checkpoint
from fairseq_divslt.errors import UserError
from fairseq_divslt.models.iclp_lstm import LstmState
from fairseq_divslt.tasks.constituent_label_prediction import best_labels
from fairseq_divslt.text.label_tokens import label_tokens


def load_label_model(path: Path, data: Path | None = None) -> tuple[Any, Any]:
    """The model and its task. `data` is for scoring it on prepared trees."""
    checkpoint = Checkpoint(path)
    if checkpoint.task_config._name != "constituent_label_prediction":
        raise UserError(f"{path} was not trained with --task constituent_label_prediction.")
    checkpoint.task_config.data = data and str(data)
    return checkpoint.build()


class PredictedLabels:
    """The LSTM's state is carried along, so a word costs the same wherever it stands. It runs on the CPU."""

    def __init__(self, path: Path) -> None:
        self._model, task = load_label_model(path)
        self.spec, self.look_ahead = task.spec, task.cfg.look_ahead
        self.reset()

    def reset(self) -> None:
        self._state: LstmState | None = None
        self._labels: list[str | None] = []  # by token

    @torch.no_grad()
    def read(self, word: str) -> tuple[str | None, str | None]:
        """A word's label is that of its first token; the label before it is that of the token before."""
        tokens = label_tokens(word, self.spec.lowercase)
        is_first = not self._labels
        for token in tokens:
            logits, self._state = self._model(torch.tensor([self.spec.pieces(token)]), self._state)
            self._labels.append(self.spec.labels.symbols[int(best_labels(logits[0, -1]))])
        if is_first:  # nothing stands before the first token, and it has no label itself
            self._labels = [None, None, *self._labels[self.look_ahead :]]
        place = -len(tokens) if self.look_ahead else -1
        return self._labels[place - 1], self._labels[place]
