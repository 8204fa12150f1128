"""Front ends turn each frame, or gloss, into a vector. They get real frames only: (frames of all clips, ...)."""

import logging
from itertools import pairwise

import torch
from torch import Tensor, nn

from fairseq_divslt.errors import UserError, import_extra
from fairseq_divslt.models.batch_norm import WeightedBatchNorm

logger = logging.getLogger(__name__)

_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_FRAMES_AT_ONCE = 128


class FrontEnd(nn.Module):
    width: int


class Glosses(FrontEnd):
    def __init__(self, vocabulary: int, width: int) -> None:
        super().__init__()
        self.width = width
        self.embedding = nn.Embedding(vocabulary, width)
        nn.init.normal_(self.embedding.weight, std=width**-0.5)

    def forward(self, glosses: Tensor) -> Tensor:
        return self.embedding(glosses) * self.width**0.5


class Features(FrontEnd):
    """Standardises each feature, since users' come on any scale: pixels, say."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width
        self.norm = WeightedBatchNorm(width)

    def forward(self, features: Tensor) -> Tensor:
        return self.norm(features.to(self.norm.weight.dtype))


class _Video(FrontEnd):
    def pixels(self, frames: Tensor) -> Tensor:
        """From 8-bit (frames, height, width, 3) to normalised (frames, 3, height, width), channels last in memory."""
        x = frames.to(next(self.parameters()).dtype) / 255
        return ((x - x.new_tensor(_IMAGENET_MEAN)) / x.new_tensor(_IMAGENET_STD)).permute(0, 3, 1, 2)


class SmallCnn(_Video):
    """Three strided convolutions. It keeps a 4 by 4 grid, because it is too shallow to tell places otherwise."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width
        layers: list[nn.Module] = []
        for inputs, outputs in pairwise((3, 16, 32, 32)):
            layers += [nn.Conv2d(inputs, outputs, 3, 2, 1, bias=False), WeightedBatchNorm(outputs), nn.ReLU()]
        self.layers = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(4), nn.Flatten(), nn.Linear(32 * 16, width))

    def forward(self, frames: Tensor) -> Tensor:
        return self.layers(self.pixels(frames))


class ResNet18(_Video):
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

    def load_pretrained(self, name: str) -> None:
        """`name` is a Hugging Face model, or a folder that holds one."""
        try:
            with torch.random.fork_rng(devices=[]):
                self.resnet.load_state_dict(type(self.resnet).from_pretrained(name).state_dict())
        except (OSError, ValueError, RuntimeError) as error:
            raise UserError(
                f"cannot load ResNet-18 weights from {name} ({str(error).splitlines()[0]}). "
                "Give --pretrained-cnn a downloaded copy of microsoft/resnet-18, or `none` to start from scratch."
            ) from None
        logger.info("loaded the CNN from %s", name)

    def forward(self, frames: Tensor) -> Tensor:
        # Without batch statistics, slices give the same result. fairseq-generate's 12,000 frames would take 40 GB.
        slices = [frames] if self.training else frames.split(_FRAMES_AT_ONCE)
        return torch.cat([self.resnet(self.pixels(part)).pooler_output.flatten(1) for part in slices])
