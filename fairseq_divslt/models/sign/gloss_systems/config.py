"""Declares and checks the options of `mmtlb` and `two_stream`."""

import logging
from dataclasses import dataclass
from typing import Any, Optional

from fairseq.dataclass.constants import StrEnum

from fairseq_divslt.compat.options import option
from fairseq_divslt.errors import UserError
from fairseq_divslt.models.sign.graph import GraphConfig
from fairseq_divslt.models.sign.text_model import TextModelConfig

logger = logging.getLogger(__name__)

BLOCKS = 4


class Step(StrEnum):
    """Lists the choices of --step, in the order in which the papers train."""

    sign_to_gloss = "sign_to_gloss"
    gloss_to_text = "gloss_to_text"
    joint = "joint"


class PoseNetwork(StrEnum):
    """Lists the choices of --pose-network."""

    s3d = "s3d"
    graph = "graph"
    plain = "plain"


@dataclass
class GlossSystemConfig(TextModelConfig, GraphConfig):
    """Adds the options of the streams, the heads and the steps of training. The defaults are TwoStream-SLT's."""

    step: Step = option("joint", "what is built and trained: the recogniser, the translator of glosses, or both")
    start_from: Optional[str] = option(  # noqa: UP045 - fairseq cannot read `|`
        None, "checkpoints of earlier steps, joined by ':', each of which gives the parts that it has"
    )
    text_lr_scale: float = option(1.0, "the text models learn at --lr times this")
    pose_network: PoseNetwork = option("s3d", "what reads poses: S3D on heat maps, graphs, or the plain coordinates")
    heat_map_size: int = option(112, "side of the heat map in which each point is drawn for S3D")
    head_dim: int = option(512, "width of the heads, and of a stream that is not S3D")
    head_ffn_dim: int = option(2048, "inner width of a head's two convolutions")
    head_dropout: float = option(0.1, "dropout probability in the heads")
    freeze_video_blocks: int = option(0, "how many of the four blocks that read video or features stay as they start")
    freeze_pose_blocks: int = option(0, "the same for the blocks that read poses")
    video_pyramid_weight: float = option(0.2, "weight of the CTC losses on the pyramid over video or features")
    pose_pyramid_weight: float = option(0.5, "the same for poses; 0 builds no pyramid")
    no_lateral: bool = option(False, "with two inputs, leave out the connections between their streams")
    no_joint_head: bool = option(False, "with two inputs, leave out the head that reads both streams")
    distillation_weight: float = option(1.0, "weight of the loss by which the heads' mean prediction teaches each")
    translators: Optional[str] = option(  # noqa: UP045
        None, "the heads that get a translator, with commas between: video, features, pose or joint (default: all)"
    )


def check_options(cfg: Any) -> None:
    """Refuse values that have no meaning."""
    for name in ("heat_map_size", "head_dim", "head_ffn_dim"):
        if getattr(cfg, name) < 1:
            raise UserError(f"{_flag(name)} must be at least 1, not {getattr(cfg, name)}.")
    for name in ("text_lr_scale", "video_pyramid_weight", "pose_pyramid_weight", "distillation_weight"):
        if not getattr(cfg, name) >= 0:
            raise UserError(f"{_flag(name)} cannot be negative ({getattr(cfg, name)}).")
    for name in ("freeze_video_blocks", "freeze_pose_blocks", "temporal_blocks"):
        if not 0 <= getattr(cfg, name) <= BLOCKS:
            raise UserError(f"{_flag(name)} must be from 0 to {BLOCKS}, not {getattr(cfg, name)}.")
    if not 0 <= cfg.head_dropout < 1:
        raise UserError(f"--head-dropout must be from 0 to below 1, not {cfg.head_dropout}.")
    if cfg.step == "sign_to_gloss" and not cfg.ctc_weight:
        raise UserError("--step sign_to_gloss trains by CTC alone, and so needs a --ctc-weight above 0.")


def frozen_blocks(cfg: Any, stream: str) -> int:
    """Return how many blocks of the stream with this name are frozen."""
    return int(cfg.freeze_pose_blocks if stream == "pose" else cfg.freeze_video_blocks)


def warn_of_idle_options(cfg: Any, streams: list[str]) -> None:
    """Name the options that have no effect on a model of these `streams`. Steps share them, so it only warns."""
    if len(streams) > 1:
        return
    idle = ["no_lateral", "no_joint_head"]
    if not frozen_blocks(cfg, streams[0]):
        idle += ["freeze_video_blocks", "freeze_pose_blocks"]
    for name in idle:
        if getattr(cfg, name):
            logger.warning("%s has no effect on a model that reads only %s", _flag(name), streams[0])


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"
