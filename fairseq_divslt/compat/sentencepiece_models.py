"""Lets transformers read a tokenizer that is stored only as a SentencePiece model."""

import importlib
import sys

from fairseq_divslt.errors import import_extra

_SCHEMA = "sentencepiece_model_pb2"


def load_sentencepiece_schema() -> None:
    """Make sure that sentencepiece's description of its model files can be imported.

    Recent ones need protobuf 5, while MediaPipe needs protobuf 4. transformers' own copy works with both.
    """
    try:
        importlib.import_module(f"sentencepiece.{_SCHEMA}")
    except ImportError:
        import_extra("google.protobuf", "pretrained")
        schema = sys.modules[f"sentencepiece.{_SCHEMA}"] = importlib.import_module(f"transformers.utils.{_SCHEMA}_new")
        setattr(sys.modules["sentencepiece"], _SCHEMA, schema)
