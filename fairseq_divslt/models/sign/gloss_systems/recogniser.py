"""The visual half of a gloss-based system: one or two streams, with their heads, CTC layers and pyramids."""

import math
from collections.abc import Sequence
from itertools import islice
from typing import Any

import torch
from fairseq.modules import SinusoidalPositionalEmbedding
from torch import Tensor, nn
from torch.nn import functional

from fairseq_divslt.corpora.sign.corpus import CorpusSpec
from fairseq_divslt.decoding.decoders import Encoded
from fairseq_divslt.models.sign.batch_norm import NormSettings, WeightedBatchNorm
from fairseq_divslt.models.sign.ctc import GlossCtc, mean_log_probs, step_log_probs
from fairseq_divslt.models.sign.gloss_systems.config import BLOCKS, frozen_blocks
from fairseq_divslt.models.sign.gloss_systems.streams import InputStream, Lateral, build_stream
from fairseq_divslt.models.sign.s3d import normalise
from fairseq_divslt.models.sign.temporal import ClipMaps
from fairseq_divslt.text.vocabulary import Vocabulary

_LOWER_BLOCKS = (2, 1)  # of a pyramid, from the top down
JOINT = "joint"  # the name of the head that reads both streams. The other heads have their inputs' names.


class Head(nn.Module):
    """Projects each step to --head-dim and adds its position. Two residual convolutions over 3 steps follow."""

    def __init__(self, cfg: Any, inputs: int) -> None:
        super().__init__()
        width, inner = cfg.head_dim, cfg.head_ffn_dim
        self.projection, self.norm = nn.Linear(inputs, width, bias=False), WeightedBatchNorm(width)
        self.inner_norm, self.output_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.widen, self.narrow = nn.Conv1d(width, inner, 3, padding=1), nn.Conv1d(inner, width, 3, padding=1)
        self.dropout = nn.Dropout(cfg.head_dropout)

    def forward(self, vectors: ClipMaps, settings: NormSettings) -> Tensor:
        """Return the states (steps, clips, --head-dim). Those at padding mean nothing."""
        x = normalise(self.norm, vectors.with_rows(self.projection(vectors.rows)), settings).padded()
        x = self.dropout(x + SinusoidalPositionalEmbedding.get_embedding(*x.shape[1:]).to(x))
        real = vectors.real()[:, None]
        inner = self.dropout(self.widen(self.inner_norm(x).transpose(1, 2) * real).relu())
        return self.output_norm(x + self.dropout(self.narrow(inner * real)).transpose(1, 2)).transpose(0, 1)


class HeadsCtc(GlossCtc):
    """Gives each of the named `heads` a CTC layer. The model recognises by the mean of their probabilities.

    It reads `head_states`, in the order of `heads`, and `step_padding` from the encoder's output.
    """

    def __init__(self, width: int, glosses: Vocabulary, heads: Sequence[str]) -> None:
        super().__init__(width, glosses)
        self.output = nn.ModuleDict({name: nn.Linear(width, len(glosses)) for name in heads})  # type: ignore[assignment]

    def head_log_probs(self, encoded: Encoded) -> list[Tensor]:
        """Return each head's log-probabilities (clips, steps, symbols)."""
        pairs = zip(self.output.children(), encoded["head_states"], strict=True)
        return [step_log_probs(layer(states), encoded["step_padding"][0]) for layer, states in pairs]

    def log_probs(self, encoded: Encoded) -> Tensor:
        """Return the logarithm of the heads' mean probabilities."""
        return mean_log_probs(self.head_log_probs(encoded))

    def forward(self, encoded: Encoded, glosses: Sequence[str]) -> Tensor:
        """Return each clip's CTC loss, summed over the heads."""
        padding = encoded["step_padding"][0]
        return torch.stack([self.loss(lprobs, padding, glosses) for lprobs in self.head_log_probs(encoded)]).sum(0)

    def distillation_loss(self, encoded: Encoded) -> Tensor:
        """Return each clip's divergence from the heads' mean prediction to each head's, summed over steps and heads.

        That mean is the teacher, and gets no gradient. At padding, all heads agree.
        """
        heads = self.head_log_probs(encoded)
        teacher = mean_log_probs(heads).detach()
        losses = [functional.kl_div(lprobs, teacher, reduction="none", log_target=True) for lprobs in heads]
        return torch.stack(losses).sum((0, 2, 3))


class _Level(nn.Module):
    """Enlarges the level above by transposed convolutions, first in space and then in time, and adds the block's."""

    def __init__(self, cfg: Any, stream: InputStream, block: int, symbols: int) -> None:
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
    """Makes a `stream`'s second and third blocks tell `symbols` apart too, in training: the glosses and the blank.

    Its three levels are the outputs of the last three blocks. The top one is what the stream's own head reads. Each
    lower one is its block's output plus the level above, enlarged to its size, and has its own head and CTC layer.
    """

    def __init__(self, cfg: Any, stream: InputStream, symbols: int) -> None:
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


def pyramid_weight(cfg: Any, stream: str) -> float:
    """Return the weight of the losses on the pyramid over the stream with this name."""
    return float(cfg.pose_pyramid_weight if stream == "pose" else cfg.video_pyramid_weight)


class Recogniser(nn.Module):
    """Reads each input of `spec` with a stream. The pyramids tell `symbols` apart, and with 0 none is built."""

    def __init__(self, cfg: Any, spec: CorpusSpec, symbols: int) -> None:
        super().__init__()
        streams: dict[str, Any] = {name: build_stream(cfg, one) for name, one in spec.inputs.items()}
        self.streams: Any = nn.ModuleDict(streams)
        self.stride = math.prod(streams[spec.input].strides)
        widths = {name: stream.widths[-1] for name, stream in streams.items()}
        self._partners = dict(zip(streams, reversed(streams), strict=True))
        self.laterals: Any = nn.ModuleDict()  # by the stream that they lead to, after each block but the last
        if spec.poses and not cfg.no_lateral:
            for name, partner in self._partners.items():
                ends = streams[partner], streams[name]
                self.laterals[name] = nn.ModuleList(Lateral(*ends, n, name != "pose") for n in range(BLOCKS - 1))
        if spec.poses and not cfg.no_joint_head:
            widths[JOINT] = sum(widths.values())
        self.heads = nn.ModuleDict({name: Head(cfg, width) for name, width in widths.items()})
        with_pyramid = [name for name in streams if symbols and pyramid_weight(cfg, name)]
        self.pyramids = nn.ModuleDict({name: Pyramid(cfg, streams[name], symbols) for name in with_pyramid})
        self._runs_pyramids = True
        self._frozen: list[nn.Module] = []  # blocks, and the connections that lead into them
        for name, stream in streams.items():
            count = frozen_blocks(cfg, name)
            self._frozen += map(stream.block, range(count))
            self._frozen += islice(self.laterals[name].children(), max(count - 1, 0)) if self.laterals else []
        for part in self._frozen:
            part.requires_grad_(False)

    def keep_only_for(self, heads: list[str]) -> None:
        """Stop the pyramids, and freeze all that the states of these `heads` do not depend on."""
        self._runs_pyramids = False
        unused = [self.pyramids, *(head for name, head in self.heads.items() if name not in heads)]
        for name, stream in self.streams.items():
            if name not in heads and JOINT not in heads:
                unused += [stream.block(BLOCKS - 1), self.laterals[name][-1]] if self.laterals else [stream]
        for part in unused:
            part.requires_grad_(False)

    def train(self, mode: bool = True) -> "Recogniser":
        """Set the mode. A frozen block keeps its batch statistics too."""
        super().train(mode)
        for part in self._frozen:
            part.eval()
        return self

    def forward(self, inputs: list[Tensor], lengths: Tensor, settings: NormSettings) -> Encoded:
        """Read `inputs`, one (clips, frames, ...) for each stream, of which each clip has `lengths` real frames.

        Return `head_states`, each (steps, clips, width), and their `step_padding`. In training, the pyramid over the
        stream NAME adds its levels' `NAME_pyramid_log_probs` and `NAME_pyramid_padding`.
        """
        maps = {}
        for (name, stream), padded in zip(self.streams.items(), inputs, strict=True):
            frames = ClipMaps.unpadded(padded, lengths)
            maps[name] = frames.with_rows(stream.first_input(frames.rows)) if stream.is_spatial else frames
        running = self.pyramids if self.training and self._runs_pyramids else ()
        for_pyramids: dict[str, list[ClipMaps]] = {name: [] for name in running}
        for index in range(BLOCKS):
            maps = {name: stream.block(index)(maps[name], settings) for name, stream in self.streams.items()}
            if self.laterals and index + 1 < BLOCKS:
                maps = {name: self.laterals[name][index](maps[self._partners[name]], maps[name]) for name in maps}
            for name, outputs in for_pyramids.items():
                outputs.append(maps[name])

        vectors = {name: one.pooled() for name, one in maps.items()}
        first = next(iter(vectors.values()))
        if JOINT in self.heads:
            vectors[JOINT] = first.with_rows(torch.cat([one.rows for one in vectors.values()], 1))
        encoded = {
            "head_states": [head(vectors[name], settings) for name, head in self.heads.items()],
            "step_padding": [~first.real()],
        }
        for name, outputs in for_pyramids.items():
            lprobs, paddings = self.pyramids[name](outputs, settings)
            encoded |= {f"{name}_pyramid_log_probs": lprobs, f"{name}_pyramid_padding": paddings}
        return encoded
