"""Declares the options that all sign models have."""

from dataclasses import dataclass
from typing import Optional

from fairseq.dataclass import FairseqDataclass

from fairseq_divslt.compat.flags import choice, flag
from fairseq_divslt.text.pretrained_pieces import DEFAULT_MBART


@dataclass
class SignModelConfig(FairseqDataclass):
    """Declares the options that all sign models have. The defaults are the DivSLT paper's."""

    inputs: Optional[str] = flag(  # noqa: UP045
        None, "which of a clip's inputs to read, with commas between: video, features, pose or gloss"
    )
    embed_dim: int = flag(1024, "width of the temporal blocks, the encoder and the decoder", least=1)
    encoder_layers: int = flag(3, "number of encoder layers")
    decoder_layers: int = flag(3, "number of decoder layers")
    dropout: float = flag(0.1, "dropout probability", least=0, most=1)
    temporal_blocks: int = flag(2, "number of temporal blocks; each halves the frame rate (not for glosses)")
    cnn: str = choice("resnet18", ("resnet18", "small", "s3d"), "the network that reads video frames")
    pretrained_cnn: str = flag("microsoft/resnet-18", "Hugging Face name or folder of ResNet-18 weights, or none")
    pretrained_s3d: str = flag("", "file of S3D's Kinetics weights, or none")
    frame_size: int = flag(224, "side of the crop that the CNN sees; frames are first resized to 8/7 of it", least=1)
    cnn_slice: int = flag(
        100, "in training, the CNN takes more frames in slices, each with its batch statistics; 0: never", least=0
    )
    sync_batch_norm: bool = flag(False, "with several workers, take batch statistics over the batches of all")
    points: str = flag("all", "the points of a pose to read: all, signing, parts or points, with commas between")
    max_frames: int = flag(300, "longer clips are subsampled to this many frames", least=1)
    max_target_positions: int = flag(1024, "most tokens in a reference or a translation", least=1)
    ctc_weight: float = flag(0.0, "weight of a CTC loss on the clips' glosses", least=0)
    mbart_init: str = choice("none", ("none", "embeddings", "decoder"), "what starts from mBART's weights")
    pretrained_mbart: str = flag(DEFAULT_MBART, "Hugging Face name or folder of the mBART for --mbart-init")
    streaming: bool = flag(False, "make the encoder causal, so that it can keep its state while frames arrive")
    stream_block: int = flag(1, "with --streaming, the steps that are encoded together and see each other", least=1)
    stream_context: int = flag(64, "with --streaming, the earlier steps that a block sees in each layer", least=0)
    prefix_share: Optional[float] = flag(  # noqa: UP045
        None, "share of the training clips that are cut short (default: 0, or 0.5 with --streaming)", least=0, below=1
    )
    prefix_target: str = choice(
        "proportional", ("proportional", "whole"), "how much of a reference a clip that is cut short must give"
    )
