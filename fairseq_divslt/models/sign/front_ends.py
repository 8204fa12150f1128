"""A front end turns each frame, or gloss, into a vector. It gets no padding: the clips' frames are laid end to end."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from fairseq_divslt.compat.pretrained import loading_pretrained
from fairseq_divslt.errors import import_extra, logger
from fairseq_divslt.models.sign.batch_norm import PLAIN_NORM, NormSequential, NormSettings, WeightedBatchNorm, in_slices

_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_FRAMES_AT_ONCE = 128
_STILL_VARIANCE, _MOST_DEVIATIONS = 1e-4, 10


class FrontEnd(nn.Module):
    """Maps (frames, ...) to (frames, `width`). Its forward pass also takes the `NormSettings` of those frames.

    One that `reads_clips` looks across frames. It maps `ClipMaps` to `ClipMaps`, with a row for each `stride` frames.
    """

    width: int
    reads_clips, stride = False, 1


class Glosses(FrontEnd):
    """Embeds the ids of glosses."""

    def __init__(self, vocabulary: int, width: int) -> None:
        super().__init__()
        self.width = width
        self.embedding = nn.Embedding(vocabulary, width)
        nn.init.normal_(self.embedding.weight, std=width**-0.5)

    def forward(self, glosses: Tensor, settings: NormSettings = PLAIN_NORM) -> Tensor:
        return self.embedding(glosses) * self.width**0.5


class Features(FrontEnd):
    """Standardises each of `size` features, or only the `chosen` ones, since they come on any scale: pixels, say."""

    chosen: Tensor | None

    def __init__(self, size: int, chosen: Sequence[int] | None = None) -> None:
        super().__init__()
        self.width = size if chosen is None else len(chosen)
        self.register_buffer("chosen", None if chosen is None else torch.tensor(chosen))
        self.norm = WeightedBatchNorm(self.width)

    def forward(self, features: Tensor, settings: NormSettings = PLAIN_NORM) -> Tensor:
        """Standardise in float32, and only then take the model's precision: 16 bits cannot tell 1000 from 1001."""
        if self.chosen is not None:
            features = features.index_select(1, self.chosen)
        features = features.to(self.norm.running_mean.dtype)
        if not self.training:
            features = self._bound_still_features(features)
        return self.norm(features, settings).to(self.norm.weight.dtype)

    def _bound_still_features(self, features: Tensor) -> Tensor:
        """Keep each feature that hardly varied in training within ten standard deviations of its mean.

        The model cannot have learned what a change in it means. Divided by a deviation near zero, such a change would
        drown all else: a point that was always seen would give -316 where it is missing.
        """
        mean, variance = self.norm.running_mean, self.norm.running_var
        reach = torch.where(variance < _STILL_VARIANCE, _MOST_DEVIATIONS * variance.sqrt(), torch.inf)
        return features.clamp(mean - reach, mean + reach)


class Cnn(FrontEnd):
    """Reads video. In training, more than `slice_frames` frames go through in slices; with 0, all go at once."""

    slice_frames = 0

    def forward(self, frames: Tensor, settings: NormSettings = PLAIN_NORM) -> Tensor:
        """Return a vector for each of the 8-bit frames (frames, height, width, 3)."""
        if not self.training:  # without batch statistics, slices give the same result
            return torch.cat([self.read(part, settings) for part in frames.split(_FRAMES_AT_ONCE)])
        return in_slices(self.read, frames, settings, self.slice_frames or len(frames))

    def read(self, frames: Tensor, settings: NormSettings) -> Tensor:
        """Run the network on one slice of frames."""
        raise NotImplementedError

    def pixels(self, frames: Tensor) -> Tensor:
        """Turn 8-bit (frames, height, width, 3) into normalised (frames, 3, height, width), channels last in memory."""
        deviation = torch.tensor(_IMAGENET_STD, device=frames.device).repeat(frames.size(2))
        mean = torch.tensor(_IMAGENET_MEAN, device=frames.device).repeat(frames.size(2))
        rows = frames.flatten(2).float().mul_(1 / 255 / deviation).sub_(mean / deviation)  # by rows, which is faster
        return rows.to(next(self.parameters()).dtype).view(frames.shape).permute(0, 3, 1, 2)


class SmallCnn(Cnn):
    """Has three strided convolutions. It keeps a 4 by 4 grid, because it is too shallow to tell places otherwise."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width
        layers: list[nn.Module] = []
        for inputs, outputs in pairwise((3, 16, 32, 32)):
            layers += [nn.Conv2d(inputs, outputs, 3, 2, 1, bias=False), WeightedBatchNorm(outputs), nn.ReLU()]
        self.layers = NormSequential(*layers, nn.AdaptiveAvgPool2d(4), nn.Flatten(), nn.Linear(32 * 16, width))

    def read(self, frames: Tensor, settings: NormSettings) -> Tensor:
        return self.layers(self.pixels(frames), settings)


class ResNet18(Cnn):
    """Holds the layers of transformers' ResNet-18, so that its weights load, with our batch norms in place of its."""

    width = 512

    def __init__(self) -> None:
        super().__init__()
        transformers = import_extra("transformers", "pretrained")
        config = transformers.ResNetConfig(layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512])
        self.resnet = transformers.ResNetModel(config)
        for parent in list(self.resnet.modules()):
            for name, child in list(parent.named_children()):
                if isinstance(child, nn.BatchNorm2d):
                    setattr(parent, name, WeightedBatchNorm(child.num_features))

    def load_pretrained(self, name: str, hint: str = "") -> None:
        """Take the weights of the Hugging Face model `name`, or folder. The message of a failure ends in `hint`."""
        loading = loading_pretrained("ResNet-18 weights", name, "microsoft/resnet-18", hint)
        with loading, torch.random.fork_rng(devices=[]):
            self.resnet.load_state_dict(type(self.resnet).from_pretrained(name).state_dict())
        logger.info("loaded the CNN from %s", name)

    def read(self, frames: Tensor, settings: NormSettings) -> Tensor:
        """Do what transformers' forward pass does, which has no way to hand `settings` to the batch norms."""

        def convolve(unit: Any, x: Tensor) -> Tensor:
            return unit.normalization(unit.convolution(x), settings)

        stem = self.resnet.embedder
        x = stem.pooler(convolve(stem.embedder, self.pixels(frames)).relu_())
        for stage in self.resnet.encoder.stages:
            for block in stage.layers:
                change = convolve(block.layer[1], convolve(block.layer[0], x).relu_())
                x = change.add_(x if isinstance(block.shortcut, nn.Identity) else convolve(block.shortcut, x)).relu_()
        return self.resnet.pooler(x).flatten(1)
