"""Batches the training data of label and boundary models: whole sentences for an LSTM, and prefixes for BERT."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from fairseq_divslt.corpora.fairseq_data import ShuffledBySize
from fairseq_divslt.corpora.text.label_corpus import LabelledTokens, LabelSpec
from fairseq_divslt.text.label_tokens import BertInputs, Pieces
from fairseq_divslt.text.vocabulary import PAD


class TaggedSentences(ShuffledBySize):
    """Holds `examples`: a sentence's token ids, with a target for each. A target that is padding is not scored."""

    def __init__(self, examples: Sequence[tuple[Tensor, Tensor]]) -> None:
        self._examples = examples
        self.sizes = np.array([len(source) for source, _ in examples])

    def __getitem__(self, index: int) -> tuple[int, Tensor, Tensor]:
        return (int(index), *self._examples[index])

    def collater(self, items: Sequence[tuple[int, Tensor, Tensor]]) -> dict[str, Any]:
        """Pad `items` into a batch, whose `ntokens` counts the labels to predict."""
        if not items:
            return {}
        ids, sources, targets = zip(*items, strict=True)
        target = pad_sequence(list(targets), True, PAD)
        return _batch(ids, {"src_tokens": pad_sequence(list(sources), True, PAD)}, target, int((target != PAD).sum()))


class LabelDataset(TaggedSentences):
    """Gives each sentence as subword ids, with a target for each subword.

    With `look_ahead`, a token's label is the target at its own last subword. Without, it is the target at the last
    subword of the token before. Every other target is padding, and is not scored. The first token's label is never
    predicted.
    """

    def __init__(self, sentences: Sequence[LabelledTokens], spec: LabelSpec, look_ahead: int) -> None:
        examples = []
        for sentence in sentences:
            pieces = [spec.pieces(token) for token, _ in sentence]
            ends = [end - 1 for end in accumulate(map(len, pieces))]
            target = torch.full((ends[-1] + 1,), PAD)
            labels = spec.labels.encode(" ".join(label for _, label in sentence[1:]))
            target[ends[1:] if look_ahead else ends[:-1]] = torch.tensor(labels)
            examples.append((torch.tensor([piece for token in pieces for piece in token]), target))
        super().__init__(examples)


@dataclass(frozen=True)
class LabelledPrefixes:
    """Holds one sentence, with the labels of those of its prefixes that are examples."""

    units: Sequence[Pieces]  # a sentence's words or tokens
    labels: Sequence[tuple[int, int]]  # a prefix's length in units, and its label


class BertPrefixes(ShuffledBySize):
    """Gives each labelled prefix as BERT's input, with the next `ahead` words or tokens as the second segment.

    An example is built when it is asked for, so that each sentence is held only once.
    """

    def __init__(self, sentences: Iterable[LabelledPrefixes], inputs: BertInputs, ahead: int = 0) -> None:
        self._inputs = inputs
        self._sentences: list[Pieces] = []
        rows = []
        for number, sentence in enumerate(sentences):
            self._sentences.append(tuple(piece for unit in sentence.units for piece in unit))
            ends = list(accumulate(map(len, sentence.units), initial=0))
            rows += [(number, ends[length], ends[length + ahead], label) for length, label in sentence.labels]
        self._rows = np.array(rows, dtype=np.int64).reshape(-1, 4)
        self.sizes = (self._rows[:, 2] + 2 + bool(ahead)).clip(max=inputs.positions)

    def __getitem__(self, index: int) -> tuple[int, Pieces, int]:
        number, end, seen, label = self._rows[index].tolist()
        pieces = self._sentences[number]
        return int(index), self._inputs.build(pieces[:end], pieces[end:seen]), label

    def collater(self, items: Sequence[tuple[int, Pieces, int]]) -> dict[str, Any]:
        """Pad `items` into a batch, with one target for each prefix."""
        if not items:
            return {}
        ids, sources, labels = zip(*items, strict=True)
        return _batch(ids, bert_batch(sources), torch.tensor(labels)[:, None], len(ids))


def _batch(ids: Sequence[int], inputs: dict[str, Tensor], target: Tensor, labels: int) -> dict[str, Any]:
    return {"id": torch.tensor(ids), "nsentences": len(ids), "ntokens": labels, "net_input": inputs, "target": target}


def bert_batch(sources: Sequence[Pieces]) -> dict[str, Tensor]:
    """Pad `sources` on the right, and return them with their lengths as the classifier's keyword arguments."""
    return {
        "src_tokens": pad_sequence([torch.tensor(source) for source in sources], batch_first=True),
        "src_lengths": torch.tensor([len(source) for source in sources]),
    }
