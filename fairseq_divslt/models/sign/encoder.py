"""Defines the first stages of the sign models' encoders.

A clip's *frames* become vectors in a front end. Temporal blocks turn those into fewer *steps*, and the architecture's
own layers turn the steps into the *states* that the decoder attends to.
"""

import torch
from fairseq.models import FairseqEncoder
from torch import Tensor

from fairseq_divslt.corpora.sign.corpus import CorpusSpec
from fairseq_divslt.decoding.decoders import Encoded
from fairseq_divslt.models.sign import front_ends
from fairseq_divslt.models.sign.batch_norm import NormSettings
from fairseq_divslt.models.sign.clip_maps import ClipMaps, shortened
from fairseq_divslt.models.sign.config import SignModelConfig
from fairseq_divslt.models.sign.front_end_choice import build_front_end
from fairseq_divslt.models.sign.streaming import Streaming
from fairseq_divslt.models.sign.temporal import TemporalBlocks, real_steps


def batch_settings(clip_weights: Tensor | None, training: bool, sync_batch_norm: bool) -> NormSettings:
    """Say how a pass gathers its batch statistics, in which each clip counts `clip_weights` times."""
    synchronised = sync_batch_norm and training and torch.distributed.is_initialized()
    if not training or (clip_weights is not None and not synchronised and len(clip_weights.unique()) == 1):
        clip_weights = None  # they would change nothing, and torch's own BatchNorm is faster
    return NormSettings(clip_weights, synchronised)


class SignEncoder(FairseqEncoder):
    """Brings any input to steps of width --embed-dim. An architecture says how to `encode` those."""

    def __init__(self, cfg: SignModelConfig, spec: CorpusSpec) -> None:
        super().__init__(None)
        self._sync_batch_norm = cfg.sync_batch_norm
        self.front_end = self.build_front_end(cfg, spec)
        self.temporal = self.build_temporal(cfg, spec)
        self.streaming = Streaming.build(cfg, spec, self.temporal)

    def build_front_end(self, cfg: SignModelConfig, spec: CorpusSpec) -> front_ends.FrontEnd:
        """Build what reads one frame, or gloss, of the corpus's input."""
        return build_front_end(cfg, spec, cfg.points)

    def build_temporal(self, cfg: SignModelConfig, spec: CorpusSpec) -> TemporalBlocks | None:
        """Build what brings the front end's vectors to fewer steps of width --embed-dim. Glosses need nothing."""
        return None if spec.glosses else TemporalBlocks(self.front_end.width, cfg.embed_dim, cfg.temporal_blocks)

    def forward(
        self, src_tokens: Tensor, src_lengths: Tensor, clip_weights: Tensor | None = None, ended: Tensor | None = None
    ) -> Encoded:
        """Encode (clips, frames, ...), padded at the end. A clip counts `clip_weights` times in batch statistics.

        `ended` is false for a clip of which only the start has arrived.
        """
        settings = batch_settings(clip_weights, self.training, self._sync_batch_norm)
        frames = src_tokens[real_steps(src_lengths, src_tokens.size(1))]
        if self.front_end.reads_clips:
            steps, lengths = self.front_end(ClipMaps(frames, src_lengths), settings)
            return self.encode_vectors(steps, lengths, settings, ended)
        return self.encode_vectors(self.read_frames(frames, src_lengths, settings), src_lengths, settings, ended)

    def read_frames(self, frames: Tensor, lengths: Tensor, settings: NormSettings) -> Tensor:
        """Return the front end's vector for each of `frames`, which lie end to end, in clips of these `lengths`."""
        return self.front_end(frames, settings.for_rows(lengths))

    def encode_vectors(
        self, steps: Tensor, lengths: Tensor, settings: NormSettings, ended: Tensor | None = None
    ) -> Encoded:
        """Encode the front end's vectors, which are laid end to end for clips of these `lengths`."""
        if self.temporal is not None:
            steps, lengths = self.temporal(steps, lengths, settings)
        real = real_steps(lengths, int(lengths.max()))
        x = steps.new_zeros(*real.shape, steps.size(1)).masked_scatter(real[:, :, None], steps)
        return self.encode(*self.streaming.mark_end(x, real, ended)) if self.streaming else self.encode(x, real)

    def encode(self, x: Tensor, real: Tensor) -> Encoded:
        """Turn `x` (clips, steps, width) into states. `real` is false at padding, which must change nothing."""
        raise NotImplementedError

    def output_lengths(self, frames: Tensor) -> Tensor:
        """Return how many states clips with these numbers of `frames` give."""
        steps = shortened(frames, self.front_end.stride)
        steps = steps if self.temporal is None else self.temporal.output_lengths(steps)
        return steps + 1 if self.streaming and self.streaming.end is not None else steps

    @property
    def frames_per_step(self) -> int:
        """The number of frames k by which states advance: state s stands for the frames from s * k to (s + 1) * k."""
        frames = 1 << 20  # so many that what is rounded at a clip's end counts for nothing
        return round(frames / int(self.output_lengths(torch.tensor([frames]))))

    def reorder_encoder_out(self, encoder_out: Encoded, new_order: Tensor) -> Encoded:
        """Return the encodings of the clips at the positions `new_order`, which may repeat."""
        axes = {"encoder_out": 1, "encoder_padding_mask": 0, "final_states": 1}
        return {
            key: [encoder_out[key][0].index_select(axis, new_order)] for key, axis in axes.items() if key in encoder_out
        }
