"""Defines the first stages of the sign models' encoders, and what they need to read a source that is still arriving.

A clip's *frames* become vectors in a front end. Temporal blocks turn those into fewer *steps*, and the architecture's
own layers turn the steps into the *states* that the decoder attends to.

With `--streaming` the encoder is *causal*: it takes its steps in *blocks*, and a state depends on no later block. With
`--prefix-share` any encoder also trains on the starts of clips. Either way it is told when its source has ended.
"""

from typing import Any

import torch
from fairseq.models import FairseqEncoder
from torch import Tensor, nn
from torch.nn import functional

from fairseq_divslt.corpora.sign.corpus import CorpusSpec
from fairseq_divslt.corpora.sign.dataset import SourceArrival
from fairseq_divslt.decoding.decoders import Encoded
from fairseq_divslt.errors import UserError, logger
from fairseq_divslt.models.sign import front_ends
from fairseq_divslt.models.sign.batch_norm import NormSettings
from fairseq_divslt.models.sign.config import SignModelConfig
from fairseq_divslt.models.sign.points import choose_points, skeleton_for
from fairseq_divslt.models.sign.s3d import S3d, VideoS3d, load_s3d
from fairseq_divslt.models.sign.temporal import ClipMaps, TemporalBlocks, real_steps, shortened

CAUSAL = ("divslt_base", "divslt_tiny", "sign_graph", "sign_transformer")
_ON_PREFIXES = (*CAUSAL, "gaslt", "nslt", "tspnet")
_USUAL_PREFIX_SHARE = 0.5
_CLIP_AXES = {"encoder_out": 1, "encoder_padding_mask": 0, "final_states": 1, "head_states": 1, "step_padding": 0}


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
    given, able = ("--streaming", CAUSAL) if cfg.streaming else ("--prefix-share", _ON_PREFIXES)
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


def build_front_end(cfg: Any, spec: CorpusSpec, points: str) -> front_ends.FrontEnd:
    """Build what reads the frames, or glosses, of the input `spec`. `points` is a choice as --points takes it."""
    if points != "all":
        skeleton = skeleton_for("--points", spec)
        values = skeleton.values_per_point
        columns = [values * point + value for point in choose_points(skeleton, points) for value in range(values)]
        return front_ends.Features(values * len(skeleton), columns)
    if spec.glosses:
        return front_ends.Glosses(len(spec.glosses), cfg.embed_dim)
    if spec.feature_size:
        return front_ends.Features(spec.feature_size)
    if cfg.cnn == "s3d":
        if cfg.streaming:
            raise UserError("S3D looks at later frames, which --streaming forbids. Give another --cnn.")
        return VideoS3d()
    cnn = front_ends.ResNet18() if cfg.cnn == "resnet18" else front_ends.SmallCnn(cfg.embed_dim)
    cnn.slice_frames = cfg.cnn_slice
    return cnn


def load_front_end(front_end: Any, cfg: Any) -> None:
    """Fetch the weights that `front_end` starts from, if it is a pretrained network."""
    if isinstance(front_end, VideoS3d | S3d):
        load_s3d(front_end, cfg.pretrained_s3d)
        return
    if cfg.pretrained_s3d.lower() not in ("", "none") and "s3d" not in (cfg.cnn, getattr(cfg, "pose_network", "")):
        raise UserError("--pretrained-s3d has no effect without --cnn s3d. Give that too, or leave it out.")
    if isinstance(front_end, front_ends.ResNet18) and cfg.pretrained_cnn.lower() != "none":
        front_end.load_pretrained(cfg.pretrained_cnn, hint="Or train it from scratch with --pretrained-cnn none.")


class ClipEncoder(FairseqEncoder):
    """Is what the encoders of all sign models share."""

    def __init__(self, cfg: SignModelConfig) -> None:
        super().__init__(None)
        self._sync_batch_norm = cfg.sync_batch_norm
        self.streaming: Streaming | None = None

    def batch_settings(self, clip_weights: Tensor | None) -> NormSettings:
        """Say how a pass gathers its batch statistics, in which each clip counts `clip_weights` times."""
        synchronised = self._sync_batch_norm and self.training and torch.distributed.is_initialized()
        if not self.training or (clip_weights is not None and not synchronised and len(clip_weights.unique()) == 1):
            clip_weights = None  # they would change nothing, and torch's own BatchNorm is faster
        return NormSettings(clip_weights, synchronised)

    @property
    def frames_per_step(self) -> int:
        """The number of frames k by which `output_lengths` grows: step s stands for the frames s * k to (s + 1) * k."""
        frames = 1 << 20  # so many that what is rounded at a clip's end counts for nothing
        return round(frames / int(self.output_lengths(torch.tensor([frames]))))

    def reorder_encoder_out(self, encoder_out: Encoded, new_order: Tensor) -> Encoded:
        """Return the encodings of the clips at the positions `new_order`, which may repeat."""
        keys = encoder_out.keys() & _CLIP_AXES
        return {key: [x.index_select(_CLIP_AXES[key], new_order) for x in encoder_out[key]] for key in keys}


class SignEncoder(ClipEncoder):
    """Brings any input to steps of width --embed-dim. An architecture says how to `encode` those."""

    def __init__(self, cfg: SignModelConfig, spec: CorpusSpec) -> None:
        super().__init__(cfg)
        self.front_end = self.build_front_end(cfg, spec)
        self.temporal = self.build_temporal(cfg, spec)
        if cfg.streaming or prefix_share(cfg):
            self.streaming = Streaming(cfg, spec, self.temporal)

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
        settings = self.batch_settings(clip_weights)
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
        clips = ClipMaps(steps, lengths)
        x, real = clips.padded(), clips.real()
        return self.encode(*self.streaming.mark_end(x, real, ended)) if self.streaming else self.encode(x, real)

    def encode(self, x: Tensor, real: Tensor) -> Encoded:
        """Turn `x` (clips, steps, width) into states. `real` is false at padding, which must change nothing."""
        raise NotImplementedError

    def output_lengths(self, frames: Tensor) -> Tensor:
        """Return how many states clips with these numbers of `frames` give."""
        steps = shortened(frames, self.front_end.stride)
        steps = steps if self.temporal is None else self.temporal.output_lengths(steps)
        return steps + 1 if self.streaming and self.streaming.end is not None else steps
