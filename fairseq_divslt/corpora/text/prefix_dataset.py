"""Batches source prefixes, each with one label, for a BERT classifier under fairseq."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from fairseq_divslt.corpora.batching import ShuffledBySize
from fairseq_divslt.text.bert import BertInputs, Pieces


@dataclass(frozen=True)
class LabelledPrefixes:
    """Holds one sentence, with the labels of those of its prefixes that are examples."""

    units: Sequence[Pieces]  # a sentence's words or tokens
    labels: Sequence[tuple[int, int]]  # a prefix's length in units, and its label


class PrefixDataset(ShuffledBySize):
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
        return {
            "id": torch.tensor(ids),
            "nsentences": len(ids),
            "ntokens": len(ids),
            "net_input": bert_batch(sources),
            "target": torch.tensor(labels)[:, None],
        }


def bert_batch(sources: Sequence[Pieces]) -> dict[str, Tensor]:
    """Pad `sources` on the right, and return them with their lengths as the classifier's keyword arguments."""
    return {
        "src_tokens": pad_sequence([torch.tensor(source) for source in sources], batch_first=True),
        "src_lengths": torch.tensor([len(source) for source in sources]),
    }
