"""A *text model* is a Transformer encoder and decoder that turn glosses, or vectors in their place, into text.

It is the pretrained model that the corpus's vocabulary was cut from or, with any other vocabulary, a new one.
"""

from typing import Any

from fairseq_divslt.corpora.sign.corpus import CorpusSpec
from fairseq_divslt.errors import UserError
from fairseq_divslt.models.sign.text_model.config import TextModelConfig
from fairseq_divslt.models.sign.text_model.encoder import Mapper, TextEncoder
from fairseq_divslt.models.sign.text_model.freezing import freeze
from fairseq_divslt.models.sign.text_model.pretrained import build_pretrained
from fairseq_divslt.models.sign.text_model.scratch import build_from_scratch
from fairseq_divslt.models.sign.text_model.weights import load_text_model
from fairseq_divslt.text.pretrained_model import TextModelSpec
from fairseq_divslt.text.vocabulary import Vocabulary

__all__ = ["Mapper", "TextEncoder", "TextModelConfig", "build_text_model", "load_text_model"]


def build_text_model(
    cfg: TextModelConfig, spec: CorpusSpec, dictionary: Any, glosses: Vocabulary | None
) -> tuple[TextEncoder, Any]:
    """Build the encoder, which can read `glosses` if those are given, and the decoder. Nothing is downloaded.

    The decoder is an incremental one of fairseq's, and also has `start_decoding`, for our searches.
    """
    if cfg.mbart_init != "none":
        raise UserError(
            "--mbart-init is for architectures without a text model. To start this one from mBART, prepare the data "
            f"with --vocab pretrained --pretrained-text {cfg.pretrained_mbart}."
        )
    if text_spec := TextModelSpec.of(spec.vocabulary):
        encoder, decoder = build_pretrained(cfg, text_spec, dictionary, glosses)
    elif cfg.pretrained_text and cfg.pretrained_text.lower() != "none":
        raise UserError(
            "--pretrained-text needs that model's pieces. "
            f"Prepare the data with --vocab pretrained --pretrained-text {cfg.pretrained_text}."
        )
    else:
        encoder, decoder = build_from_scratch(cfg, dictionary, glosses)
    freeze(cfg.freeze_text, encoder, decoder)
    return encoder, decoder
