"""Trained models that predict, as the words arrive, constituent labels or the ends of Meaningful Units."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from fairseq.utils import apply_to_sample
from torch import Tensor

from fairseq_divslt.compat.checkpoints import Checkpoint
from fairseq_divslt.corpora.text.prefix_dataset import bert_batch
from fairseq_divslt.errors import UserError
from fairseq_divslt.models.text.bert import BertClassifier
from fairseq_divslt.models.text.classifier import best_labels
from fairseq_divslt.models.text.iclp_lstm import LstmState
from fairseq_divslt.simul.segmenters import Labels
from fairseq_divslt.tasks.boundary_prediction import BOUNDARY, BoundaryTask
from fairseq_divslt.text.bert import Pieces
from fairseq_divslt.text.label_tokens import label_tokens

_TASKS = ("constituent_label_prediction", "boundary_prediction")
_BATCH_PIECES = 4096


def load_classifier(path: Path, data: Path | None = None) -> tuple[Any, Any]:
    """The model and its task. `data` is for scoring it on a prepared folder."""
    checkpoint = Checkpoint(path)
    if checkpoint.task_config._name not in _TASKS:
        raise UserError(f"{path} was not trained with --task {' or '.join(_TASKS)}.")
    checkpoint.task_config.data = data and str(data)
    return checkpoint.build()


def load_predictor(path: Path) -> "_Trained":
    model, task = load_classifier(path)
    if isinstance(task, BoundaryTask):
        return BertBoundaries(model, task)
    return BertLabels(model, task) if isinstance(model, BertClassifier) else LstmLabels(model, task)


class _Trained:
    kind: str  # the --segmenter that it serves

    def __init__(self, model: Any, task: Any) -> None:
        self._model, self._task, self.look_ahead = model, task, task.cfg.look_ahead
        self._device = torch.device("cpu")
        self.reset()

    def to(self, device: torch.device) -> None:
        self._device = device
        self._model.to(device)

    def reset(self) -> None:
        raise NotImplementedError

    def read(self, word: str) -> Any:
        raise NotImplementedError

    def record(self, sentences: Sequence[Sequence[str]]) -> list[list[Any]]:
        """What `read` gives at each word of each sentence."""
        recorded = []
        for words in sentences:
            self.reset()
            recorded.append([self.read(word) for word in words])
        return recorded


class _Labels(_Trained):
    kind = "iclp"

    @property
    def labels(self) -> list[str]:
        return list(self._task.spec.labels.stored["symbols"])

    def reset(self) -> None:
        self._labels: list[str | None] = []  # by token

    def read(self, word: str) -> Labels:
        """A word's label is that of its first token; the label before it is that of the token before."""
        tokens, is_first = self._tokens(word), not self._labels
        self._labels += [self._task.spec.labels.symbols[int(best_labels(self._logits(token)))] for token in tokens]
        if is_first:  # nothing stands before the first token, and it has no label itself
            self._labels = [None, None, *self._labels[self.look_ahead :]]
        place = -len(tokens) if self.look_ahead else -1
        return self._labels[place - 1], self._labels[place]

    def _tokens(self, word: str) -> list[str]:
        return label_tokens(word, self._task.spec.lowercase)

    def _logits(self, token: str) -> Tensor:
        raise NotImplementedError


class LstmLabels(_Labels):
    """The LSTM's state is carried along, so a word costs the same wherever it stands."""

    def reset(self) -> None:
        super().reset()
        self._state: LstmState | None = None

    @torch.inference_mode()
    def _logits(self, token: str) -> Tensor:
        pieces = torch.tensor([self._task.spec.pieces(token)], device=self._device)
        logits, self._state = self._model(pieces, self._state)
        return logits[0, -1]


class _Bert(_Trained):
    """Each prediction takes a pass over the prefix. Where the sentences are known, the passes are made in batches."""

    _known: dict[Pieces, Tensor] | None = None

    def record(self, sentences: Sequence[Sequence[str]]) -> list[list[Any]]:
        inputs = sorted({source for words in sentences for source in self._inputs(words)}, key=lambda s: (len(s), s))
        self._known = {}
        try:
            for batch in _batches(inputs):
                self._known.update(zip(batch, self._run(batch), strict=True))
            return super().record(sentences)
        finally:
            self._known = None

    def _inputs(self, words: Sequence[str]) -> Iterable[Pieces]:
        """All that reading `words` will ask of BERT."""
        raise NotImplementedError

    def _classify(self, source: Pieces) -> Tensor:
        return self._run([source])[0] if self._known is None else self._known[source]

    @torch.inference_mode()
    def _run(self, sources: Sequence[Pieces]) -> Tensor:
        return self._model(**apply_to_sample(lambda x: x.to(self._device), bert_batch(sources)))[0][:, 0].float().cpu()


class BertLabels(_Labels, _Bert):
    def reset(self) -> None:
        super().reset()
        self._pieces: Pieces = ()

    def _logits(self, token: str) -> Tensor:
        self._pieces += self._model.inputs.pieces([token])
        return self._classify(self._model.inputs.build(self._pieces))

    def _inputs(self, words: Sequence[str]) -> Iterator[Pieces]:
        tokens, inputs = [token for word in words for token in self._tokens(word)], self._model.inputs
        return (inputs.build(inputs.pieces(tokens[:end])) for end in range(1, len(tokens) + 1))


class BertBoundaries(_Bert):
    kind = "meaningful-unit"

    def reset(self) -> None:
        self._words: list[str] = []

    def read(self, word: str) -> float | None:
        """The probability that a unit ends `look_ahead` words back, once there is such a place."""
        self._words.append(word)
        if len(self._words) <= self.look_ahead:
            return None
        return float(self._classify(self._input(self._words)).double().softmax(0)[BOUNDARY])

    def _input(self, words: Sequence[str]) -> Pieces:
        parts = words[: -self.look_ahead], words[-self.look_ahead :]
        pieces = (tuple(piece for word in part for piece in self._task.word_pieces(word)) for part in parts)
        return self._model.inputs.build(*pieces)

    def _inputs(self, words: Sequence[str]) -> Iterator[Pieces]:
        return (self._input(words[:end]) for end in range(self.look_ahead + 1, len(words) + 1))


def _batches(by_length: Sequence[Pieces]) -> Iterator[list[Pieces]]:
    batch: list[Pieces] = []
    for source in by_length:
        if batch and (len(batch) + 1) * len(source) > _BATCH_PIECES:
            yield batch
            batch = []
        batch.append(source)
    if batch:
        yield batch
