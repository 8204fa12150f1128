"""A frozen CNN's vector for each frame, to store once and train on."""

from pathlib import Path

import numpy as np
import torch

from fairseq_divslt.compat.checkpoints import Checkpoint
from fairseq_divslt.compat.devices import find_device
from fairseq_divslt.corpora.sign.augmentation import crop_frames
from fairseq_divslt.errors import UserError
from fairseq_divslt.models.sign.front_ends import Cnn, ResNet18


class FrozenCnn:
    """`source` is a checkpoint of a video model, whose own frame size then holds, or else ResNet-18's weights."""

    def __init__(self, source: str, frame_size: int, device: str, bf16: bool) -> None:
        self._device, self.frame_size = find_device(device), frame_size
        if Path(source).is_file():
            model, _ = Checkpoint(Path(source)).build()
            cnn = getattr(getattr(model, "encoder", None), "front_end", None)
            if not isinstance(cnn, Cnn):
                raise UserError(f"{source} is no model of video, so it has no CNN.")
            self.frame_size = model.cfg.frame_size
        else:
            cnn = ResNet18()
            cnn.load_pretrained(source)
        self._cnn, self.width = cnn.eval().to(self._device, torch.bfloat16 if bf16 else torch.float32), cnn.width

    @torch.inference_mode()
    def __call__(self, frames: np.ndarray) -> np.ndarray:
        """(frames, width) of the centre crops, in float16."""
        crops = torch.from_numpy(crop_frames(frames, self.frame_size, None))
        return self._cnn(crops.to(self._device)).half().cpu().numpy()
