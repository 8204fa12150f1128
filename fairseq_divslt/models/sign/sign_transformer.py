"""The Sign Language Transformer (Camgöz et al. 2020) embeds each frame alone, by Linear, BatchNorm and softsign."""

from typing import Any

from torch import nn

from fairseq_divslt.corpora.sign.corpus import CorpusSpec
from fairseq_divslt.models.sign.base import SignEncoder, SignModelConfig, register_architecture
from fairseq_divslt.models.sign.temporal import TemporalBlocks
from fairseq_divslt.models.sign.transformer import DivsltConfig, DivsltEncoder, DivsltModel

SIZES = {"embed_dim": 512, "ffn_embed_dim": 2048, "temporal_blocks": 0, "positions": "sinusoidal"}


class SoftsignEncoder(DivsltEncoder):
    """Is the DivSLT model's encoder, with softsign as the last activation before the Transformer."""

    def build_temporal(self, cfg: SignModelConfig, spec: CorpusSpec) -> TemporalBlocks:
        """Build the embedding of each frame, after any temporal blocks. Glosses pass through the embedding too."""
        blocks = 0 if spec.glosses else cfg.temporal_blocks
        return TemporalBlocks(self.front_end.width, cfg.embed_dim, blocks, nn.Softsign)


class SignTransformerModel(DivsltModel):
    """Joins that encoder to the DivSLT model's decoder."""

    @classmethod
    def build_encoder(cls, cfg: Any, spec: CorpusSpec) -> SignEncoder:
        """Build the encoder that ends its embedding in softsign."""
        return SoftsignEncoder(cfg, spec)


register_architecture("sign_transformer", SignTransformerModel, DivsltConfig, **SIZES)
