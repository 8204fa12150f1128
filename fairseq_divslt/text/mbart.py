"""Splits text into pieces as mBART does, with all its pieces or only those that a corpus uses."""

import json
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from fairseq_divslt.compat.pretrained import load_tokenizer, loading_pretrained
from fairseq_divslt.errors import UserError, import_extra
from fairseq_divslt.text.subwords import join_marked

DEFAULT_MBART = "facebook/mbart-large-cc25"
_UNKNOWN = "<unknown piece>"  # spaces are replaced before splitting, so no text can spell it


class MbartPieces:
    """Splits text with mBART's unigram tokenizer. `description` is its JSON, as the `tokenizers` library writes it."""

    def __init__(self, description: str) -> None:
        self.description = description

    @classmethod
    def load(cls, name: str) -> "MbartPieces":
        """Take the tokenizer of the model `name`, with two changes that keep any text as it is.

        Special tokens and language codes are dropped, so that no text is read as one. So is Unicode normalisation,
        which turns `？` into `?` and `²` into `2`: a model could then never write what its references hold.
        """
        with loading_pretrained("mBART", name, DEFAULT_MBART) as transformers:
            tokenizer = load_tokenizer(transformers, name)
        parts = json.loads(tokenizer.backend_tokenizer.to_str()) if tokenizer.is_fast else {"model": {}}
        if parts["model"].get("type") != "Unigram":
            raise UserError(f"{name} does not split text as mBART does. Name a model such as {DEFAULT_MBART}.")
        special = tokenizer.get_added_vocab()
        scores = [entry for entry in parts["model"]["vocab"] if entry[0] not in special]
        return cls._with_scores({**parts, "normalizer": None}, scores)

    def cut(self, pieces: Sequence[str]) -> "MbartPieces":
        """Keep only `pieces`. Text that needs no others splits as before, and the rest is spelled from them."""
        parts = json.loads(self.description)
        scores = dict(parts["model"]["vocab"])
        lowest = min(scores.values())  # for characters that mBART lacks
        return self._with_scores(parts, [(piece, scores.get(piece, lowest)) for piece in pieces])

    @classmethod
    def _with_scores(cls, parts: dict[str, Any], scores: Sequence[Any]) -> "MbartPieces":
        model = {**parts["model"], "unk_id": 0, "vocab": [(_UNKNOWN, 0.0), *scores]}
        dropped: dict[str, Any] = {"added_tokens": [], "post_processor": None, "truncation": None, "padding": None}
        return cls(json.dumps({**parts, **dropped, "model": model}, ensure_ascii=False))

    @cached_property
    def _tokenizer(self) -> Any:
        return import_extra("tokenizers", "pretrained").Tokenizer.from_str(self.description)

    def split(self, line: str) -> list[str]:
        """Split a sentence into pieces. A character that mBART lacks stays as it is written."""
        return list(self._tokenizer.encode(" ".join(line.split())).tokens)

    def join(self, pieces: Sequence[str]) -> str:
        """Join pieces into a sentence."""
        return join_marked(pieces)
