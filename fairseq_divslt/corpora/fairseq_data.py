"""Adapts our data to fairseq: datasets of which it batches every example, and a vocabulary as its Dictionary."""

from typing import Any

import numpy as np
from fairseq.data import Dictionary, FairseqDataset, data_utils
from torch import Tensor

from fairseq_divslt.text.vocabulary import SPECIALS, Vocabulary


class CompleteDataset(FairseqDataset):
    """A dataset of which no example is skipped. A subclass sets `sizes`, the length of each example.

    fairseq skips examples larger than --max-tokens in training. Here such an example is a batch of its own.
    """

    sizes: np.ndarray

    def __len__(self) -> int:
        return len(self.sizes)

    def size(self, index: int) -> int:
        """Return the length of the example `index`."""
        return int(self.sizes[index])

    def num_tokens(self, index: int) -> int:
        """Return how much the example `index` counts towards --max-tokens."""
        return self.size(index)

    def filter_indices_by_size(self, indices: np.ndarray, max_sizes: Any) -> tuple[np.ndarray, list[int]]:
        """Return the examples to keep, which are all of them, and those to skip."""
        return indices, []

    def batch_by_size(
        self,
        indices: np.ndarray,
        max_tokens: int | None = None,
        max_sentences: int | None = None,
        required_batch_size_multiple: int = 1,
    ) -> list[np.ndarray]:
        """Cut `indices`, in their order, into batches of at most `max_tokens` and `max_sentences`."""
        sizes = self.sizes[indices].clip(0, max_tokens or None).astype(np.int64)
        return data_utils.batch_by_size(indices, None, sizes, max_tokens, max_sentences, required_batch_size_multiple)


class ShuffledBySize(CompleteDataset):
    """A dataset whose batches hold examples of similar length, and are the same in every epoch."""

    @property
    def can_reuse_epoch_itr_across_epochs(self) -> bool:
        """Tell fairseq that it need not batch the examples again for each epoch."""
        return True

    def ordered_indices(self) -> np.ndarray:
        """Order the examples by length, and those of one length at random, with a fixed seed."""
        shuffled = np.random.default_rng(0).permutation(len(self))  # or a batch would come from one document
        return shuffled[np.argsort(self.sizes[shuffled], kind="stable")]


class VocabularyDictionary(Dictionary):
    """A fairseq Dictionary that decodes to finished text, so `fairseq-generate` needs no --post-process or --bpe."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.use(vocabulary)

    def use(self, vocabulary: Vocabulary) -> None:
        """Switch to `vocabulary`, such as the one that a checkpoint carries.

        The object changes in place, because `fairseq-generate` takes hold of it before it loads the checkpoint.
        """
        super().__init__()
        self.vocabulary = vocabulary
        for symbol in vocabulary.symbols[len(SPECIALS) :]:
            self.add_symbol(symbol)

    def string(self, tensor: Tensor, *args: Any, **kwargs: Any) -> str:
        """Decode the token ids in `tensor` to text, with a line for each row if it is a matrix."""
        return "\n".join(map(self.string, tensor)) if tensor.dim() == 2 else self.vocabulary.decode(tensor.tolist())
