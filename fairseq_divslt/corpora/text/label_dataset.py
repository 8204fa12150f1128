"""Batches sentences with constituent labels for fairseq."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from fairseq_divslt.corpora.batching import ShuffledBySize
from fairseq_divslt.corpora.text.label_corpus import LabelledTokens, LabelSpec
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
        return {
            "id": torch.tensor(ids),
            "nsentences": len(ids),
            "ntokens": int((target != PAD).sum()),
            "net_input": {"src_tokens": pad_sequence(list(sources), True, PAD)},
            "target": target,
        }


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
