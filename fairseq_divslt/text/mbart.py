"""mBART's way of splitting text into pieces, whole or cut down to those that a corpus uses."""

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
    """`description` is that of a unigram tokenizer in the JSON of the `tokenizers` library."""

    def __init__(self, description: str) -> None:
        self.description = description

    @classmethod
    def load(cls, name: str) -> "MbartPieces":
        """Without special tokens and language codes, so that no text is read as one."""
        with loading_pretrained("mBART", name, DEFAULT_MBART) as transformers:
            tokenizer = load_tokenizer(transformers, name)
        parts = json.loads(tokenizer.backend_tokenizer.to_str()) if tokenizer.is_fast else {"model": {}}
        if parts["model"].get("type") != "Unigram":
            raise UserError(f"{name} does not split text as mBART does. Name a model such as {DEFAULT_MBART}.")
        special = tokenizer.get_added_vocab()
        return cls._with_scores(parts, [entry for entry in parts["model"]["vocab"] if entry[0] not in special])

    def cut(self, pieces: Sequence[str]) -> "MbartPieces":
        """Splits text as before wherever that takes only `pieces`, and spells other text from them where it can."""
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
        return list(self._tokenizer.encode(" ".join(line.split())).tokens)

    def join(self, pieces: Sequence[str]) -> str:
        return join_marked(pieces)
