"""A *text model* is a Transformer encoder and decoder that turn glosses, or vectors in their place, into text.

It is the pretrained model that the corpus's vocabulary was cut from or, with any other vocabulary, a new one.
"""

import re
from typing import Any

from fairseq_divslt.corpora.sign.corpus import CorpusSpec
from fairseq_divslt.errors import UserError
from fairseq_divslt.models.sign.text_model.base import Mapper, TextEncoder, TextModelConfig, build_from_scratch
from fairseq_divslt.models.sign.text_model.pretrained import build_pretrained, layers_of, load_text_model
from fairseq_divslt.text.pretrained_model import TextModelSpec
from fairseq_divslt.text.vocabulary import Vocabulary

__all__ = ["Mapper", "TextEncoder", "TextModelConfig", "build_text_model", "load_text_model"]


def build_text_model(
    cfg: TextModelConfig, spec: CorpusSpec, dictionary: Any, glosses: Vocabulary | None
) -> tuple[TextEncoder, Any]:
    """Build the encoder, which can read `glosses` if those are given, and the decoder. Nothing is downloaded."""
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
    _freeze(cfg.freeze_text, encoder, decoder)
    return encoder, decoder


def _freeze(parts: str, encoder: Any, decoder: Any) -> None:
    """Freeze `parts`, such as "embeddings,encoder:4". The embeddings of glosses are new, and always train."""
    embeddings = [*decoder.embed_tokens.parameters(), *decoder.output_projection.parameters()]
    for part in filter(None, re.split(r"[,\s]+", parts.lower())):
        if part == "embeddings":
            weights = embeddings
        elif side := re.fullmatch(r"(encoder|decoder)(?::(\d+))?", part):
            whole = encoder.transformer if side[1] == "encoder" else getattr(decoder, "transformer", decoder)
            layers = layers_of(whole)
            if side[2] and int(side[2]) > len(layers):
                raise UserError(f"--freeze-text {part}: the text model's {side[1]} has only {len(layers)} layers.")
            modules = layers[: int(side[2])] if side[2] else [whole]
            weights = list({weight for module in modules for weight in module.parameters()} - set(embeddings))
        else:
            raise UserError(
                f"--freeze-text takes embeddings, encoder, decoder, encoder:N and decoder:N, and not {part!r}."
            )
        for weight in weights:
            weight.requires_grad_(False)
