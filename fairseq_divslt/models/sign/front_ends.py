"""Front ends turn each frame, or gloss, into a vector. They get real frames only: (frames of all clips, ...)."""

import logging
from itertools import pairwise

import torch
from torch import Tensor, nn

from fairseq_divslt.compat.pretrained import loading_pretrained
from fairseq_divslt.errors import import_extra
from fairseq_divslt.models.sign.batch_norm import WeightedBatchNorm
from fairseq_divslt.models.sign.slices import in_slices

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


class Cnn(FrontEnd):
    """In training, more than `slice_frames` frames go through in slices. With 0, all go at once."""

    slice_frames = 0

    def forward(self, frames: Tensor) -> Tensor:
        if not self.training:  # without batch statistics, slices give the same result
            return torch.cat([self.read(part) for part in frames.split(_FRAMES_AT_ONCE)])
        norms = [module for module in self.modules() if isinstance(module, WeightedBatchNorm)]
        return in_slices(self.read, norms, frames, self.slice_frames or len(frames))

    def read(self, frames: Tensor) -> Tensor:
        raise NotImplementedError

    def pixels(self, frames: Tensor) -> Tensor:
        """From 8-bit (frames, height, width, 3) to normalised (frames, 3, height, width), channels last in memory."""
        deviation = torch.tensor(_IMAGENET_STD, device=frames.device).repeat(frames.size(2))
        mean = torch.tensor(_IMAGENET_MEAN, device=frames.device).repeat(frames.size(2))
        rows = frames.flatten(2).float().mul_(1 / 255 / deviation).sub_(mean / deviation)  # by rows, which is faster
        return rows.to(next(self.parameters()).dtype).view(frames.shape).permute(0, 3, 1, 2)


class SmallCnn(Cnn):
    """Three strided convolutions. It keeps a 4 by 4 grid, because it is too shallow to tell places otherwise."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width
        layers: list[nn.Module] = []
        for inputs, outputs in pairwise((3, 16, 32, 32)):
            layers += [nn.Conv2d(inputs, outputs, 3, 2, 1, bias=False), WeightedBatchNorm(outputs), nn.ReLU()]
        self.layers = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(4), nn.Flatten(), nn.Linear(32 * 16, width))

    def read(self, frames: Tensor) -> Tensor:
        return self.layers(self.pixels(frames))


class ResNet18(Cnn):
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
                elif isinstance(child, nn.ReLU):
                    child.inplace = True

    def load_pretrained(self, name: str) -> None:
        """`name` is a Hugging Face model, or a folder that holds one."""
        with loading_pretrained("ResNet-18 weights", name, "microsoft/resnet-18"), torch.random.fork_rng(devices=[]):
            self.resnet.load_state_dict(type(self.resnet).from_pretrained(name).state_dict())
        logger.info("loaded the CNN from %s", name)

    def read(self, frames: Tensor) -> Tensor:
        return self.resnet(self.pixels(frames)).pooler_output.flatten(1)
