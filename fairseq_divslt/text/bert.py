"""Turns a source prefix into BERT's input, alike in training and at run time."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from fairseq_divslt.errors import import_extra

Pieces = tuple[int, ...]  # ids of BERT's word pieces

MARKS = ("[CLS]", "[SEP]", "[UNK]")


class BertInputs:
    """Builds BERT's input ids. `stored` holds BERT's configuration and tokenizer, as a checkpoint carries them."""

    def __init__(self, stored: Mapping[str, Any]) -> None:
        self._stored = stored
        self._tokenizer = import_extra("tokenizers", "pretrained").Tokenizer.from_str(stored["tokenizer"])
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        self._start, self.separator, self._unknown = map(self._tokenizer.token_to_id, MARKS)
        self.positions: int = stored["config"]["max_position_embeddings"]
        self._token_pieces = lru_cache(1 << 16)(self._split)

    def __reduce__(self) -> tuple[Any, ...]:
        """Leave the cache out of a pickle, which spawned workers need."""
        return type(self), (self._stored,)

    def _split(self, token: str) -> Pieces:
        return tuple(self._tokenizer.encode(token, add_special_tokens=False).ids) or (self._unknown,)

    def pieces(self, tokens: Sequence[str]) -> Pieces:
        """Split `tokens` into the ids of BERT's word pieces, at least one for each token."""
        return tuple(piece for token in tokens for piece in self._token_pieces(token))

    def build(self, prefix: Pieces, ahead: Pieces = ()) -> Pieces:
        """Return `[CLS] prefix [SEP]`, then `ahead [SEP]` if there is any. Too long a prefix loses its start."""
        second = (*ahead[: self.positions // 2], self.separator) if ahead else ()
        return (self._start, *prefix[len(second) + 2 - self.positions :], self.separator, *second)
