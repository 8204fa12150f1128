"""Computes sentence vectors with a Hugging Face sentence encoder, and rates sentences by their similarity."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch.nn import functional

from fairseq_divslt.compat.devices import find_device
from fairseq_divslt.compat.pretrained import load_tokenizer, loading_pretrained
from fairseq_divslt.metrics.diverse import SemanticMetric

DEFAULT_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_BATCH = 64


@torch.no_grad()
def embed_sentences(texts: Sequence[str], model: str = DEFAULT_ENCODER, device: str = "cpu") -> torch.Tensor:
    """Return a unit vector for each of `texts`, with shape (texts, width), on the CPU.

    A vector is the mean of the encoder's last states over the text's tokens. `model` is a Hugging Face name or a
    folder. A text is cut to as many tokens as the encoder reads.
    """
    with loading_pretrained("the sentence encoder", model, DEFAULT_ENCODER) as transformers:
        with torch.random.fork_rng(devices=[]):
            encoder = transformers.AutoModel.from_pretrained(model, trust_remote_code=False)
        tokeniser = load_tokenizer(transformers, model)
    encoder = encoder.float().to(find_device(device)).eval()
    limit = min(tokeniser.model_max_length, getattr(encoder.config, "max_position_embeddings", 512))

    distinct = sorted(set(texts), key=lambda text: (len(text), text))
    vectors = torch.empty(len(distinct), encoder.config.hidden_size)
    for start in range(0, len(distinct), _BATCH):
        batch = distinct[start : start + _BATCH]
        tokens = tokeniser(batch, padding=True, truncation=True, max_length=limit, return_tensors="pt")
        tokens = tokens.to(encoder.device)
        summed = (encoder(**tokens).last_hidden_state * tokens["attention_mask"][..., None]).sum(1)
        vectors[start : start + _BATCH] = functional.normalize(summed, dim=1)
    row = {text: index for index, text in enumerate(distinct)}
    return vectors[[row[text] for text in texts]]


def similarity_metric(model: str = DEFAULT_ENCODER, device: str = "cpu") -> SemanticMetric:
    """Return a metric that is the cosine between two sentences' vectors. `model` is a Hugging Face name or a folder."""

    def rate(pairs: Sequence[tuple[str, str]]) -> list[float]:
        texts = sorted({text for pair in pairs for text in pair})
        vectors = dict(zip(texts, embed_sentences(texts, model, device), strict=True))
        return [float(vectors[reference] @ vectors[hypothesis]) for reference, hypothesis in pairs]

    return SemanticMetric("sim", Path(model).resolve().name if Path(model).is_dir() else model, rate)
