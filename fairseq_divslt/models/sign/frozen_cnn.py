"""A frozen image encoder's vector for each frame, to store once and train on."""

import hashlib
import inspect
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fairseq_divslt.compat.checkpoints import Checkpoint
from fairseq_divslt.compat.devices import find_device
from fairseq_divslt.compat.pretrained import loading_pretrained
from fairseq_divslt.corpora.sign.augmentation import crop_frames, resized_side
from fairseq_divslt.corpora.sign.corpus import Extractor
from fairseq_divslt.errors import UserError, logger
from fairseq_divslt.models.sign.front_ends import Cnn

_FRAMES_AT_ONCE = 32
_IMAGENET = {"image_mean": (0.485, 0.456, 0.406), "image_std": (0.229, 0.224, 0.225)}


class FrozenCnn:
    """An image encoder in evaluation mode, convolutional or not.

    `source` is the Hugging Face name or folder of any image encoder, or a checkpoint of a video model, whose own frame
    size then takes the place of `frame_size`.
    """

    def __init__(self, source: str, frame_size: int, device: str, bf16: bool) -> None:
        self._device, self.frame_size = find_device(device), frame_size
        encoder: nn.Module
        if Path(source).is_file():
            model, _ = Checkpoint(Path(source)).build()
            front_end = getattr(getattr(model, "encoder", None), "front_end", None)
            if not isinstance(front_end, Cnn):
                raise UserError(f"{source} is no model of video, so it has no CNN.")
            encoder, self.frame_size = front_end, model.cfg.frame_size
        else:
            encoder = _PretrainedEncoder(source)
        name = str(Path(source).resolve()) if Path(source).exists() else source
        self.extractor = Extractor("encoder", name, _digest(encoder), self.frame_size)
        self._encoder = encoder.eval().to(self._device, torch.bfloat16 if bf16 else torch.float32)
        side = resized_side(self.frame_size)
        try:
            self.width: int = self(np.zeros((1, side, side, 3), np.uint8)).shape[1]
        except (ValueError, RuntimeError, TypeError) as error:
            raise UserError(
                f"{source} cannot encode frames of {self.frame_size} pixels ({str(error).splitlines()[0]}). "
                "Give the --frame-size that it was trained at, or name an encoder of single images."
            ) from None

    @torch.inference_mode()
    def __call__(self, frames: np.ndarray) -> np.ndarray:
        """Return (frames, width), in float16, for the centre crops of 8-bit `frames`."""
        crops = torch.from_numpy(crop_frames(frames, self.frame_size, None)).split(_FRAMES_AT_ONCE)
        vectors = torch.cat([self._encoder(part.to(self._device)).half().cpu() for part in crops])
        if not vectors.isfinite().all():
            raise UserError(f"{self.extractor.source} gives features that do not fit in 16 bits. Name another encoder.")
        return vectors.numpy()


class _PretrainedEncoder(nn.Module):
    """An encoder from transformers, or the image half of a model such as CLIP, with the scaling that it expects."""

    gain: Tensor
    offset: Tensor

    def __init__(self, name: str) -> None:
        super().__init__()
        with loading_pretrained("an image encoder", name, "facebook/dinov2-small") as transformers:
            with torch.random.fork_rng(devices=[]):
                model, report = transformers.AutoModel.from_pretrained(
                    name, trust_remote_code=False, output_loading_info=True
                )
            missing = [key for key in report["missing_keys"] if not key.endswith(("num_batches_tracked", "mask_token"))]
            self.model = getattr(model, "vision_model", model).float()
            if "pixel_values" not in inspect.signature(self.model.forward).parameters:
                raise ValueError(f"a {model.config.model_type} model does not read images")
            if untrained := [key for key in missing if "pooler" not in key]:
                raise ValueError(f"its file has no weights for {untrained[0]}")
            if missing:  # a classifier's file leaves the pooler out, and transformers fills it with noise
                self.model.pooler = None
            if hasattr(self.model.config, "mask_ratio"):  # a masked autoencoder would hide patches at random
                self.model.config.mask_ratio = 0
            scaling = _pixel_scaling(transformers, name)
        mean, deviation = (torch.tensor(scaling[key]).float().view(-1, 1, 1) for key in _IMAGENET)
        self.register_buffer("gain", scaling.get("rescale_factor", 1 / 255) / deviation)
        self.register_buffer("offset", mean / deviation)

    def forward(self, frames: Tensor) -> Tensor:
        """Return the encoder's pooled vector for each frame or, if it has none, the mean over its patches."""
        output = self.model(pixel_values=frames.permute(0, 3, 1, 2) * self.gain - self.offset)
        if getattr(output, "pooler_output", None) is not None:
            return output.pooler_output.flatten(1)
        states = output.last_hidden_state
        return states.mean(1) if states.dim() == 3 else states.flatten(2).mean(2)


def _pixel_scaling(transformers: Any, name: str) -> dict[str, Any]:
    """Return the settings of the encoder's image processor. The processor itself may need torchvision."""
    try:
        settings, _ = transformers.ImageProcessingMixin.get_image_processor_dict(name)
    except OSError:
        logger.info("%s has no preprocessor_config.json: pixels are scaled as for ImageNet", name)
        return dict(_IMAGENET)
    if settings.get("do_normalize") is False:
        settings |= {"image_mean": 0, "image_std": 1}
    return _IMAGENET | {key: value for key, value in settings.items() if value is not None}


def _digest(encoder: nn.Module) -> str:
    """Identify the weights by their values alone, since releases of transformers rename and reorder them."""
    weights = (weight.detach().float().contiguous().numpy() for weight in encoder.parameters())
    return hashlib.sha256(b"".join(sorted(hashlib.sha256(weight.tobytes()).digest() for weight in weights))).hexdigest()
