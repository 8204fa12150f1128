"""Puts a pretrained text model, encoder included, behind the DivSLT model's front end and temporal blocks."""

from typing import Any

from torch import Tensor

from fairseq_divslt.corpora.sign.corpus import CorpusSpec
from fairseq_divslt.decoding.decoders import Encoded
from fairseq_divslt.errors import UserError
from fairseq_divslt.models.sign import text_model
from fairseq_divslt.models.sign.base import SignModel, register_architecture
from fairseq_divslt.models.sign.encoder import SignEncoder
from fairseq_divslt.models.sign.front_ends import FrontEnd
from fairseq_divslt.models.sign.temporal import real_steps
from fairseq_divslt.models.sign.text_model import Mapper, TextEncoder, TextModelConfig
from fairseq_divslt.text.pretrained_model import EXAMPLE, TextModelSpec


class MappedEncoder(SignEncoder):
    """Maps a clip's steps into the `text` encoder."""

    def __init__(self, cfg: TextModelConfig, spec: CorpusSpec, text: TextEncoder) -> None:
        super().__init__(cfg, spec)
        self.mapper, self.text = Mapper(cfg.embed_dim, text.width), text

    def encode(self, x: Tensor, real: Tensor) -> Encoded:
        """Encode the steps as the text encoder would a sentence's embeddings."""
        return self.text(self.mapper(x), real)


class GlossEncoder(SignEncoder):
    """Gives glosses straight to the `text` encoder, with no front end."""

    def __init__(self, cfg: TextModelConfig, spec: CorpusSpec, text: TextEncoder) -> None:
        super().__init__(cfg, spec)
        self.front_end, self.text = FrontEnd(), text  # in place of the embeddings that other models have

    def forward(
        self, src_tokens: Tensor, src_lengths: Tensor, clip_weights: Tensor | None = None, ended: Tensor | None = None
    ) -> Encoded:
        """Encode the ids (clips, glosses), padded at the end."""
        return self.text.read_glosses(src_tokens, real_steps(src_lengths, src_tokens.size(1)))


class DivsltPretrainedModel(SignModel):
    """Joins either encoder to the text model's decoder."""

    @classmethod
    def build_model(cls, cfg: Any, task: Any) -> SignModel:
        """Refuse data and options that are for other architectures, and build the model."""
        if TextModelSpec.of(task.spec.vocabulary) is None:
            raise UserError(
                "--arch divslt_pretrained needs a text model's pieces. "
                f"Prepare the data with --vocab pretrained --pretrained-text {cfg.pretrained_text or EXAMPLE}."
            )
        if cfg.ctc_weight:
            raise UserError("--arch divslt_pretrained has no CTC head. For one, use --arch mmtlb.")
        model = super().build_model(cfg, task)
        if not any(weight.requires_grad for weight in model.parameters()):
            raise UserError("--freeze-text leaves nothing to train. Freeze less, or give --gloss-input spellings.")
        return model

    @classmethod
    def build_parts(cls, cfg: Any, spec: CorpusSpec, dictionary: Any, ctc_glosses: Any) -> tuple[SignEncoder, Any]:
        """Build the text model, and what brings the corpus's input to it."""
        text, decoder = text_model.build_text_model(cfg, spec, dictionary, spec.glosses)
        return (GlossEncoder if spec.glosses else MappedEncoder)(cfg, spec, text), decoder

    def load_pretrained(self) -> None:
        """Fetch the weights of the CNN, if there is one, and of the text model."""
        super().load_pretrained()
        text_model.load_text_model(self.cfg, self.spec, self.encoder.text, self.decoder)


register_architecture("divslt_pretrained", DivsltPretrainedModel, TextModelConfig, embed_dim=512)
