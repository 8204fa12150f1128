"""Draws each point of a pose as a blurred spot in a picture of its own, for a network of pictures to read."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from fairseq_divslt.media.poses.skeleton import Skeleton

_SIDE = 4.0  # of the square that is drawn, in shoulder widths. Its centre lies between the shoulders.
_SIGMA = 8 / 224  # as a share of that side: 8 pixels of a video frame


class HeatMaps(nn.Module):
    """Draws the `points` of `skeleton` in maps of `size` by `size` pixels."""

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
