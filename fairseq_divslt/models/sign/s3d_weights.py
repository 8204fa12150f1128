"""Loads published Kinetics-400 weights into S3D from a file, which is read as plain data and cannot run code.

Two files are known: `S3D_kinetics400.pt` of kylemin/S3D, which MMTLB and TwoStream-SLT start from, and torchvision's
`s3d-d76dad2f.pth`. They name the same layers differently, and expect pixels on different scales.
"""

import logging
import re
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from fairseq_divslt.errors import UserError
from fairseq_divslt.models.sign.s3d import S3d, VideoS3d

logger = logging.getLogger(__name__)

_FIRST_LAYER = "base.0.conv_s.weight"
_TORCHVISION_PIXELS = (0.43216, 0.394666, 0.37645), (0.22803, 0.22145, 0.216989)  # the means and deviations
_TORCHVISION_PARTS = {"conv_s": "0.0", "bn_s": "0.1", "conv_t": "1.0", "bn_t": "1.1", "conv": "0", "bn": "1"}
_CURE = "Give S3D_kinetics400.pt of kylemin/S3D, or torchvision's s3d-d76dad2f.pth, or --pretrained-s3d none."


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
