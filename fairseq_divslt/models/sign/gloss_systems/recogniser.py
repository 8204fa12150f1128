"""The visual half of a gloss-based system: one or two streams, the connections between them, and their heads."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from fairseq_divslt.corpora.sign.corpus import CorpusSpec
from fairseq_divslt.decoding.decoders import Encoded
from fairseq_divslt.models.sign.batch_norm import NormSettings
from fairseq_divslt.models.sign.clip_maps import ClipMaps
from fairseq_divslt.models.sign.gloss_systems.config import BLOCKS, frozen_blocks
from fairseq_divslt.models.sign.gloss_systems.heads import Head
from fairseq_divslt.models.sign.gloss_systems.lateral import Lateral
from fairseq_divslt.models.sign.gloss_systems.pyramid import Pyramid
from fairseq_divslt.models.sign.gloss_systems.streams import build_stream

JOINT = "joint"  # the name of the head that reads both streams. The other heads have their inputs' names.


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
        self._frozen = self._frozen_parts(cfg)
        for part in self._frozen:
            part.requires_grad_(False)

    def _frozen_parts(self, cfg: Any) -> list[nn.Module]:
        """List the frozen blocks, and the connections that lead into them."""
        parts = []
        for name, stream in self.streams.items():
            count = frozen_blocks(cfg, name)
            parts += [stream.block(index) for index in range(count)]
            if name in self.laterals:
                parts += self.laterals[name][: max(count - 1, 0)]
        return parts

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
            maps[name] = ClipMaps(stream.first_input(ClipMaps.unpadded(padded, lengths).rows), lengths)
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
