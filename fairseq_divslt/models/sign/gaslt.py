"""GASLT (Yin et al. 2023) attends only to nearby steps, and learns to make clips as alike as their sentences are."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from fairseq_divslt.compat.flags import flag
from fairseq_divslt.corpora.sign.corpus import Clip, CorpusSpec
from fairseq_divslt.decoding.decoders import Encoded
from fairseq_divslt.errors import logger
from fairseq_divslt.metrics.semantic import DEFAULT_ENCODER, embed_sentences
from fairseq_divslt.models.sign.base import ExtraLosses, mean_state, register_architecture
from fairseq_divslt.models.sign.transformer import SOFTSIGN_SIZES, DivsltConfig, DivsltModel, SoftsignEncoder


@dataclass
class GasltConfig(DivsltConfig):
    """Adds the options of GASLT's attention and of its similarity loss."""

    neighbours: int = flag(7, "places that each step attends to, in each head", least=1)
    similarity_weight: float = flag(10.0, "weight of the loss that makes clips as alike as their sentences", least=0)
    sentence_encoder: str = flag(DEFAULT_ENCODER, "Hugging Face name or folder of the model that compares sentences")


class GlossAttention(nn.Module):
    """Each query and head reads a few places around its own, each shifted by an offset that the query predicts.

    A place between two steps is their linear mix, and one beyond an end of the clip wraps around to the other end.
    """

    def __init__(self, width: int, heads: int, neighbours: int) -> None:
        super().__init__()
        self.heads, self.neighbours = heads, neighbours
        self.q_proj, self.k_proj, self.v_proj, self.out_proj = (nn.Linear(width, width) for _ in range(4))
        self.offsets = nn.Linear(width, heads * neighbours)
        nn.init.zeros_(self.offsets.weight)
        nn.init.zeros_(self.offsets.bias)

    def forward(
        self, query: Tensor, key: Tensor, value: Tensor, key_padding_mask: Tensor, **unused: Any
    ) -> tuple[Tensor, None]:
        """Attend over (steps, clips, width), as the self-attention of fairseq's encoder layer is asked to."""
        query = self.q_proj(query)
        offsets = self._by_head(self.offsets(query)).float()  # (clips, heads, steps, neighbours)
        queries, keys, values = map(self._by_head, (query, self.k_proj(key), self.v_proj(value)))
        around = torch.arange(self.neighbours, device=query.device) - self.neighbours // 2
        before = torch.arange(len(query), device=query.device)[:, None] + around + offsets.floor().long()
        lengths = (~key_padding_mask).sum(1)[:, None, None, None]
        before, after, share = before % lengths, (before + 1) % lengths, offsets - offsets.floor()

        # Mixing scores and weights gives what mixing keys and values would, without a copy of those for each place.
        scores = (queries * queries.size(3) ** -0.5 @ keys.transpose(2, 3)).float()
        weights = scores.gather(3, before).lerp(scores.gather(3, after), share).softmax(3)
        spread = torch.zeros_like(scores).scatter_add(3, before, weights * (1 - share))
        mixed = spread.scatter_add(3, after, weights * share).to(values.dtype) @ values
        return self.out_proj(mixed.permute(2, 0, 1, 3).flatten(2)), None

    def _by_head(self, x: Tensor) -> Tensor:
        return x.unflatten(2, (self.heads, -1)).permute(1, 2, 0, 3)


class GasltEncoder(SoftsignEncoder):
    """Is the Sign Language Transformer's, with gloss attention in place of each layer's self-attention."""

    def __init__(self, cfg: GasltConfig, spec: CorpusSpec) -> None:
        super().__init__(cfg, spec)
        for layer in self.layers:
            layer.self_attn = GlossAttention(cfg.embed_dim, cfg.attention_heads, cfg.neighbours)


class GasltModel(DivsltModel):
    """Adds the similarity loss."""

    _sentence_vectors: dict[str, Tensor]  # of each training clip's original sentence; no part of a checkpoint

    def prepare_extra_losses(self, clips: Sequence[Clip], device: str = "cpu") -> None:
        """Embed each training clip's original sentence with the sentence encoder, on `device`."""
        super().prepare_extra_losses(clips, device)
        if self.cfg.similarity_weight:
            texts = [clip.references[0] for clip in clips]
            logger.info("embedding %d sentences with %s", len(texts), self.cfg.sentence_encoder)
            vectors = embed_sentences(texts, self.cfg.sentence_encoder, device)
            self._sentence_vectors = dict(zip(texts, vectors, strict=True))

    def extra_losses(self, encoded: Encoded, sample: dict[str, Any]) -> ExtraLosses:
        """Add, in training, the squared gap between the cosine similarities of clips and those of their sentences."""
        losses = super().extra_losses(encoded, sample)
        if self.cfg.similarity_weight and self.training:
            clips = functional.normalize(mean_state(encoded).float(), dim=1)
            sentences = torch.stack([self._sentence_vectors[texts[0]] for texts in sample["reference_texts"]]).to(clips)
            errors = (clips @ clips.T - sentences @ sentences.T).float().square()
            copies = sample["reference_counts"]  # the mean is over the batch's other (clip, reference) pairs
            losses["similarity_loss"] = self.cfg.similarity_weight, (errors * copies).sum(1) / max(copies.sum() - 1, 1)
        return losses


_DEFAULTS = SOFTSIGN_SIZES | {"encoder_layers": 2, "decoder_layers": 2, "dropout": 0.5}
register_architecture("gaslt", GasltModel, GasltConfig, GasltEncoder, **_DEFAULTS)
