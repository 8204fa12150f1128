"""`sign_graph`: graph convolutions read the body, each hand and the face, and a small Transformer reads the result."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from fairseq_divslt.compat.flags import flag
from fairseq_divslt.corpora.sign.corpus import CorpusSpec
from fairseq_divslt.errors import UserError
from fairseq_divslt.media.poses.skeleton import Skeleton
from fairseq_divslt.models.sign.base import register_architecture
from fairseq_divslt.models.sign.batch_norm import PLAIN_NORM, NormSettings, WeightedBatchNorm
from fairseq_divslt.models.sign.front_ends import Features, FrontEnd
from fairseq_divslt.models.sign.points import ROLES, choose_points, edges_among, parents_among, skeleton_for
from fairseq_divslt.models.sign.transformer import DivsltConfig, DivsltEncoder, DivsltModel

_LEAST_RADIUS = 0.01  # in shoulder widths; the points of a part that was never seen all lie in one place
_LEAST_BONE = 0.001  # in shoulder widths; the direction of a bone about as short fades to nothing


@dataclass
class GraphConfig(DivsltConfig):
    """Adds the sizes of the graph convolutions to the options of the DivSLT model."""

    graph_layers: int = flag(2, "number of graph convolutions in each part of the skeleton", least=1)
    graph_dim: int = flag(16, "width of each point's vector in the graph convolutions", least=1)


@dataclass
class SignGraphConfig(GraphConfig):
    """Adds the option that `sign_graph` has, and the gloss-based systems' graphs lack."""

    part_dropout: float = flag(0.0, "chance that training hides a clip's body, hand or face", least=0, below=1)


class GraphConvolution(nn.Module):
    """Maps each point's vector, and a weighted sum of its neighbours' vectors, to a new vector.

    The weights of that sum start as `adjacency` (points, points), and are learned for every pair of points, so that
    points which no bone joins, such as two fingertips, can come to see each other.
    """

    def __init__(self, adjacency: Tensor, inputs: int, outputs: int) -> None:
        super().__init__()
        self.adjacency = nn.Parameter(adjacency.clone())
        self.of_point = nn.Linear(inputs, outputs, bias=False)
        self.of_neighbours = nn.Linear(inputs, outputs, bias=False)
        self.bias = nn.Parameter(torch.zeros(len(adjacency), 1, outputs))

    def forward(self, x: Tensor) -> Tensor:
        """Map (points, frames, inputs) to (points, frames, outputs). With points first, each product is one call."""
        neighbours = (self.adjacency @ x.flatten(1)).view(x.shape)
        return self.of_point(x).add_(self.of_neighbours(neighbours)).add_(self.bias).relu_()


class PartGraph(nn.Module):
    """Reads the `points` of one part of the skeleton: the body, a hand, or the face, as `role` says.

    A point's *measures* are its place, its place within the shape of a hand or a face, and the direction of its bone
    in the body or a hand.
    """

    points: Tensor
    parents: Tensor

    def __init__(self, cfg: GraphConfig, skeleton: Skeleton, points: Sequence[int], role: str) -> None:
        super().__init__()
        self.register_buffer("points", torch.tensor(points))
        self.register_buffer("parents", torch.tensor(parents_among(skeleton, points)))
        self._has_shape, self._has_bones = role != "body", role != "face"
        adjacency = torch.zeros(len(points), len(points))
        for one, other in edges_among(skeleton, points):
            adjacency[one, other] = 1
        adjacency /= adjacency.sum(1, keepdim=True).clamp(min=1)
        measures = skeleton.axes * (1 + self._has_shape + self._has_bones)
        self.standardise = Features(len(points) * measures)
        widths = [measures + 1, *[cfg.graph_dim] * (cfg.graph_layers - 1)]
        self.layers = nn.ModuleList(GraphConvolution(adjacency, width, cfg.graph_dim) for width in widths)
        self.output = nn.Linear(len(points) * cfg.graph_dim, cfg.embed_dim, bias=False)
        self.norm = WeightedBatchNorm(cfg.embed_dim)

    def forward(self, poses: Tensor, settings: NormSettings) -> Tensor:
        """Map the whole skeleton's (frames, points, values) to (frames, --embed-dim)."""
        part = poses.index_select(1, self.points)
        places, seen = part[..., :-1], part[..., -1:]
        shape = [shape_of(places)] if self._has_shape else []
        bones = [bone_directions(places, self.parents)] if self._has_bones else []
        measures = torch.cat([places, *shape, *bones], 2)
        measures = self.standardise(measures.flatten(1), settings).view(measures.shape)
        x = torch.cat([measures, 1 - seen.to(measures.dtype)], 2).transpose(0, 1).contiguous()
        for depth, layer in enumerate(self.layers):
            x = x + layer(x) if depth else layer(x)
        return self.norm(self.output(x.transpose(0, 1).flatten(1)), settings)


def shape_of(places: Tensor) -> Tensor:
    """Normalise (frames, points, axes) by each frame's own centre and radius, so that a handshape is one anywhere.

    Points that were never seen lie at the origin. They count for nothing, and stay there.
    """
    known = (places != 0).any(2, keepdim=True)
    count = known.sum(1, keepdim=True).clamp(min=1)
    centred = (places - places.sum(1, keepdim=True) / count) * known
    return centred / (centred.square().sum((1, 2), keepdim=True) / count).sqrt().clamp(min=_LEAST_RADIUS)


def bone_directions(places: Tensor, parents: Tensor) -> Tensor:
    """Return the unit vector from each point's parent to it, which is the same for a signer of any size and build.

    It is zero for a point that is its own parent, and where either of the two was never seen.
    """
    starts = places.index_select(1, parents)
    bones = (places - starts) * ((places != 0).any(2, keepdim=True) & (starts != 0).any(2, keepdim=True))
    return bones / (bones.square().sum(2, keepdim=True) + _LEAST_BONE**2).sqrt()


class PoseGraph(FrontEnd):
    """Adds up what a graph of each part of the skeleton makes of a frame."""

    def __init__(self, cfg: GraphConfig, skeleton: Skeleton) -> None:
        super().__init__()
        self.width, self._values_per_point = cfg.embed_dim, skeleton.values_per_point
        chosen = set(choose_points(skeleton, cfg.points))
        self.parts = nn.ModuleDict()
        for role in ROLES:
            if points := [point for point in skeleton.indices(role) if point in chosen]:
                self.parts[role] = PartGraph(cfg, skeleton, points, role)

    def forward(self, features: Tensor, settings: NormSettings = PLAIN_NORM, shares: Tensor | None = None) -> Tensor:
        """Map (frames, points * values) to (frames, --embed-dim). `shares` (parts, frames) weighs the parts."""
        poses = features.float().unflatten(1, (-1, self._values_per_point))
        vectors = torch.stack([part(poses, settings) for part in self.parts.values()])
        return (vectors if shares is None else vectors * shares[:, :, None].to(vectors.dtype)).sum(0).relu()


class GraphEncoder(DivsltEncoder):
    """Is the DivSLT model's encoder, with the graphs as its front end. It reads poses, and no other input."""

    def __init__(self, cfg: SignGraphConfig, spec: CorpusSpec) -> None:
        super().__init__(cfg, spec)
        graphs: Any = self.front_end
        if cfg.part_dropout and len(graphs.parts) == 1:
            raise UserError("--part-dropout would hide whole clips, since the model reads only one part. Leave it out.")
        self._part_dropout = nn.Dropout(cfg.part_dropout)

    def build_front_end(self, cfg: Any, spec: CorpusSpec) -> FrontEnd:
        """Build the graphs of the corpus's skeleton."""
        return PoseGraph(cfg, skeleton_for("--arch sign_graph", spec))

    def read_frames(self, frames: Tensor, lengths: Tensor, settings: NormSettings) -> Tensor:
        """Read the poses. In training, a part is dropped for a whole clip, so that no other frame stands in for it."""
        graphs: Any = self.front_end
        shares = self._part_dropout(torch.ones(len(graphs.parts), len(lengths), device=frames.device))
        return graphs(frames, settings.for_rows(lengths), shares.repeat_interleave(lengths, 1))


_SIZES = {"embed_dim": 96, "ffn_embed_dim": 192, "attention_heads": 4, "encoder_layers": 1, "decoder_layers": 1}
_DEFAULTS = {"points": "signing", "dropout": 0.0, "temporal_blocks": 1, "positions": "sinusoidal"}
register_architecture("sign_graph", DivsltModel, SignGraphConfig, GraphEncoder, **_SIZES, **_DEFAULTS)
