"""Lets transformers read a tokenizer that is stored only as a SentencePiece model."""

import importlib
import sys

from fairseq_divslt.errors import import_extra

_SCHEMA = "sentencepiece_model_pb2"


def load_sentencepiece_schema() -> None:
    """Make sure that the protobuf schema of SentencePiece's model files can be imported, as transformers needs it.

    The schema in recent releases of sentencepiece needs protobuf 5, while MediaPipe needs protobuf 4. Where it fails to
    import, transformers' copy, which works with both, is put in its place.
    """
    try:
        importlib.import_module(f"sentencepiece.{_SCHEMA}")
    except ImportError:
        import_extra("google.protobuf", "pretrained")
        schema = sys.modules[f"sentencepiece.{_SCHEMA}"] = importlib.import_module(f"transformers.utils.{_SCHEMA}_new")
        setattr(sys.modules["sentencepiece"], _SCHEMA, schema)
