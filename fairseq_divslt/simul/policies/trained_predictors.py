"""Trained models that predict, as the words arrive, constituent labels or the ends of Meaningful Units."""

import copy
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import Any, cast

import torch
from fairseq.utils import apply_to_sample
from torch import Tensor
from torch.nn.functional import pad

from fairseq_divslt.compat.checkpoints import Checkpoint
from fairseq_divslt.corpora.text.datasets import bert_batch
from fairseq_divslt.corpora.text.label_corpus import LabelSpec
from fairseq_divslt.decoding.decoders import padded
from fairseq_divslt.errors import UserError
from fairseq_divslt.models.sentence_ends import OUTPUTS, english_model
from fairseq_divslt.models.text.classifiers import BertClassifier, best_labels
from fairseq_divslt.simul.policies.parts import LabelPair, Prediction, Predictor
from fairseq_divslt.tasks.classification import BOUNDARY, BoundaryTask, ConstituentLabelTask, LabelTaskConfig
from fairseq_divslt.text.label_tokens import Pieces, label_tokens
from fairseq_divslt.text.punctuation import ENGLISH
from fairseq_divslt.text.subwords import WORD_START
from fairseq_divslt.text.vocabulary import PAD, SPECIALS, UNK, Vocabulary

_TASKS = ("constituent_label_prediction", "boundary_prediction")
_BATCH_PIECES = 4096
_KNOWN_PIECES = 64  # at the start of a source, which an LSTM reads ahead of the streams
_COMMON_WORDS, _FEWEST_TO_JUDGE, _LEAST_COMMON_SHARE = 40, 50, 0.02  # for telling the source's language
_REMEMBERED = 1 << 15  # predictions, each with its state, that the streams of a batch share


class _EnglishLabels(torch.nn.Module):
    """Makes the English model look like an `iclp_lstm` and its vocabulary. Its state is the pieces so far."""

    symbols = tuple(WORD_START + word for word in ("the", "and", "that", "for", "with", "you", "this", "are"))

    def __init__(self) -> None:
        super().__init__()
        model, labels = english_model()
        self.model, self.labels = copy.deepcopy(model), Vocabulary({"kind": "words", "symbols": labels})

    def encode(self, token: str) -> list[int]:
        """Return the pieces of `token`. It has none for the scripts after Latin."""
        return [] if token.isalpha() and min(token) >= "Ͱ" else list(self.model.inputs.pieces([token]))

    def forward(self, src_tokens: Tensor, state: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """A sentence with more pieces than the model has positions is read in parts."""
        pieces = src_tokens if state is None else torch.cat([state, src_tokens], 1)
        parts = pieces.split(self.model.inputs.positions - 1, 1)
        logits = [self.model(pad(part, (1, 0), value=self.model.inputs.start), True)[0][:, 1:] for part in parts]
        return pad(torch.cat(logits, 1)[:, -src_tokens.size(1) :, OUTPUTS:], (len(SPECIALS), 0)), parts[-1]


def load_classifier(path: Path, data: Path | None = None) -> tuple[Any, Any]:
    """Load a label or boundary model and its task. `data` is a prepared folder to score it on."""
    if path == ENGLISH:
        task = ConstituentLabelTask(LabelTaskConfig(data=str(data) if data else None))
        task.model = english = _EnglishLabels()
        task.spec = LabelSpec(cast(Vocabulary, english), english.labels, lowercase=True)
        return english, task
    checkpoint = Checkpoint(path)
    if checkpoint.task_config._name not in _TASKS:
        raise UserError(f"{path} was not trained with --task {' or '.join(_TASKS)}.")
    checkpoint.task_config.data = data and str(data)
    return checkpoint.build()


def load_predictor(path: Path) -> Predictor[Any]:
    """Load a checkpoint as the predictor that suits its task and architecture."""
    model, task = load_classifier(path)
    if isinstance(task, BoundaryTask):
        return (BertBoundaries if isinstance(model, BertClassifier) else LstmBoundaries)(model, task)
    return BertLabels(model, task) if isinstance(model, BertClassifier) else LstmLabels(model, task)


class _Trained(Predictor[Prediction]):
    def __init__(self, model: Any, task: Any) -> None:
        self._model, self._task, self.look_ahead = model, task, task.cfg.look_ahead
        self._device = torch.device("cpu")

    def to(self, device: torch.device) -> None:
        self._device = device
        self._model.to(device)

    def for_batch(self, sentences: Sequence[Sequence[str]]) -> Any:
        remembering = copy.copy(self)
        remembering.read = lru_cache(_REMEMBERED)(remembering.read)  # type: ignore[method-assign]
        return remembering


@dataclass(frozen=True, eq=False)
class _LabelState:
    """What the model remembers of the tokens so far, and the label that it predicted at the last of them."""

    memory: Any
    label: str | None


class _Labels(_Trained[LabelPair]):
    policy = "iclp"

    def __init__(self, model: Any, task: Any) -> None:
        super().__init__(model, task)
        self.labels = list(task.spec.labels.stored["symbols"])

    def start(self) -> None:
        return None

    def read(self, state: _LabelState | None, word: str) -> tuple[LabelPair, _LabelState]:
        """A word may hold several tokens. It takes the label of its first, and follows the token before that."""
        tokens, memory = self._tokens(word), state.memory if state else None
        labels = [state.label if state else None]
        for token in tokens:
            logits, memory = self._advance(memory, token)
            labels.append(self._task.spec.labels.symbols[int(best_labels(logits))])
        if state is None and self.look_ahead:
            labels[1] = None  # a sentence's first token has no label
        before, label = labels[:2] if self.look_ahead else labels[-2:]
        return (before, label), _LabelState(memory, labels[-1])

    def is_foreign(self, words: Sequence[str], lang: str | None) -> bool:
        """A checkpoint names no language, so its vocabulary is asked, whose first pieces are the commonest words."""
        spec, tokens = self._task.spec, [token for word in words for token in self._tokens(word) if token.isalpha()]
        starts = (piece[1:].lower() for piece in spec.vocabulary.symbols if piece[0] == WORD_START and len(piece) > 3)
        common = set(islice(starts, _COMMON_WORDS))
        if "the" in common and lang not in (None, "en"):
            return True
        if 2 * sum(UNK in spec.pieces(token) for token in tokens) > len(tokens):  # another script
            return True
        found = sum(token.lower() in common for token in tokens)
        return len(tokens) >= _FEWEST_TO_JUDGE and found < _LEAST_COMMON_SHARE * len(tokens)

    def _tokens(self, word: str) -> list[str]:
        return label_tokens(word, self._task.spec.lowercase)

    @abstractmethod
    def _advance(self, memory: Any, token: str) -> tuple[Tensor, Any]:
        """Return the labels' logits at `token`, and the memory after it. The memory starts as None."""


class LstmLabels(_Labels):
    """Predicts labels with an LSTM. Its state is carried along, so a word costs the same wherever it stands."""

    _known: dict[Pieces, Tensor] | None = None

    @torch.inference_mode()
    def for_batch(self, sentences: Sequence[Sequence[str]]) -> Any:
        """Read the starts of the `sentences` in batches, which is several times as fast as word by word."""
        spelled = ([self._task.spec.pieces(t) for word in words for t in self._tokens(word)] for words in sentences)
        starts = {tuple(islice(chain.from_iterable(tokens), _KNOWN_PIECES)) for tokens in spelled} - {()}
        prepared = super().for_batch(sentences)
        prepared._known = {}
        for batch in _batches(sorted(starts, key=lambda start: (len(start), start))):
            for start, logits in zip(batch, self._model(padded(batch, PAD, self._device))[0].cpu(), strict=True):
                prepared._known.update((start[:end], logits[end - 1]) for end in range(1, len(start) + 1))
        return prepared

    @torch.inference_mode()
    def _advance(self, memory: Any, token: str) -> tuple[Tensor, Any]:
        """The memory is the LSTM's state, and the pieces that it has not read because their logits were known."""
        state, unread = memory or (None, ())
        unread = (*unread, *self._task.spec.pieces(token))
        if state is None and self._known and unread in self._known:
            return self._known[unread], (None, unread)
        logits, state = self._model(torch.tensor([unread], device=self._device), state)
        return logits[0, -1], (state, ())


@dataclass(frozen=True, eq=False)
class _WordsRead:
    """What the LSTM remembers of the `count` words so far."""

    memory: Any
    count: int


class LstmBoundaries(_Trained[float | None]):
    """Predicts with an LSTM the probability that a Meaningful Unit ends `look_ahead` words, or signs, back."""

    policy = "meaningful-unit"

    def start(self) -> None:
        return None

    @torch.inference_mode()
    def read(self, state: _WordsRead | None, word: str) -> tuple[float | None, _WordsRead]:
        """The prediction is None until more than `look_ahead` words have been read."""
        memory, count = (state.memory, state.count + 1) if state else (None, 1)
        logits, memory = self._model(torch.tensor([self._task.words.encode(word)], device=self._device), memory)
        probability = float(logits[0, -1].double().softmax(0)[BOUNDARY])
        return probability if count > self.look_ahead else None, _WordsRead(memory, count)


class _Bert(_Trained[Prediction]):
    """Each prediction takes a pass over the prefix. Where the sentences are known, the passes are made in batches."""

    _known: dict[Pieces, Tensor] | None = None

    def for_batch(self, sentences: Sequence[Sequence[str]]) -> Any:
        inputs = sorted({source for words in sentences for source in self._inputs(words)}, key=lambda s: (len(s), s))
        prepared = super().for_batch(sentences)
        prepared._known = {}
        for batch in _batches(inputs):
            prepared._known.update(zip(batch, self._run(batch), strict=True))
        return prepared

    @abstractmethod
    def _inputs(self, words: Sequence[str]) -> Iterable[Pieces]:
        """Yield all that reading `words` will ask of BERT."""

    def _classify(self, source: Pieces) -> Tensor:
        return self._known[source] if self._known and source in self._known else self._run([source])[0]

    @torch.inference_mode()
    def _run(self, sources: Sequence[Pieces]) -> Tensor:
        return self._model(**apply_to_sample(lambda x: x.to(self._device), bert_batch(sources)))[0][:, 0].float().cpu()


class BertLabels(_Labels, _Bert[LabelPair]):
    """Predicts labels with BERT, whose memory is just the pieces so far."""

    def _advance(self, memory: Pieces | None, token: str) -> tuple[Tensor, Pieces]:
        pieces = (memory or ()) + self._model.inputs.pieces([token])
        return self._classify(self._model.inputs.build(pieces)), pieces

    def _inputs(self, words: Sequence[str]) -> Iterator[Pieces]:
        tokens, inputs = [token for word in words for token in self._tokens(word)], self._model.inputs
        return (inputs.build(inputs.pieces(tokens[:end])) for end in range(1, len(tokens) + 1))


class BertBoundaries(_Bert[float | None]):
    """Predicts with BERT the probability that a Meaningful Unit ends `look_ahead` words back."""

    policy = "meaningful-unit"

    def start(self) -> tuple[str, ...]:
        return ()

    def read(self, state: tuple[str, ...], word: str) -> tuple[float | None, tuple[str, ...]]:
        """The prediction is None until more than `look_ahead` words have been read."""
        words = (*state, word)
        if len(words) <= self.look_ahead:
            return None, words
        return float(self._classify(self._input(words)).double().softmax(0)[BOUNDARY]), words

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
