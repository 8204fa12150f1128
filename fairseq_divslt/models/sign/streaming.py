"""What a sign model needs to translate while its source arrives.

With `--streaming` the encoder is *causal*: it takes its steps in *blocks*, and a state depends on no later block. With
`--prefix-share` any encoder also trains on the starts of clips. Either way it is told when its source has ended.
"""

import logging
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from fairseq_divslt.corpora.sign.corpus import CorpusSpec
from fairseq_divslt.corpora.sign.prefixes import SourceArrival
from fairseq_divslt.errors import UserError
from fairseq_divslt.models.sign.config import SignModelConfig
from fairseq_divslt.models.sign.temporal import TemporalBlocks

logger = logging.getLogger(__name__)

_CAUSAL = ("divslt_base", "divslt_tiny", "sign_graph", "sign_transformer")
_ON_PREFIXES = (*_CAUSAL, "gaslt", "nslt", "tspnet")
_USUAL_PREFIX_SHARE = 0.5


def prefix_share(cfg: SignModelConfig) -> float:
    """Return the share of training items that are prefixes."""
    return _USUAL_PREFIX_SHARE * cfg.streaming if cfg.prefix_share is None else cfg.prefix_share


def check_streaming(cfg: SignModelConfig, spec: CorpusSpec) -> None:
    """Refuse options that the architecture or the corpus cannot follow, or that would have no effect."""
    usual = SignModelConfig.stream_block, SignModelConfig.stream_context
    if not cfg.streaming and (cfg.stream_block, cfg.stream_context) != usual:
        raise UserError("--stream-block and --stream-context need --streaming.")
    if not prefix_share(cfg) and cfg.prefix_target != "proportional":
        raise UserError("--prefix-target needs a --prefix-share above 0.")
    if not cfg.streaming and not prefix_share(cfg):
        return
    given, able = ("--streaming", _CAUSAL) if cfg.streaming else ("--prefix-share", _ON_PREFIXES)
    if cfg._name not in able:
        raise UserError(
            f"{given} needs --arch {', '.join(able[:-1])} or {able[-1]}. Leave it out: {cfg._name} then translates a "
            "stream by encoding all of it again whenever it has grown."
        )
    if spec.input == "pose" and spec.skeleton is None:
        raise UserError(f"{given} needs the names of the points, which this corpus lacks. Prepare the data again.")


class Streaming(nn.Module):
    """Holds what an encoder needs for a source that is still arriving.

    The signal that a source of frames has ended is one more step, the learned vector `end`. Glosses end in the token
    that ends a sentence, which a prefix lacks. With --streaming, the encoder's `temporal` blocks are made causal.
    """

    settings: Tensor

    def __init__(self, cfg: Any, spec: CorpusSpec, temporal: TemporalBlocks | None) -> None:
        super().__init__()
        self.causal, self.block, self.context = cfg.streaming, cfg.stream_block, cfg.stream_context
        self.end = None if spec.glosses else nn.Parameter(torch.randn(cfg.embed_dim))
        block = self.block if self.causal else 1
        if temporal and self.causal:
            temporal.causal, block = True, block * 2 ** len(temporal.convolutions)
        self.arrival = SourceArrival(self.causal, block, prefix_share(cfg), cfg.prefix_target == "whole")
        # They are kept among the weights, since fairseq-train takes a resumed model's options from the command line.
        self.register_buffer("settings", torch.tensor([self.causal, self.block, self.context]))

    def mark_end(self, x: Tensor, real: Tensor, ended: Tensor | None) -> tuple[Tensor, Tensor]:
        """Append `end` to the steps `x` (clips, steps, width) of the clips that have `ended`: by default, to all."""
        if self.end is None:
            return x, real
        lengths = real.sum(1, keepdim=True)
        new_lengths = lengths + (1 if ended is None else ended[:, None])
        places = torch.arange(int(new_lengths.max()), device=x.device)
        is_end = (places == lengths) & (places < new_lengths)
        x = functional.pad(x, (0, 0, 0, len(places) - x.size(1)))
        return x + is_end[:, :, None] * self.end.to(x.dtype), places < new_lengths

    def links(self, queries: Tensor, keys: Tensor) -> Tensor:
        """Return (queries, keys), true where the step of one number may attend to that of the other."""
        start = queries[:, None] - queries[:, None] % self.block
        return (start - self.context <= keys) & (keys < start + self.block)


def match_checkpoint(streaming: Streaming | None, state_dict: dict[str, Any], prefix: str) -> None:
    """Let a model start to stream from the weights of one that does not. Refuse the reverse, which is a slip."""
    stored = state_dict.get(f"{prefix}.settings")
    causal, block, context = (0, 0, 0) if stored is None else stored.tolist()
    flags = f"--streaming --stream-block {block} --stream-context {context}" if causal else "--prefix-share"
    if stored is not None and (streaming is None or causal > streaming.causal):
        raise UserError(f"the checkpoint was trained with {flags}. Give that again.")
    if streaming is None:
        return
    if causal and (block, context) != (streaming.block, streaming.context):
        logger.warning("the checkpoint was trained with %s, which now changes", flags)
    for name, value in streaming.state_dict().items():
        state_dict.setdefault(f"{prefix}.{name}", value)
    state_dict[f"{prefix}.settings"] = streaming.settings
