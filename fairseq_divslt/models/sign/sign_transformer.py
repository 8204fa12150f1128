"""The Sign Language Transformer (Camgöz et al. 2020): each frame is embedded alone, by Linear, BatchNorm, softsign."""

from typing import Any

from torch import nn

from fairseq_divslt.corpora.sign.corpus import CorpusSpec
from fairseq_divslt.models.sign.base import SignEncoder, SignModelConfig, register_architecture
from fairseq_divslt.models.sign.temporal import TemporalBlocks
from fairseq_divslt.models.sign.transformer import DivsltConfig, DivsltEncoder, DivsltModel

SIZES = {"embed_dim": 512, "ffn_embed_dim": 2048, "temporal_blocks": 0, "positions": "sinusoidal"}


class SoftsignEncoder(DivsltEncoder):
    def build_temporal(self, cfg: SignModelConfig, spec: CorpusSpec) -> TemporalBlocks:
        blocks = 0 if spec.glosses else cfg.temporal_blocks
        return TemporalBlocks(self.front_end.width, cfg.embed_dim, blocks, nn.Softsign)


class SignTransformerModel(DivsltModel):
    @classmethod
    def build_encoder(cls, cfg: Any, spec: CorpusSpec) -> SignEncoder:
        return SoftsignEncoder(cfg, spec)


register_architecture("sign_transformer", SignTransformerModel, DivsltConfig, **SIZES)
