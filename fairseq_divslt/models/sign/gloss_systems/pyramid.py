"""The auxiliary pyramid, which makes a stream's second and third blocks recognise glosses too, in training only.

Its three levels are the outputs of the last three blocks. The top one is what the stream's own head reads. Each lower
one is its block's output plus the level above, enlarged to its size, and has a head and a CTC layer of its own.
"""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from fairseq_divslt.models.sign.batch_norm import NormSettings, WeightedBatchNorm
from fairseq_divslt.models.sign.clip_maps import ClipMaps
from fairseq_divslt.models.sign.ctc import step_log_probs
from fairseq_divslt.models.sign.gloss_systems.heads import Head
from fairseq_divslt.models.sign.gloss_systems.streams import Stream
from fairseq_divslt.models.sign.s3d import normalise

_LOWER_BLOCKS = (2, 1)  # from the top down


class _Level(nn.Module):
    """Enlarges the level above by transposed convolutions, first in space and then in time, and adds the block's."""

    def __init__(self, cfg: Any, stream: Stream, block: int, symbols: int) -> None:
        super().__init__()
        above, width, stride = stream.widths[block + 1], stream.widths[block], stream.strides[block + 1]
        self.in_space: nn.Module
        self.in_time: nn.Module
        if stream.is_spatial:
            self.in_space = nn.ConvTranspose2d(above, width, 3, 2, 1, 1, bias=False)
            sizes = (3, 1, 1), (stride, 1, 1), (1, 0, 0), (stride - 1, 0, 0)
            self.in_time = nn.ConvTranspose3d(width, width, *sizes, bias=False)
        else:
            self.in_space = nn.Linear(above, width, bias=False)
            self.in_time = nn.ConvTranspose1d(width, width, 3, stride, 1, stride - 1, bias=False)
        self.space_norm, self.time_norm = WeightedBatchNorm(width), WeightedBatchNorm(width)
        self.head, self.output = Head(cfg, width), nn.Linear(cfg.head_dim, symbols)

    def forward(self, above: ClipMaps, block: ClipMaps, settings: NormSettings) -> ClipMaps:
        rows = self.in_space(above.rows)
        if block.is_spatial:  # an odd side was rounded up on the way to the level above
            rows = rows[:, :, : block.rows.size(2), : block.rows.size(3)]
        padded = normalise(self.space_norm, above.with_rows(rows), settings).padded()
        enlarged = ClipMaps.unpadded(self.in_time(padded.transpose(1, 2)).transpose(1, 2), block.lengths)
        return block.with_rows(block.rows + normalise(self.time_norm, enlarged, settings).rows)


class Pyramid(nn.Module):
    """Holds the two lower levels over `stream`, each of which tells `symbols` apart: the glosses and the blank."""

    def __init__(self, cfg: Any, stream: Stream, symbols: int) -> None:
        super().__init__()
        self.levels: Any = nn.ModuleList(_Level(cfg, stream, block, symbols) for block in _LOWER_BLOCKS)

    def forward(self, blocks: Sequence[ClipMaps], settings: NormSettings) -> tuple[list[Tensor], list[Tensor]]:
        """Given the outputs of all `blocks`, return each lower level's log-probabilities, and then its padding."""
        maps, lprobs, paddings = blocks[-1], [], []
        for level, block in zip(self.levels, _LOWER_BLOCKS, strict=True):
            maps = level(maps, blocks[block], settings)
            paddings.append(~maps.real())
            lprobs.append(step_log_probs(level.output(level.head(maps.pooled(), settings)), paddings[-1]))
        return lprobs, paddings
