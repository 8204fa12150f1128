"""Builds a text model that starts at random, from fairseq's Transformer."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import torch
from fairseq.models.transformer import TransformerEncoderBase
from torch import Tensor, nn

from fairseq_divslt.models.sign.text_model.config import TextModelConfig
from fairseq_divslt.models.sign.text_model.encoder import TextEncoder
from fairseq_divslt.models.sign.transformer import DivsltDecoder, DivsltModel
from fairseq_divslt.text.vocabulary import EOS, PAD, Vocabulary


class ScratchDecoder(DivsltDecoder):
    """Is the DivSLT model's decoder, with the method that a text model's has."""

    def parts(self) -> tuple[nn.Module, Sequence[nn.Module]]:
        """Return the module that holds the Transformer, and its layers, lowest first."""
        return self, list(self.layers)


class ScratchEncoder(TextEncoder):
    """Runs fairseq's Transformer encoder, of the `decoder`'s sizes and with its embeddings."""

    def __init__(self, cfg: TextModelConfig, decoder: ScratchDecoder, glosses: Vocabulary | None) -> None:
        super().__init__(cfg, cfg.embed_dim, decoder.dictionary.vocabulary, glosses)
        config = deepcopy(decoder.cfg)
        config.encoder.layers = cfg.encoder_layers
        config.max_source_positions = self.max_states = max(cfg.max_frames + 1, cfg.max_target_positions)
        self.transformer = TransformerEncoderBase(config, decoder.dictionary, decoder.embed_tokens)

    def embed(self, tokens: Tensor) -> Tensor:
        """Return the embeddings of pieces, at unit size."""
        return self.transformer.embed_tokens(tokens) * self.transformer.embed_scale

    def run_layers(self, x: Tensor, real: Tensor) -> Tensor:
        """Turn embeddings into states. fairseq takes the padding from tokens, and scales the embeddings itself."""
        tokens = torch.where(real, EOS, PAD)
        return self.transformer(tokens, token_embeddings=x / self.transformer.embed_scale)["encoder_out"][0]

    def parts(self) -> tuple[nn.Module, Sequence[nn.Module]]:
        """Return the module that holds the Transformer, and its layers, lowest first."""
        return self.transformer, list(self.transformer.layers)


def build_from_scratch(cfg: TextModelConfig, dictionary: Any, glosses: Vocabulary | None) -> tuple[TextEncoder, Any]:
    """Build the encoder and the decoder, of the sizes in `cfg`."""
    plain = DivsltModel.build_decoder(cfg, dictionary)
    decoder = ScratchDecoder(plain.cfg, dictionary, plain.embed_tokens)
    return ScratchEncoder(cfg, decoder, glosses), decoder
