"""Starts a text model from the weights of the pretrained one, cut to the corpus's vocabulary."""

import logging
from typing import Any

import torch
from torch import Tensor

from fairseq_divslt.compat.pretrained import load_tokenizer, loading_pretrained
from fairseq_divslt.corpora.sign.corpus import CorpusSpec
from fairseq_divslt.errors import UserError
from fairseq_divslt.models.sign.text_model.config import TextModelConfig
from fairseq_divslt.text.pretrained_model import EXAMPLE, TextModelSpec, describe_sizes, find_piece
from fairseq_divslt.text.vocabulary import SPECIALS

logger = logging.getLogger(__name__)

_HINT = "If it has moved, give its place as --pretrained-text. To go on from a checkpoint without it, give none."


@torch.no_grad()
def load_text_model(cfg: TextModelConfig, spec: CorpusSpec, encoder: Any, decoder: Any) -> None:
    """Fetch the pretrained weights into what `build_text_model` built, unless it starts at random."""
    text_spec = TextModelSpec.of(spec.vocabulary)
    if not text_spec or cfg.pretrained_text.lower() == "none":
        return
    name = cfg.pretrained_text or text_spec.name
    model, ids = _fetch(name, text_spec)
    pieces: Any = spec.vocabulary.subwords
    names = [*text_spec.specials, *map(pieces.original, spec.vocabulary.symbols[len(SPECIALS) :])]
    rows = [find_piece(piece, ids) for piece in names]
    if cfg.pretrained_text and any(row is None and len(piece) > 1 for piece, row in zip(names, rows, strict=True)):
        raise UserError(f"{name} has other pieces than {text_spec.name}. Prepare the data with the one to train.")

    for ours, theirs in ((encoder, model.get_encoder()), (decoder, model.get_decoder())):
        ours.transformer.load_state_dict({**theirs.state_dict(), "embed_tokens.weight": decoder.embed_tokens.weight})
    _copy_rows(decoder.embed_tokens.weight, model.get_input_embeddings().weight, rows)
    _copy_rows(decoder.output_projection.weight, model.get_output_embeddings().weight, rows)
    if decoder.output_projection.bias is not None:
        _copy_rows(decoder.output_projection.bias, model.final_logits_bias[0], rows)
    encoder.follow_embeddings()
    logger.info("loaded the text model from %s, with %d of its pieces", name, len(rows) - rows.count(None))


def _fetch(name: str, prepared: TextModelSpec) -> tuple[Any, dict[str, int]]:
    """Return the model `name`, which must have the `prepared` one's sizes, and the ids of its pieces."""
    with loading_pretrained("the text model", name, EXAMPLE, _HINT) as transformers, torch.random.fork_rng(devices=[]):
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        sizes = describe_sizes(config)
        if (config.model_type, *sizes) != (prepared.model_type, prepared.sizes, prepared.output_scale):
            raise UserError(
                f"{name} has other sizes than {prepared.name}, for which the data was prepared. "
                f"Prepare it with --pretrained-text {name}."
            )
        model, report = transformers.AutoModelForSeq2SeqLM.from_pretrained(
            name, trust_remote_code=False, output_loading_info=True
        )
        if missing := sorted(set(report["missing_keys"]) - {"final_logits_bias"}):
            raise ValueError(f"it lacks {missing[0]}")
        return model.float(), load_tokenizer(transformers, name).get_vocab()


def _copy_rows(ours: Tensor, theirs: Tensor, rows: list[int | None]) -> None:
    """Copy the `rows` of `theirs`. A piece that has none is drawn with the mean and the spread of the others."""
    known = theirs[[row for row in rows if row is not None]]
    ours.copy_(known.mean(0) + known.std(0) * torch.randn_like(ours))
    ours[torch.tensor([row is not None for row in rows])] = known
