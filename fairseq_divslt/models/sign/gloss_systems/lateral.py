"""A lateral connection adds what one stream has found to the other stream, after a block."""

from torch import Tensor, nn
from torch.nn import functional

from fairseq_divslt.models.sign.clip_maps import ClipMaps
from fairseq_divslt.models.sign.gloss_systems.streams import Stream

_STEPS = 7  # that a connection sees


class Lateral(nn.Module):
    """Leads from the block `index` of the stream `source` to that of `target`.

    Between two S3Ds it is a convolution that halves the sides of the picture or, if it `enlarges`, doubles them:
    heat maps are half as large as video. Otherwise it reads the mean over the picture, and adds to every place.
    It starts at zero, so that streams which were trained alone begin with what they have learned.
    """

    def __init__(self, source: Stream, target: Stream, index: int, enlarges: bool) -> None:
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
        return target.with_rows(target.rows + fitted(added, target.rows))


def fitted(rows: Tensor, like: Tensor) -> Tensor:
    """Return `rows` in a shape that can be added to the rows `like`: spread over their picture, or resized to it."""
    if like.dim() == 2 or rows.shape == like.shape:
        return rows
    return rows[:, :, None, None] if rows.dim() == 2 else functional.interpolate(rows, like.shape[2:])
