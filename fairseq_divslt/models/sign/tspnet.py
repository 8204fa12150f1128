"""TSPNet (Li et al. 2020) reads a clip through windows of several lengths, which attend to each other.

The windows of one length are a *scale*, and all scales together are the *pyramid*.
"""

import re
from dataclasses import dataclass
from typing import Optional

import torch
from torch import Tensor, nn

from fairseq_divslt.compat.flags import flag
from fairseq_divslt.corpora.sign.corpus import CorpusSpec
from fairseq_divslt.decoding.decoders import Encoded
from fairseq_divslt.errors import UserError
from fairseq_divslt.models.sign.base import register_architecture
from fairseq_divslt.models.sign.temporal import real_steps
from fairseq_divslt.models.sign.transformer import DivsltConfig, DivsltEncoder, DivsltModel


@dataclass
class TspnetConfig(DivsltConfig):
    """Adds the lengths and the stride of the windows."""

    windows: Optional[str] = flag(None, "lengths of the windows (default: 8,12,16; for glosses 1,2,3)")  # noqa: UP045
    window_stride: Optional[int] = flag(None, "steps between windows (default: 2; for glosses 1)")  # noqa: UP045


class PyramidEncoder(DivsltEncoder):
    """Makes a vector of each window, and runs Transformer layers over the whole pyramid.

    Window i of every scale starts at step i * stride. One that passes the clip's end repeats the last step.
    """

    def __init__(self, cfg: TspnetConfig, spec: CorpusSpec) -> None:
        super().__init__(cfg, spec)
        windows, stride = ("1,2,3", 1) if spec.glosses else ("8,12,16", 2)
        windows = windows if cfg.windows is None else cfg.windows
        if not re.fullmatch(r" *[1-9][0-9]* *(, *[1-9][0-9]* *)*", windows):
            raise UserError(f"--windows takes lengths with commas between, such as 8,12,16, not {windows!r}.")
        self.sizes = sorted(set(map(int, windows.split(","))))
        self.stride = stride if cfg.window_stride is None else cfg.window_stride
        if not 1 <= self.stride <= self.sizes[0] or self.sizes[-1] > cfg.max_frames:
            raise UserError(
                "--window-stride must be from 1 to the shortest of --windows, and no window over --max-frames."
            )
        width = cfg.embed_dim
        self.scales = nn.ModuleList(nn.Conv1d(width, width, size, self.stride, groups=width) for size in self.sizes)

    def output_lengths(self, frames: Tensor) -> Tensor:
        """Return how many windows each scale has in clips with these numbers of `frames`."""
        return self._count_windows(super().output_lengths(frames))

    def _count_windows(self, steps: Tensor) -> Tensor:
        """Return how many windows the shortest scale needs to reach the last step."""
        return ((steps - self.sizes[0]).clamp(min=0) + self.stride - 1) // self.stride + 1

    def encode(self, x: Tensor, real: Tensor) -> Encoded:
        """Return the states of the shortest scale, once all scales have attended to each other."""
        lengths = real.sum(1)
        counts = self._count_windows(lengths)
        count = int(counts.max())
        steps = torch.arange((count - 1) * self.stride + self.sizes[-1], device=x.device).minimum(lengths[:, None] - 1)
        x = x.take_along_dim(steps[:, :, None], 1).transpose(1, 2)
        real = real_steps(counts, count)
        positions = self.positions(real)
        pyramid = torch.cat([scale(x)[:, :, :count].transpose(1, 2) + positions for scale in self.scales], 1)
        states = self.attend(pyramid, real.repeat(1, len(self.sizes)), self._links(count, x.device))
        return {"encoder_out": [states[:count]], "encoder_padding_mask": [~real]}

    def _links(self, count: int, device: torch.device) -> Tensor:
        """Two windows see each other if they are of one scale, or if one covers the other."""
        size = torch.tensor(self.sizes, device=device).repeat_interleave(count)
        start = torch.arange(count, device=device).repeat(len(self.sizes)) * self.stride
        end = start + size
        covers = (start[:, None] <= start) & (end <= end[:, None])
        return (size[:, None] == size) | covers | covers.T


_SIZES = {"embed_dim": 512, "ffn_embed_dim": 2048, "encoder_layers": 1, "decoder_layers": 6, "temporal_blocks": 0}
register_architecture("tspnet", DivsltModel, TspnetConfig, PyramidEncoder, **_SIZES, dropout=0.4, activation_fn="gelu")
