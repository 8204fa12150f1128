"""Splits text as a pretrained text model does, with all its pieces or only those that a corpus uses.

Such a model has one of three kinds of tokenizer: unigram (T5, mT5, mBART), byte-level BPE (BART), or bytes (ByT5).
Unicode normalisation is left out, since a model could never write what it changes, such as `？` or `²`.
"""

import json
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, cast

from fairseq_divslt.compat.pretrained import load_tokenizer, loading_pretrained
from fairseq_divslt.errors import UserError, import_extra
from fairseq_divslt.text.subwords import join_bytes, join_marked

DEFAULT_MBART = "facebook/mbart-large-cc25"
_UNKNOWN = "<unknown piece>"  # spaces are replaced before splitting, so no text can spell it


class PretrainedPieces:
    """Splits and joins text. `description` is the tokenizer's JSON, as the `tokenizers` library writes it.

    `kept` are the pieces that `split` may give. Any other is spelled out in its characters.
    """

    def __init__(self, description: str, kept: Sequence[str] = ()) -> None:
        self.description, self._kept = description, set(kept)

    @classmethod
    def of(cls, tokenizer: Any) -> "PretrainedPieces":
        """Take all the pieces of a transformers `tokenizer` but its special tokens, so that no text is read as one."""
        if type(tokenizer).__name__ == "ByT5Tokenizer":
            return Bytes()
        if not hasattr(tokenizer, "backend_tokenizer"):
            raise ValueError(f"its tokenizer, {type(tokenizer).__name__}, is not one of the tokenizers library")
        parts = json.loads(tokenizer.backend_tokenizer.to_str())
        parts |= {"normalizer": None, "added_tokens": [], "post_processor": None, "truncation": None, "padding": None}
        model, special = parts["model"], tokenizer.get_added_vocab()
        if model["type"] == "Unigram":
            return cls._unigram(parts, {piece: score for piece, score in model["vocab"] if piece not in special})
        if model["type"] == "BPE" and (parts["decoder"] or {}).get("type") == "ByteLevel":
            return cls(json.dumps(parts), [piece for piece in model["vocab"] if piece not in special])
        raise ValueError(f"its tokenizer is {model['type']}, and neither unigram nor byte-level BPE")

    def cut(self, pieces: Sequence[str]) -> "PretrainedPieces":
        """Keep only `pieces`. Text that needs no others splits as before."""
        parts = json.loads(self.description)
        model = parts["model"]
        if model["type"] == "Unigram":
            scores = dict(model["vocab"])
            lowest = min(scores.values())  # for characters that the model lacks
            return self._unigram(parts, {piece: scores.get(piece, lowest) for piece in pieces})
        # BPE builds a piece from shorter ones, so it needs every merge that lies within a kept piece.
        within = {piece[i:j] for piece in pieces for j in range(len(piece) + 1) for i in range(j)}
        merges = [pair for pair in model["merges"] if "".join(pair) in within]
        needed = [piece for piece in model["vocab"] if len(piece) == 1 or piece in within]
        model |= {"merges": merges, "vocab": {piece: number for number, piece in enumerate(needed)}, "unk_token": None}
        return PretrainedPieces(json.dumps(parts, ensure_ascii=False), pieces)

    @classmethod
    def _unigram(cls, parts: dict[str, Any], scores: Mapping[str, float]) -> "PretrainedPieces":
        model = {**parts["model"], "unk_id": 0, "byte_fallback": False, "vocab": [(_UNKNOWN, 0.0), *scores.items()]}
        return cls(json.dumps({**parts, "model": model}, ensure_ascii=False), list(scores))

    @cached_property
    def _tokenizer(self) -> Any:
        return import_extra("tokenizers", "pretrained").Tokenizer.from_str(self.description)

    @cached_property
    def _reads_bytes(self) -> bool:
        return type(self._tokenizer.decoder).__name__ == "ByteLevel"

    def split(self, line: str) -> list[str]:
        """Split a sentence into pieces."""
        pieces = self._tokenizer.encode(" ".join(line.split())).tokens
        return [part for piece in pieces for part in ([piece] if piece in self._kept else piece)]

    def join(self, pieces: Sequence[str]) -> str:
        """Join pieces into a sentence. The bytes of half a character spell nothing."""
        if self._reads_bytes:
            return " ".join(self._tokenizer.decoder.decode(list(pieces)).replace("\ufffd", "").split())
        return join_marked(pieces)

    def smallest_parts(self, piece: str) -> list[str]:
        """Return the pieces, which cannot be split further, that spell `piece`."""
        return list(piece)

    def original(self, piece: str) -> str:
        """Return the name that the model's own tokenizer has for `piece`."""
        return piece


class MbartPieces(PretrainedPieces):
    """Splits text for the vocabulary `mbart`, in which a run of characters that mBART lacks is one piece."""

    @classmethod
    def load(cls, name: str) -> "MbartPieces":
        """Take the tokenizer of the model `name`."""
        with loading_pretrained("mBART", name, DEFAULT_MBART) as transformers:
            tokenizer = load_tokenizer(transformers, name)
        if not tokenizer.is_fast or type(tokenizer.backend_tokenizer.model).__name__ != "Unigram":
            raise UserError(f"{name} does not split text as mBART does. Name a model such as {DEFAULT_MBART}.")
        return cast(MbartPieces, cls.of(tokenizer))

    def split(self, line: str) -> list[str]:
        """Split a sentence into pieces."""
        return list(self._tokenizer.encode(" ".join(line.split())).tokens)


class Bytes(PretrainedPieces):
    """Takes each byte of UTF-8 as a piece, which it writes as in `<0x41>`."""

    def __init__(self) -> None:
        super().__init__("")

    def cut(self, pieces: Sequence[str]) -> "Bytes":
        """Return the same splitter, since a byte cannot be spelled in another way."""
        return self

    def split(self, line: str) -> list[str]:
        """Split a sentence into its bytes."""
        return [f"<0x{byte:02X}>" for byte in " ".join(line.split()).encode()]

    def join(self, pieces: Sequence[str]) -> str:
        """Join bytes into a sentence. Those of half a character spell nothing."""
        return " ".join(join_bytes("".join(pieces)).split())

    def smallest_parts(self, piece: str) -> list[str]:
        """Return the byte itself."""
        return [piece]

    def original(self, piece: str) -> str:
        """Return the character by which ByT5's tokenizer names the byte."""
        return chr(int(piece[3:5], 16))


def spell_gloss(pieces: Any, gloss: str) -> list[str]:
    """Return the pieces of a gloss as a word within a sentence: in lower case, and after a space."""
    word = gloss.lower()
    return list(pieces.split(f"{word} {word}")[len(pieces.split(word)) :])
