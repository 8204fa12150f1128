"""Declares the options that all sign models have."""

from dataclasses import dataclass
from typing import Optional

from fairseq.dataclass.constants import StrEnum

from fairseq_divslt.compat.options import option
from fairseq_divslt.models.sign.streaming import StreamingConfig
from fairseq_divslt.text.pretrained_pieces import DEFAULT_MBART


class Cnn(StrEnum):
    """Lists the choices of --cnn."""

    resnet18 = "resnet18"
    small = "small"
    s3d = "s3d"


class MbartInit(StrEnum):
    """Lists the choices of --mbart-init."""

    none = "none"
    embeddings = "embeddings"
    decoder = "decoder"


@dataclass
class SignModelConfig(StreamingConfig):
    """Declares the options that all sign models have. The defaults are the DivSLT paper's."""

    inputs: Optional[str] = option(  # noqa: UP045 - fairseq cannot read `|`
        None, "which of a clip's inputs to read, with commas between: video, features, pose or gloss"
    )
    embed_dim: int = option(1024, "width of the temporal blocks, the encoder and the decoder")
    encoder_layers: int = option(3, "number of encoder layers")
    decoder_layers: int = option(3, "number of decoder layers")
    dropout: float = option(0.1, "dropout probability")
    temporal_blocks: int = option(2, "number of temporal blocks; each halves the frame rate (not for glosses)")
    cnn: Cnn = option("resnet18", "the network that reads video frames")
    pretrained_cnn: str = option("microsoft/resnet-18", "Hugging Face name or folder of ResNet-18 weights, or none")
    pretrained_s3d: str = option("", "file of S3D's Kinetics weights, or none")
    frame_size: int = option(224, "side of the crop that the CNN sees; frames are first resized to 8/7 of it")
    cnn_slice: int = option(
        100, "in training, the CNN takes more frames than this in slices, each with its own batch statistics; 0: never"
    )
    sync_batch_norm: bool = option(False, "with several workers, take batch statistics over the batches of all")
    points: str = option("all", "the points of a pose to read: all, signing, parts or points, with commas between")
    max_frames: int = option(300, "longer clips are subsampled to this many frames")
    max_target_positions: int = option(1024, "most tokens in a reference or a translation")
    ctc_weight: float = option(0.0, "weight of a CTC loss on the clips' glosses")
    mbart_init: MbartInit = option("none", "what starts from mBART's weights")
    pretrained_mbart: str = option(DEFAULT_MBART, "Hugging Face name or folder of the mBART for --mbart-init")
