"""The visual half of a gloss-based system: one or two streams, with their heads, CTC layers and pyramids.

A stream is S3D on video or on heat maps, or any front end of single frames with convolutions over time. Its four blocks
have `widths`, and `strides` in time. They give pictures if it `is_spatial`, and otherwise vectors. By a *lateral
connection*, each of two streams adds what it has found to the other, after a block.
"""

import math
from collections.abc import Sequence
from functools import partial
from itertools import islice
from typing import Any

import torch
from fairseq.modules import SinusoidalPositionalEmbedding
from torch import Tensor, nn
from torch.nn import functional

from fairseq_divslt.corpora.sign.corpus import CorpusSpec
from fairseq_divslt.decoding.decoders import Encoded
from fairseq_divslt.errors import UserError
from fairseq_divslt.media.poses.skeleton import Skeleton
from fairseq_divslt.models.sign import s3d
from fairseq_divslt.models.sign.batch_norm import NormSettings, WeightedBatchNorm
from fairseq_divslt.models.sign.ctc import GlossCtc, mean_log_probs, step_log_probs
from fairseq_divslt.models.sign.encoder import build_front_end
from fairseq_divslt.models.sign.front_ends import FrontEnd
from fairseq_divslt.models.sign.graph import PoseGraph
from fairseq_divslt.models.sign.points import choose_points, skeleton_for
from fairseq_divslt.models.sign.temporal import ClipMaps
from fairseq_divslt.text.vocabulary import Vocabulary

BLOCKS = 4
JOINT = "joint"  # the name of the head that reads both streams. The other heads have their inputs' names.
_SIDE = 4.0  # of the square that a heat map shows, in shoulder widths. Its centre lies between the shoulders.
_SIGMA = 8 / 224  # as a share of that side: 8 pixels of a video frame
_HALVING_ORDER = (0, 3, 2, 1)  # the blocks that --temporal-blocks makes halve the frame rate; the first two as in S3D
_STEPS = 7  # the length in time of a lateral connection's convolution
_LOWER_BLOCKS = (2, 1)  # of a pyramid, from the top down


class HeatMaps(nn.Module):
    """Draws each of the `points` of `skeleton` as a blurred spot in a map of its own, `size` pixels square."""

    points: Tensor

    def __init__(self, skeleton: Skeleton, points: Sequence[int], size: int) -> None:
        super().__init__()
        self._values_per_point, self._size = skeleton.values_per_point, size
        self.register_buffer("points", torch.tensor(points))

    def forward(self, poses: Tensor) -> Tensor:
        """Map (frames, all points * values) to (frames, points, size, size), in float32.

        A map is a Gaussian that is 1 at its point. That of a point which is not seen is all 0.
        """
        chosen = poses.float().unflatten(1, (-1, self._values_per_point)).index_select(1, self.points)
        centres = (torch.arange(self._size, device=poses.device) + 0.5) / self._size - 0.5
        across, down = torch.exp(-0.5 * ((centres - chosen[..., :2, None] / _SIDE) / _SIGMA).square()).unbind(2)
        return (down * chosen[..., -1:])[..., :, None] * across[..., None, :]


class S3dStream(nn.Module):
    """Reads video with S3D or, given `heat_maps`, poses with each point drawn in a channel of its own."""

    widths, strides, is_spatial = s3d.WIDTHS, s3d.STRIDES, True

    def __init__(self, heat_maps: HeatMaps | None = None) -> None:
        super().__init__()
        self.heat_maps = heat_maps
        self.s3d: Any = s3d.S3d(len(heat_maps.points)) if heat_maps else s3d.VideoS3d()

    def first_input(self, frames: Tensor) -> Tensor:
        """Turn the clips' frames, laid end to end, into pictures. Heat maps get the scale of pixels: from -1 to 1."""
        if self.heat_maps is None:
            return self.s3d.pictures(frames)
        return self.heat_maps(frames).mul_(2).sub_(1).to(next(self.s3d.parameters()).dtype)

    def block(self, index: int) -> nn.Module:
        """Return the block with this `index`, from 0. It maps `ClipMaps` and the clips' `NormSettings` to new maps."""
        return (self.s3d if self.heat_maps else self.s3d.network).block(index)


class _TimeBlock(nn.Module):
    """Is a convolution over 3 steps, BatchNorm and ReLU, and with a `stride` of 2 a max-pool.

    The first block has the stream's `front_end` before it. The others add their result to their input.
    """

    def __init__(self, width: int, stride: int, front_end: FrontEnd | None = None) -> None:
        super().__init__()
        self.front_end, self._stride = front_end, stride
        self.convolution = nn.Conv1d(front_end.width if front_end else width, width, 3, padding=1, bias=False)
        self.norm = WeightedBatchNorm(width)

    def forward(self, maps: ClipMaps, settings: NormSettings) -> ClipMaps:
        if self.front_end:
            maps = maps.with_rows(self.front_end(maps.rows, settings.for_rows(maps.lengths)))
        change = s3d.normalise(self.norm, maps.over_time(self.convolution), settings)
        maps = change if self.front_end else maps.with_rows(maps.rows + change.rows)
        if self._stride == 1:
            return maps
        return maps.over_time(partial(functional.max_pool1d, kernel_size=2, ceil_mode=True), 2, -math.inf)


class FrameStream(nn.Module):
    """Reads each frame with `front_end`, and then convolves over time. `halvings` of its blocks halve the rate."""

    is_spatial = False

    def __init__(self, front_end: FrontEnd, width: int, halvings: int) -> None:
        super().__init__()
        self.widths = [width] * BLOCKS
        self.strides = [2 if index in _HALVING_ORDER[:halvings] else 1 for index in range(BLOCKS)]
        later = [_TimeBlock(width, stride) for stride in self.strides[1:]]
        self.blocks = nn.ModuleList([_TimeBlock(width, self.strides[0], front_end), *later])

    def block(self, index: int) -> nn.Module:
        """Return a block of convolution. The first includes the front end."""
        return self.blocks[index]


InputStream = S3dStream | FrameStream


def build_stream(cfg: Any, spec: CorpusSpec) -> InputStream:
    """Build the stream that the options `cfg` choose for the one input that `spec` describes."""
    network = {"video": cfg.cnn, "pose": cfg.pose_network}.get(spec.input)
    if network == "s3d" and cfg.temporal_blocks != 2:
        raise UserError("S3D halves the frame rate twice. Give --temporal-blocks 2, or another network.")
    if spec.input != "pose" and network == "s3d":
        return S3dStream()
    if network not in ("s3d", "graph"):
        front_end = build_front_end(cfg, spec, cfg.points if spec.input == "pose" else "all")
        return FrameStream(front_end, cfg.head_dim, cfg.temporal_blocks)
    skeleton = skeleton_for(f"--pose-network {network}", spec)
    if network == "graph":
        return FrameStream(PoseGraph(cfg, skeleton), cfg.head_dim, cfg.temporal_blocks)
    return S3dStream(HeatMaps(skeleton, choose_points(skeleton, cfg.points), cfg.heat_map_size))


class Lateral(nn.Module):
    """Leads from the block `index` of the stream `source` to that of `target`.

    Between two S3Ds it is a convolution that halves the sides of the picture or, if it `enlarges`, doubles them:
    heat maps are half as large as video. Otherwise it reads the mean over the picture, and adds to every place.
    It starts at zero, so that streams which were trained alone begin with what they have learned.
    """

    def __init__(self, source: InputStream, target: InputStream, index: int, enlarges: bool) -> None:
        super().__init__()
        widths = source.widths[index], target.widths[index]
        self._in_space = source.is_spatial and target.is_spatial
        size, stride, padding = (_STEPS, 3, 3), (1, 2, 2), (_STEPS // 2, 1, 1)
        self.convolution: nn.Conv1d | nn.Conv3d | nn.ConvTranspose3d
        if not self._in_space:
            self.convolution = nn.Conv1d(*widths, _STEPS, padding=_STEPS // 2, bias=False)
        elif enlarges:
            self.convolution = nn.ConvTranspose3d(*widths, size, stride, padding, (0, 1, 1), bias=False)
        else:
            self.convolution = nn.Conv3d(*widths, size, stride, padding, bias=False)
        nn.init.zeros_(self.convolution.weight)

    def forward(self, source: ClipMaps, target: ClipMaps) -> ClipMaps:
        """Return `target` with the connection's output added."""
        added = (source if self._in_space else source.pooled()).over_time(self.convolution).rows
        if target.is_spatial and added.shape != target.rows.shape:  # spread it over the picture, or resize it to that
            added = functional.interpolate(added, target.rows.shape[2:]) if self._in_space else added[:, :, None, None]
        return target.with_rows(target.rows + added)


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
        x = s3d.normalise(self.norm, vectors.with_rows(self.projection(vectors.rows)), settings).padded()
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


class _Level(nn.Module):
    """Enlarges the level above by transposed convolutions, first in space and then in time, and adds the block's."""

    def __init__(self, cfg: Any, stream: InputStream, block: int, symbols: int) -> None:
        super().__init__()
        above, width, stride = stream.widths[block + 1], stream.widths[block], stream.strides[block + 1]
        self.in_space: nn.Module
        self.in_time: nn.Module
        if stream.is_spatial:
            self.in_space = nn.ConvTranspose2d(above, width, 3, 2, 1, 1, bias=False)
            sizes = (3, 1, 1), (stride, 1, 1), (1, 0, 0), (stride - 1, 0, 0)
            self.in_time = nn.ConvTranspose3d(width, width, *sizes, bias=False)
        else:
            self.in_space = nn.Linear(above, width, bias=False)
            self.in_time = nn.ConvTranspose1d(width, width, 3, stride, 1, stride - 1, bias=False)
        self.space_norm, self.time_norm = WeightedBatchNorm(width), WeightedBatchNorm(width)
        self.head, self.output = Head(cfg, width), nn.Linear(cfg.head_dim, symbols)

    def forward(self, above: ClipMaps, block: ClipMaps, settings: NormSettings) -> ClipMaps:
        rows = self.in_space(above.rows)
        if block.is_spatial:  # an odd side was rounded up on the way to the level above
            rows = rows[:, :, : block.rows.size(2), : block.rows.size(3)]
        padded = s3d.normalise(self.space_norm, above.with_rows(rows), settings).padded()
        enlarged = ClipMaps.unpadded(self.in_time(padded.transpose(1, 2)).transpose(1, 2), block.lengths)
        return block.with_rows(block.rows + s3d.normalise(self.time_norm, enlarged, settings).rows)


class Pyramid(nn.Module):
    """Makes a `stream`'s second and third blocks tell `symbols` apart too, in training: the glosses and the blank.

    Its three levels are the outputs of the last three blocks. The top one is what the stream's own head reads. Each
    lower one is its block's output plus the level above, enlarged to its size, and has its own head and CTC layer.
    """

    def __init__(self, cfg: Any, stream: InputStream, symbols: int) -> None:
        super().__init__()
        self.levels: Any = nn.ModuleList(_Level(cfg, stream, block, symbols) for block in _LOWER_BLOCKS)

    def forward(self, blocks: Sequence[ClipMaps], settings: NormSettings) -> tuple[list[Tensor], list[Tensor]]:
        """Given the outputs of all `blocks`, return each lower level's log-probabilities, and then its padding."""
        maps, lprobs, paddings = blocks[-1], [], []
        for level, block in zip(self.levels, _LOWER_BLOCKS, strict=True):
            maps = level(maps, blocks[block], settings)
            paddings.append(~maps.real())
            lprobs.append(step_log_probs(level.output(level.head(maps.pooled(), settings)), paddings[-1]))
        return lprobs, paddings


def frozen_blocks(cfg: Any, stream: str) -> int:
    """Return how many blocks of the stream with this name are frozen."""
    return int(cfg.freeze_pose_blocks if stream == "pose" else cfg.freeze_video_blocks)


def pyramid_weight(cfg: Any, stream: str) -> float:
    """Return the weight of the losses on the pyramid over the stream with this name."""
    return float(cfg.pose_pyramid_weight if stream == "pose" else cfg.video_pyramid_weight)


class Recogniser(nn.Module):
    """Reads each input of `spec` with a stream. The pyramids tell `symbols` apart, and with 0 none is built."""

    def __init__(self, cfg: Any, spec: CorpusSpec, symbols: int) -> None:
        super().__init__()
        streams: dict[str, Any] = {name: build_stream(cfg, one) for name, one in spec.inputs.items()}
        self.streams: Any = nn.ModuleDict(streams)
        self.stride = math.prod(streams[spec.input].strides)
        widths = {name: stream.widths[-1] for name, stream in streams.items()}
        self._partners = dict(zip(streams, reversed(streams), strict=True))
        self.laterals: Any = nn.ModuleDict()  # by the stream that they lead to, after each block but the last
        if spec.poses and not cfg.no_lateral:
            for name, partner in self._partners.items():
                ends = streams[partner], streams[name]
                self.laterals[name] = nn.ModuleList(Lateral(*ends, n, name != "pose") for n in range(BLOCKS - 1))
        if spec.poses and not cfg.no_joint_head:
            widths[JOINT] = sum(widths.values())
        self.heads = nn.ModuleDict({name: Head(cfg, width) for name, width in widths.items()})
        with_pyramid = [name for name in streams if symbols and pyramid_weight(cfg, name)]
        self.pyramids = nn.ModuleDict({name: Pyramid(cfg, streams[name], symbols) for name in with_pyramid})
        self._runs_pyramids = True
        self._frozen: list[nn.Module] = []  # blocks, and the connections that lead into them
        for name, stream in streams.items():
            count = frozen_blocks(cfg, name)
            self._frozen += map(stream.block, range(count))
            self._frozen += islice(self.laterals[name].children(), max(count - 1, 0)) if self.laterals else []
        for part in self._frozen:
            part.requires_grad_(False)

    def keep_only_for(self, heads: list[str]) -> None:
        """Stop the pyramids, and freeze all that the states of these `heads` do not depend on."""
        self._runs_pyramids = False
        unused = [self.pyramids, *(head for name, head in self.heads.items() if name not in heads)]
        for name, stream in self.streams.items():
            if name not in heads and JOINT not in heads:
                unused += [stream.block(BLOCKS - 1), self.laterals[name][-1]] if self.laterals else [stream]
        for part in unused:
            part.requires_grad_(False)

    def train(self, mode: bool = True) -> "Recogniser":
        """Set the mode. A frozen block keeps its batch statistics too."""
        super().train(mode)
        for part in self._frozen:
            part.eval()
        return self

    def forward(self, inputs: list[Tensor], lengths: Tensor, settings: NormSettings) -> Encoded:
        """Read `inputs`, one (clips, frames, ...) for each stream, of which each clip has `lengths` real frames.

        Return `head_states`, each (steps, clips, width), and their `step_padding`. In training, the pyramid over the
        stream NAME adds its levels' `NAME_pyramid_log_probs` and `NAME_pyramid_padding`.
        """
        maps = {}
        for (name, stream), padded in zip(self.streams.items(), inputs, strict=True):
            frames = ClipMaps.unpadded(padded, lengths)
            maps[name] = frames.with_rows(stream.first_input(frames.rows)) if stream.is_spatial else frames
        running = self.pyramids if self.training and self._runs_pyramids else ()
        for_pyramids: dict[str, list[ClipMaps]] = {name: [] for name in running}
        for index in range(BLOCKS):
            maps = {name: stream.block(index)(maps[name], settings) for name, stream in self.streams.items()}
            if self.laterals and index + 1 < BLOCKS:
                maps = {name: self.laterals[name][index](maps[self._partners[name]], maps[name]) for name in maps}
            for name, outputs in for_pyramids.items():
                outputs.append(maps[name])

        vectors = {name: one.pooled() for name, one in maps.items()}
        first = next(iter(vectors.values()))
        if JOINT in self.heads:
            vectors[JOINT] = first.with_rows(torch.cat([one.rows for one in vectors.values()], 1))
        encoded = {
            "head_states": [head(vectors[name], settings) for name, head in self.heads.items()],
            "step_padding": [~first.real()],
        }
        for name, outputs in for_pyramids.items():
            lprobs, paddings = self.pyramids[name](outputs, settings)
            encoded |= {f"{name}_pyramid_log_probs": lprobs, f"{name}_pyramid_padding": paddings}
        return encoded
