"""The DivSLT model has temporal blocks and a pre-norm Transformer. Most other architectures change only its encoder."""

from dataclasses import dataclass
from typing import Any

import torch
from fairseq.models.transformer import Embedding, TransformerConfig, TransformerDecoderBase, TransformerEncoderBase
from fairseq.modules import PositionalEmbedding
from fairseq.modules.transformer_layer import TransformerEncoderLayerBase
from torch import Tensor, nn

from fairseq_divslt.compat.flags import choice, flag
from fairseq_divslt.corpora.sign.corpus import CorpusSpec
from fairseq_divslt.decoding.decoders import Decoder, Encoded
from fairseq_divslt.decoding.transformer import TransformerDecoder
from fairseq_divslt.errors import UserError
from fairseq_divslt.models.sign.base import SignDecoder, SignModel, register_architecture
from fairseq_divslt.models.sign.config import SignModelConfig
from fairseq_divslt.models.sign.encoder import SignEncoder
from fairseq_divslt.models.sign.temporal import TemporalBlocks
from fairseq_divslt.text.vocabulary import EOS, PAD

SOFTSIGN_SIZES = {"embed_dim": 512, "ffn_embed_dim": 2048, "temporal_blocks": 0, "positions": "sinusoidal"}


@dataclass
class DivsltConfig(SignModelConfig):
    """Adds a Transformer's options to those that all sign models have."""

    ffn_embed_dim: int = flag(4096, "width of the feed-forward layers", least=1)
    attention_heads: int = flag(8, "number of attention heads", least=1)
    positions: str = choice("learned", ("learned", "sinusoidal"), "kind of position embeddings")
    activation_fn: str = choice("relu", ("relu", "gelu"), "activation of the feed-forward layers")
    layernorm_embedding: bool = flag(False, "apply a layer norm to the encoder's and the decoder's input")


class DivsltEncoder(SignEncoder):
    """Runs Transformer layers over a clip's steps."""

    def __init__(self, cfg: DivsltConfig, spec: CorpusSpec) -> None:
        super().__init__(cfg, spec)
        self._positions = cfg.max_frames
        self.embed_positions = PositionalEmbedding(cfg.max_frames, cfg.embed_dim, PAD, cfg.positions == "learned")
        self.layernorm_embedding = nn.LayerNorm(cfg.embed_dim) if cfg.layernorm_embedding else nn.Identity()
        self.dropout = nn.Dropout(cfg.dropout)
        layer_config = _fairseq_config(cfg)
        self.layers = nn.ModuleList(TransformerEncoderLayerBase(layer_config) for _ in range(cfg.encoder_layers))
        self.layer_norm = nn.LayerNorm(cfg.embed_dim)

    def encode(self, x: Tensor, real: Tensor) -> Encoded:
        """Add position embeddings to the steps, and let each attend to all others or, if causal, to some."""
        steps = torch.arange(x.size(1), device=x.device)
        links = self.streaming.links(steps, steps) if self.streaming and self.streaming.causal else None
        positions = self.positions_at(steps) if self.streaming else self.positions(real)
        return {"encoder_out": [self.attend(x + positions, real, links)], "encoder_padding_mask": [~real]}

    def positions_at(self, steps: Tensor) -> Tensor:
        """Return the position embeddings of the `steps` with these numbers. All past --max-frames share the last."""
        table = self.positions(steps.new_ones(1, self._positions, dtype=torch.bool))[0]
        return table[steps.clamp(max=self._positions - 1)]

    def positions(self, real: Tensor) -> Tensor:
        """Return the position embeddings (clips, steps, width), which are zero where `real` marks padding."""
        return self.embed_positions(torch.where(real, EOS, PAD))

    def attend(self, x: Tensor, real: Tensor, links: Tensor | None = None) -> Tensor:
        """Map (clips, steps, width) to (steps, clips, width). `links` (steps, steps) says which may see which."""
        x = self.dropout(self.layernorm_embedding(x)).transpose(0, 1)
        for layer in self.layers:
            x = layer(x, ~real, None if links is None else (~links).to(x.dtype))
        return self.layer_norm(x)


class SoftsignEncoder(DivsltEncoder):
    """Is the Sign Language Transformer's (Camgöz et al. 2020): Linear, BatchNorm and softsign embed each frame."""

    def build_temporal(self, cfg: SignModelConfig, spec: CorpusSpec) -> TemporalBlocks:
        """Build the embedding of each frame, after any temporal blocks. Glosses pass through the embedding too."""
        blocks = 0 if spec.glosses else cfg.temporal_blocks
        return TemporalBlocks(self.front_end.width, cfg.embed_dim, blocks, nn.Softsign)


class DivsltDecoder(TransformerDecoderBase, SignDecoder):
    """Is fairseq's Transformer decoder."""

    def start_decoding(self, encoded: Encoded, temperature: float = 1.0, attention_layer: int | None = None) -> Decoder:
        return TransformerDecoder(self, encoded, temperature, attention_layer=attention_layer)


class DivsltModel(SignModel):
    """Joins an encoder to fairseq's Transformer decoder."""

    @classmethod
    def build_decoder(cls, cfg: DivsltConfig, dictionary: Any) -> DivsltDecoder:
        """Build fairseq's Transformer decoder, whose input and output share their embeddings."""
        return DivsltDecoder(_fairseq_config(cfg), dictionary, Embedding(len(dictionary), cfg.embed_dim, PAD))

    def build_text_encoder(self, layers: int) -> TransformerEncoderBase:
        """Build fairseq's Transformer encoder of sentences, for pre-training."""
        config, dictionary = _fairseq_config(self.cfg), self.decoder.dictionary
        config.encoder.layers, config.max_source_positions = layers, self.cfg.max_target_positions
        encoder = TransformerEncoderBase(config, dictionary, Embedding(len(dictionary), self.cfg.embed_dim, PAD))
        if mbart := self.open_mbart():
            mbart.start_text_encoder(encoder, encoder.embed_tokens)
        return encoder


def _fairseq_config(cfg: DivsltConfig) -> TransformerConfig:
    if cfg.embed_dim % cfg.attention_heads:
        raise UserError(f"--embed-dim {cfg.embed_dim} is no multiple of --attention-heads {cfg.attention_heads}.")
    config = TransformerConfig(
        dropout=cfg.dropout,
        activation_fn=cfg.activation_fn,
        share_decoder_input_output_embed=True,
        layernorm_embedding=cfg.layernorm_embedding or cfg.mbart_init == "decoder",
        max_target_positions=cfg.max_target_positions,
        adaptive_softmax_cutoff=None,
    )
    for side in (config.encoder, config.decoder):
        side.embed_dim, side.ffn_embed_dim, side.attention_heads = cfg.embed_dim, cfg.ffn_embed_dim, cfg.attention_heads
        side.normalize_before, side.learned_pos = True, cfg.positions == "learned"
    config.decoder.layers = cfg.decoder_layers
    config.decoder.input_dim = config.decoder.output_dim = cfg.embed_dim
    return config


_TINY = {"embed_dim": 128, "ffn_embed_dim": 512, "attention_heads": 4, "encoder_layers": 2, "decoder_layers": 2}
_TINY_INPUT = {"positions": "sinusoidal", "cnn": "small", "frame_size": 32, "cnn_slice": 0}
register_architecture("divslt_base", DivsltModel, DivsltConfig, DivsltEncoder)
register_architecture("divslt_tiny", DivsltModel, DivsltConfig, DivsltEncoder, **_TINY, **_TINY_INPUT)
register_architecture("sign_transformer", DivsltModel, DivsltConfig, SoftsignEncoder, **SOFTSIGN_SIZES)
