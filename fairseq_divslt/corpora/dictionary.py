"""Presents our Vocabulary as the Dictionary that fairseq's commands expect."""

from typing import Any

from fairseq.data import Dictionary
from torch import Tensor

from fairseq_divslt.text.vocabulary import SPECIALS, Vocabulary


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
