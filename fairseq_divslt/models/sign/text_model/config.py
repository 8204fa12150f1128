"""Declares the options of the architectures that have a text model."""

from dataclasses import dataclass

from fairseq.dataclass.constants import StrEnum

from fairseq_divslt.compat.options import option
from fairseq_divslt.models.sign.transformer import DivsltConfig


class GlossInput(StrEnum):
    """Lists the choices of --gloss-input."""

    spellings = "spellings"
    pieces = "pieces"


@dataclass
class TextModelConfig(DivsltConfig):
    """Adds the text model's options to a Transformer's, whose sizes count only if it is not a pretrained one."""

    pretrained_text: str = option(
        "", "Hugging Face name or folder of the text model's weights, or none (default: the prepared data's)"
    )
    freeze_text: str = option(
        "",
        "parts of the text model that are not trained, with commas between: embeddings, encoder, decoder, or the "
        "lowest N layers, as in encoder:4",
    )
    gloss_input: GlossInput = option(
        "spellings",
        "how the text model reads a gloss: by an embedding of its own, which starts from those of its spelling, or "
        "as the pieces of its spelling",
    )
