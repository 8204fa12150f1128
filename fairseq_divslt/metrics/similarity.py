"""Rates sentences by the similarity of their embeddings. It is not BLEURT, and cannot be compared with it."""

from collections.abc import Sequence
from pathlib import Path

from fairseq_divslt.metrics.diverse import SemanticMetric
from fairseq_divslt.metrics.embeddings import DEFAULT_ENCODER, embed_sentences


def similarity_metric(model: str = DEFAULT_ENCODER, device: str = "cpu") -> SemanticMetric:
    """Return a metric that is the cosine between two sentences' vectors. `model` is a Hugging Face name or a folder."""

    def rate(pairs: Sequence[tuple[str, str]]) -> list[float]:
        texts = sorted({text for pair in pairs for text in pair})
        vectors = dict(zip(texts, embed_sentences(texts, model, device), strict=True))
        return [float(vectors[reference] @ vectors[hypothesis]) for reference, hypothesis in pairs]

    return SemanticMetric("sim", Path(model).resolve().name if Path(model).is_dir() else model, rate)
