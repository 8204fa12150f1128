"""Keeps the parts of a text model that --freeze-text names from being trained."""

import re
from typing import Any

from fairseq_divslt.errors import UserError


def freeze(parts: str, encoder: Any, decoder: Any) -> None:
    """Freeze `parts`, such as "embeddings,encoder:4". The embeddings of glosses are new, and always train."""
    embeddings = [*decoder.embed_tokens.parameters(), *decoder.output_projection.parameters()]
    for part in filter(None, re.split(r"[,\s]+", parts.lower())):
        if part == "embeddings":
            weights = embeddings
        elif side := re.fullmatch(r"(encoder|decoder)(?::(\d+))?", part):
            whole, layers = (encoder if side[1] == "encoder" else decoder).parts()
            if side[2] and int(side[2]) > len(layers):
                raise UserError(f"--freeze-text {part}: the text model's {side[1]} has only {len(layers)} layers.")
            modules = layers[: int(side[2])] if side[2] else [whole]
            weights = list({weight for module in modules for weight in module.parameters()} - set(embeddings))
        else:
            raise UserError(
                f"--freeze-text takes embeddings, encoder, decoder, encoder:N and decoder:N, and not {part!r}."
            )
        for weight in weights:
            weight.requires_grad_(False)
