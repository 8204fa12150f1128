"""The streams, and the lateral connections by which each adds what it has found to the other, after a block.

A stream is S3D on video or on heat maps, or any front end of single frames with convolutions over time. Its four blocks
have `widths`, and `strides` in time. They give pictures if it `is_spatial`, and otherwise vectors.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from fairseq_divslt.corpora.sign.corpus import CorpusSpec
from fairseq_divslt.errors import UserError
from fairseq_divslt.media.poses.skeleton import Skeleton
from fairseq_divslt.models.sign import s3d
from fairseq_divslt.models.sign.batch_norm import NormSettings, WeightedBatchNorm
from fairseq_divslt.models.sign.encoder import build_front_end
from fairseq_divslt.models.sign.front_ends import FrontEnd
from fairseq_divslt.models.sign.gloss_systems.config import BLOCKS
from fairseq_divslt.models.sign.graph import PoseGraph
from fairseq_divslt.models.sign.points import choose_points, skeleton_for
from fairseq_divslt.models.sign.temporal import ClipMaps

_SIDE = 4.0  # of the square that a heat map shows, in shoulder widths. Its centre lies between the shoulders.
_SIGMA = 8 / 224  # as a share of that side: 8 pixels of a video frame
_HALVING_ORDER = (0, 3, 2, 1)  # the blocks that --temporal-blocks makes halve the frame rate; the first two as in S3D
_STEPS = 7  # the length in time of a lateral connection's convolution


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
