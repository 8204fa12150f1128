"""The heads, which turn a stream's output into states, and the CTC layers that recognise glosses from those."""

from collections.abc import Sequence
from typing import Any

import torch
from fairseq.modules import SinusoidalPositionalEmbedding
from torch import Tensor, nn
from torch.nn import functional

from fairseq_divslt.decoding.decoders import Encoded
from fairseq_divslt.models.sign.batch_norm import NormSettings, WeightedBatchNorm
from fairseq_divslt.models.sign.clip_maps import ClipMaps
from fairseq_divslt.models.sign.ctc import GlossCtc, mean_log_probs, step_log_probs
from fairseq_divslt.models.sign.s3d import normalise
from fairseq_divslt.text.vocabulary import Vocabulary


class Head(nn.Module):
    """Projects each step to --head-dim and adds its position. Two residual convolutions over 3 steps follow."""

    def __init__(self, cfg: Any, inputs: int) -> None:
        super().__init__()
        width, inner = cfg.head_dim, cfg.head_ffn_dim
        self.projection, self.norm = nn.Linear(inputs, width, bias=False), WeightedBatchNorm(width)
        self.inner_norm, self.output_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.widen, self.narrow = nn.Conv1d(width, inner, 3, padding=1), nn.Conv1d(inner, width, 3, padding=1)
        self.dropout = nn.Dropout(cfg.head_dropout)

    def forward(self, vectors: ClipMaps, settings: NormSettings) -> Tensor:
        """Return the states (steps, clips, --head-dim). Those at padding mean nothing."""
        x = normalise(self.norm, vectors.with_rows(self.projection(vectors.rows)), settings).padded()
        x = self.dropout(x + SinusoidalPositionalEmbedding.get_embedding(*x.shape[1:]).to(x))
        real = vectors.real()[:, None]
        inner = self.dropout(self.widen(self.inner_norm(x).transpose(1, 2) * real).relu())
        return self.output_norm(x + self.dropout(self.narrow(inner * real)).transpose(1, 2)).transpose(0, 1)


class HeadsCtc(GlossCtc):
    """Gives each of the named `heads` a CTC layer. The model recognises by the mean of their probabilities.

    It reads `head_states`, in the order of `heads`, and `step_padding` from the encoder's output.
    """

    def __init__(self, width: int, glosses: Vocabulary, heads: Sequence[str]) -> None:
        super().__init__(width, glosses)
        self.output = nn.ModuleDict({name: nn.Linear(width, len(glosses)) for name in heads})  # type: ignore[assignment]

    def head_log_probs(self, encoded: Encoded) -> list[Tensor]:
        """Return each head's log-probabilities (clips, steps, symbols)."""
        pairs = zip(self.output.children(), encoded["head_states"], strict=True)
        return [step_log_probs(layer(states), encoded["step_padding"][0]) for layer, states in pairs]

    def log_probs(self, encoded: Encoded) -> Tensor:
        """Return the logarithm of the heads' mean probabilities."""
        return mean_log_probs(self.head_log_probs(encoded))

    def forward(self, encoded: Encoded, glosses: Sequence[str]) -> Tensor:
        """Return each clip's CTC loss, summed over the heads."""
        padding = encoded["step_padding"][0]
        return torch.stack([self.loss(lprobs, padding, glosses) for lprobs in self.head_log_probs(encoded)]).sum(0)

    def distillation_loss(self, encoded: Encoded) -> Tensor:
        """Return each clip's divergence from the heads' mean prediction to each head's, summed over steps and heads.

        That mean is the teacher, and gets no gradient. At padding, all heads agree.
        """
        heads = self.head_log_probs(encoded)
        teacher = mean_log_probs(heads).detach()
        losses = [functional.kl_div(lprobs, teacher, reduction="none", log_target=True) for lprobs in heads]
        return torch.stack(losses).sum((0, 2, 3))
