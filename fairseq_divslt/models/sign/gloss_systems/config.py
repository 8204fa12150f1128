"""Declares and checks the options of `mmtlb` and `two_stream`."""

from dataclasses import dataclass
from typing import Any, Optional

from fairseq_divslt.compat.flags import choice, flag
from fairseq_divslt.models.sign.graph import GraphConfig
from fairseq_divslt.models.sign.text_model import TextModelConfig

BLOCKS = 4


@dataclass
class GlossSystemConfig(TextModelConfig, GraphConfig):
    """Adds the options of the streams, the heads and the steps of training. The defaults are TwoStream-SLT's."""

    step: str = choice("joint", ("sign_to_gloss", "gloss_to_text", "joint"), "what is built and trained")
    start_from: Optional[str] = flag(  # noqa: UP045
        None, "checkpoints of earlier steps, joined by ':', each of which gives the parts that it has"
    )
    temporal_blocks: int = flag(2, "blocks of a stream that halve the frame rate", least=0, most=BLOCKS)
    text_lr_scale: float = flag(1.0, "the text models learn at --lr times this", least=0)
    pose_network: str = choice("s3d", ("s3d", "graph", "plain"), "what reads poses; S3D reads them as heat maps")
    heat_map_size: int = flag(112, "side of the heat map in which each point is drawn for S3D", least=1)
    head_dim: int = flag(512, "width of the heads, and of a stream that is not S3D", least=1)
    head_ffn_dim: int = flag(2048, "inner width of a head's two convolutions", least=1)
    head_dropout: float = flag(0.1, "dropout probability in the heads", least=0, below=1)
    freeze_video_blocks: int = flag(0, "blocks over video or features that stay as they start", least=0, most=BLOCKS)
    freeze_pose_blocks: int = flag(0, "the same for the blocks that read poses", least=0, most=BLOCKS)
    video_pyramid_weight: float = flag(0.2, "weight of the CTC losses of the pyramid over video or features", least=0)
    pose_pyramid_weight: float = flag(0.5, "the same for poses; 0 builds no pyramid", least=0)
    no_lateral: bool = flag(False, "with two inputs, leave out the connections between their streams")
    no_joint_head: bool = flag(False, "with two inputs, leave out the head that reads both streams")
    distillation_weight: float = flag(1.0, "weight of the loss by which the heads' mean teaches each head", least=0)
    translators: Optional[str] = flag(  # noqa: UP045
        None, "the heads that get a translator, with commas between: video, features, pose or joint (default: all)"
    )


def frozen_blocks(cfg: Any, stream: str) -> int:
    """Return how many blocks of the stream with this name are frozen."""
    return int(cfg.freeze_pose_blocks if stream == "pose" else cfg.freeze_video_blocks)
