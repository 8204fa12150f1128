"""The first four blocks of S3D (Xie et al. 2018), an Inception network whose convolutions take space and time in turn.

They give 832 channels at a quarter of the frame rate. Their Kinetics-400 weights are read as plain data, which cannot
run code, from either of two files: `S3D_kinetics400.pt` of kylemin/S3D, whose names the modules have and which MMTLB
and TwoStream-SLT start from, or torchvision's `s3d-d76dad2f.pth`, which expects pixels on another scale.
"""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from fairseq_divslt.errors import UserError, logger
from fairseq_divslt.models.sign.batch_norm import PLAIN_NORM, NormSettings, WeightedBatchNorm
from fairseq_divslt.models.sign.front_ends import FrontEnd
from fairseq_divslt.models.sign.temporal import ClipMaps

WIDTHS, STRIDES = (64, 192, 480, 832), (2, 1, 1, 2)  # of each block: its channels, and its stride in time
_BLOCK_LAYERS = (slice(0, 1), slice(1, 4), slice(4, 7), slice(7, 13))
# Of each Inception module: the first branch's width, the second's and third's inner and outer widths, and the pool's.
_BLOCK_3 = ((64, 96, 128, 16, 32, 32), (128, 128, 192, 32, 96, 64))
_BLOCK_4 = (
    (192, 96, 208, 16, 48, 64),
    (160, 112, 224, 24, 64, 64),
    (128, 128, 256, 24, 64, 64),
    (112, 144, 288, 32, 64, 64),
    (256, 160, 320, 32, 128, 128),
)
_FIRST_LAYER = "base.0.conv_s.weight"
_TORCHVISION_PIXELS = (0.43216, 0.394666, 0.37645), (0.22803, 0.22145, 0.216989)  # the means and deviations
_TORCHVISION_PARTS = {"conv_s": "0.0", "bn_s": "0.1", "conv_t": "1.0", "bn_t": "1.1", "conv": "0", "bn": "1"}
_CURE = "Give S3D_kinetics400.pt of kylemin/S3D, or torchvision's s3d-d76dad2f.pth, or --pretrained-s3d none."


def _norm(channels: int) -> WeightedBatchNorm:
    """The weights need this epsilon. A batch is often one clip, so the running statistics move slowly."""
    return WeightedBatchNorm(channels, eps=1e-3, momentum=0.01)


def _over_space(convolution: nn.Conv3d, maps: ClipMaps) -> ClipMaps:
    """Apply a convolution that spans one frame to each row, which needs no padding between the clips."""
    weight, padding = convolution.weight[:, :, 0], convolution.kernel_size[1] // 2
    return maps.with_rows(functional.conv2d(maps.rows, weight, None, convolution.stride[1], padding))


def normalise(norm: WeightedBatchNorm, maps: ClipMaps, settings: NormSettings) -> ClipMaps:
    """Apply the batch norm `norm`, and then ReLU. `settings` weighs clips."""
    return maps.with_rows(norm(maps.rows, settings.for_rows(maps.lengths)).relu_())


class _Pointwise(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.conv, self.bn = nn.Conv3d(inputs, outputs, 1, bias=False), _norm(outputs)

    def forward(self, maps: ClipMaps, settings: NormSettings) -> ClipMaps:
        return normalise(self.bn, _over_space(self.conv, maps), settings)


class _Separable(nn.Module):
    def __init__(self, inputs: int, outputs: int, size: int = 3, stride: int = 1) -> None:
        super().__init__()
        self.conv_s = nn.Conv3d(inputs, outputs, (1, size, size), (1, stride, stride), bias=False)
        self.conv_t = nn.Conv3d(outputs, outputs, (size, 1, 1), (stride, 1, 1), (size // 2, 0, 0), bias=False)
        self.bn_s, self.bn_t = _norm(outputs), _norm(outputs)

    def forward(self, maps: ClipMaps, settings: NormSettings) -> ClipMaps:
        maps = normalise(self.bn_s, _over_space(self.conv_s, maps), settings)
        return normalise(self.bn_t, maps.over_time(self.conv_t, self.conv_t.stride[0]), settings)


class _MaxPool(nn.Module):
    """Takes the highest of 3 by 3 places, with this `stride`, in one frame or, `in_time` too, in three."""

    def __init__(self, stride: int, in_time: bool) -> None:
        super().__init__()
        self._stride, self._in_time = stride, in_time

    def forward(self, maps: ClipMaps, settings: NormSettings) -> ClipMaps:
        maps = maps.with_rows(functional.max_pool2d(maps.rows, 3, self._stride, 1))
        return maps.over_time(self._pool_steps, self._stride, -math.inf) if self._in_time else maps

    def _pool_steps(self, x: Tensor) -> Tensor:
        return functional.max_pool2d(x.flatten(3), (3, 1), (self._stride, 1), (1, 0)).unflatten(3, x.shape[3:])


class _Layers(nn.Sequential):
    def forward(self, maps: ClipMaps, settings: NormSettings) -> ClipMaps:  # type: ignore[override]
        for layer in self:
            maps = layer(maps, settings)
        return maps


class _Inception(nn.Module):
    def __init__(self, inputs: int, widths: Sequence[int]) -> None:
        super().__init__()
        self.branch0 = _Layers(_Pointwise(inputs, widths[0]))
        self.branch1 = _Layers(_Pointwise(inputs, widths[1]), _Separable(widths[1], widths[2]))
        self.branch2 = _Layers(_Pointwise(inputs, widths[3]), _Separable(widths[3], widths[4]))
        self.branch3 = _Layers(_MaxPool(1, in_time=True), _Pointwise(inputs, widths[5]))

    def forward(self, maps: ClipMaps, settings: NormSettings) -> ClipMaps:
        return maps.with_rows(torch.cat([branch(maps, settings).rows for branch in self.children()], 1))


def _inceptions(inputs: int, modules: Sequence[Sequence[int]]) -> list[nn.Module]:
    sizes = [inputs, *(widths[0] + widths[2] + widths[4] + widths[5] for widths in modules)]
    return [_Inception(size, widths) for size, widths in zip(sizes, modules, strict=False)]


class S3d(nn.Module):
    """Reads pictures of any number of `channels`."""

    def __init__(self, channels: int = 3) -> None:
        super().__init__()
        self.base = _Layers(
            _Separable(channels, 64, size=7, stride=2),
            *(_MaxPool(2, in_time=False), _Pointwise(64, 64), _Separable(64, 192)),
            *(_MaxPool(2, in_time=False), *_inceptions(192, _BLOCK_3)),
            *(_MaxPool(2, in_time=True), *_inceptions(480, _BLOCK_4)),
        )

    def block(self, index: int) -> nn.Module:
        """Return the block with this `index`, from 0. It maps `ClipMaps` and the clips' `NormSettings` to new maps."""
        return _Layers(*list(self.base)[_BLOCK_LAYERS[index]])


class VideoS3d(FrontEnd):
    """Is S3D as a front end for video. It reads whole clips, and gives a vector for every four frames."""

    width, reads_clips, stride = WIDTHS[-1], True, math.prod(STRIDES)
    pixel_mean: Tensor
    pixel_deviation: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.network = S3d()
        # Of values from 0 to 1. Loading weights sets those that they were trained with.
        self.register_buffer("pixel_mean", torch.full((3,), 0.5))
        self.register_buffer("pixel_deviation", torch.full((3,), 0.5))

    def pictures(self, frames: Tensor) -> Tensor:
        """Turn 8-bit (frames, height, width, 3) into normalised (frames, 3, height, width)."""
        scaled = frames.float().div_(255).sub_(self.pixel_mean).div_(self.pixel_deviation)
        return scaled.to(self.pixel_mean.dtype).permute(0, 3, 1, 2)

    def forward(self, frames: ClipMaps, settings: NormSettings = PLAIN_NORM) -> ClipMaps:
        """Map the clips' 8-bit frames to vectors. `settings` weighs clips."""
        return self.network.base(frames.with_rows(self.pictures(frames.rows)), settings).pooled()


def load_s3d(reader: VideoS3d | S3d, path: str | None) -> None:
    """Start `reader` from the file at `path`, unless that is `none`.

    A bare `S3d` reads heat maps and not colours, so its first convolution stays random.
    """
    if not path:
        raise UserError(f"S3D starts from a file of weights, which --pretrained-s3d names. {_CURE}")
    if path.lower() == "none":
        return
    stored = _read_weights(Path(path))
    from_torchvision = _torchvision_name(_FIRST_LAYER) in stored
    network = reader.network if isinstance(reader, VideoS3d) else reader
    weights = network.state_dict()
    for name, ours in weights.items():
        if name.endswith("num_batches_tracked") or (name == _FIRST_LAYER and network is reader):
            continue
        key = _torchvision_name(name) if from_torchvision else name
        if not isinstance(theirs := stored.get(key), Tensor) or theirs.shape != ours.shape:
            raise UserError(f"{path} is not S3D: it has no {key} of shape {tuple(ours.shape)}. {_CURE}")
        weights[name] = theirs
    network.load_state_dict(weights)
    if from_torchvision and isinstance(reader, VideoS3d):
        reader.pixel_mean, reader.pixel_deviation = map(torch.tensor, _TORCHVISION_PIXELS)
    logger.info("loaded S3D from %s", path)


def _read_weights(path: Path) -> dict[str, Any]:
    """Return the file's tensors by name, without the wrappers that training them put around the network."""
    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
    except OSError as error:
        raise UserError(f"--pretrained-s3d {path} cannot be read ({error.strerror or error}). {_CURE}") from None
    except Exception:  # a damaged pickle can raise anything
        raise UserError(f"{path} is damaged, or holds more than weights, and so is not loaded. {_CURE}") from None
    content = content.get("state_dict", content) if isinstance(content, dict) else None
    if not isinstance(content, dict):
        raise UserError(f"{path} holds no weights by name. {_CURE}")
    return {re.sub(r"^((module|backbone)\.)+", "", str(name)): value for name, value in content.items()}


def _torchvision_name(name: str) -> str:
    *place, part, tensor = name.replace("branch0.0.", "branch0.").split(".")
    return ".".join(["features", *place[1:], _TORCHVISION_PARTS[part], tensor])
