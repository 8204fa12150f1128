"""The metrics that need a model: the similarity of sentence vectors from a Hugging Face encoder, and BLEURT.

BLEURT-20 and its distilled forms come as the PyTorch checkpoints that bleurt-pytorch publishes. Such a checkpoint is
transformers' RemBERT with one output, under other names. Its own package does not import beside transformers 5, so the
weights are renamed here. Pairs are encoded as Google's BLEURT encodes them.
"""

import hashlib
import json
import pickle
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import sentencepiece
import torch
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence
from tqdm import tqdm

from fairseq_divslt.compat.devices import find_device
from fairseq_divslt.compat.pretrained import load_tokenizer, loading_pretrained
from fairseq_divslt.errors import UserError, import_extra, logger
from fairseq_divslt.metrics.diverse import SemanticMetric

DEFAULT_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_BATCH, _BATCH_TOKENS = 64, 4096  # sentences for the encoder, and tokens for BLEURT
_CURE = "Name the PyTorch form of BLEURT-20, such as lucadiliello/BLEURT-20, or a folder that holds its files."
_SIZES = (  # that a BLEURT checkpoint must state
    *("embedding_size", "vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads"),
    *("max_position_embeddings", "type_vocab_size"),
)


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


def bleurt_metric(checkpoint: str, device: str = "cpu") -> SemanticMetric:
    """Load BLEURT as a metric for `divslt score`. `checkpoint` is a Hugging Face name or a folder."""
    model = Bleurt(checkpoint, device)
    name = Path(checkpoint).resolve().name if Path(checkpoint).is_dir() else checkpoint
    return SemanticMetric("bleurt", f"{name}@{model.fingerprint}", model.rate)


class Bleurt:
    """Rates hypotheses against references with the BLEURT-20 model in `checkpoint`, a Hugging Face name or a folder."""

    def __init__(self, checkpoint: str, device: str = "cpu") -> None:
        transformers = import_extra("transformers", "pretrained")
        if (Path(checkpoint) / "saved_model.pb").exists():
            raise UserError(f"{checkpoint} is a TensorFlow checkpoint. {_CURE}")
        if Path(checkpoint).is_file():
            raise UserError(f"{checkpoint} is a file. {_CURE}")
        config = transformers.RemBertConfig(**_read_config(checkpoint), num_labels=1, use_cache=False)
        self._pieces = _read_pieces(checkpoint, config.vocab_size)
        self._limit = config.max_position_embeddings
        self._model = _read_model(transformers, checkpoint, config)
        # A hash of the output layer tells checkpoints apart, whatever their folders are called.
        self.fingerprint = hashlib.sha256(self._model.classifier.weight.detach().numpy().tobytes()).hexdigest()[:8]
        self._model.to(find_device(device))

    @torch.no_grad()
    def rate(self, pairs: Sequence[tuple[str, str]]) -> list[float]:
        """Return a score for each (reference, hypothesis), from about 0 to 1."""
        split = [(self._pieces.encode(reference), self._pieces.encode(hypothesis)) for reference, hypothesis in pairs]
        if cut := sum(len(first) + len(second) + 3 > self._limit for first, second in split):
            logger.warning("BLEURT reads %d pieces of a pair; %d longer pairs are cut short", self._limit, cut)
        encoded = [self._encode(*pair) for pair in split]
        order = sorted(range(len(pairs)), key=lambda index: -len(encoded[index]))
        ratings = torch.empty(len(pairs))
        with tqdm(desc="BLEURT", total=len(pairs), unit="pair", leave=False, disable=None) as progress:
            while order:
                size = max(1, _BATCH_TOKENS // len(encoded[order[0]]))
                batch, order = order[:size], order[size:]
                ids, segments, mask = pad_sequence([encoded[n] for n in batch], True).to(self._model.device).unbind(2)
                ratings[batch] = self._model(ids, attention_mask=mask, token_type_ids=segments).logits[:, 0].cpu()
                progress.update(len(batch))
        return ratings.tolist()

    def _encode(self, reference: list[int], hypothesis: list[int]) -> torch.Tensor:
        """Return each token's id, segment and attention mask, with shape (length, 3).

        If the pair is too long, the longer sentence loses its end first; on a tie, the hypothesis does.
        """
        room = self._limit - 3
        reference = reference[: max(room - len(hypothesis), (room + 1) // 2)]
        hypothesis = hypothesis[: room - len(reference)]
        start, end = self._pieces.piece_to_id("[CLS]"), self._pieces.piece_to_id("[SEP]")
        segments = ([start, *reference, end], [*hypothesis, end])
        return torch.tensor([(piece, segment, 1) for segment, pieces in enumerate(segments) for piece in pieces])


def _find(checkpoint: str, *names: str) -> Path:
    """Return the first of the files `names` that the checkpoint has, fetching it if it is on the Hugging Face Hub."""
    from transformers.utils import cached_file

    reason = ""
    for name in names:
        try:
            if found := cached_file(checkpoint, name):
                return Path(found)
        except (OSError, ValueError) as error:
            reason = "" if Path(checkpoint).is_dir() else f" ({str(error).splitlines()[0]})"
    raise UserError(f"{checkpoint}: cannot get {' or '.join(names)}{reason}. {_CURE}")


def _read_config(checkpoint: str) -> dict[str, Any]:
    path = _find(checkpoint, "config.json")
    try:
        stored = dict(json.loads(path.read_text(encoding="utf-8")))
    except (ValueError, TypeError) as error:
        raise UserError(f"{path} is damaged ({error}). Download it again.") from None
    # The English-only BLEURTs of 2020 have the same model_type, and no embedding_size.
    if stored.get("model_type") != "bleurt" or not all(stored.get(name) for name in _SIZES):
        raise UserError(f"{path} does not describe a BLEURT-20 model. {_CURE}")
    kept = {name: stored[name] for name in (*_SIZES, "hidden_act", "layer_norm_eps") if name in stored}
    return {"input_embedding_size": kept.pop("embedding_size"), **kept, "bos_token_id": None, "eos_token_id": None}


def _read_pieces(checkpoint: str, vocab_size: int) -> sentencepiece.SentencePieceProcessor:
    path = _find(checkpoint, "spm.model")
    try:
        pieces = sentencepiece.SentencePieceProcessor(model_file=str(path))
    except (OSError, RuntimeError):
        raise UserError(f"{path} is not a SentencePiece model. Download it again.") from None
    if len(pieces) > vocab_size or any(pieces.is_unknown(pieces.piece_to_id(mark)) for mark in ("[CLS]", "[SEP]")):
        raise UserError(f"{path} is not this model's vocabulary. {_CURE}")
    return pieces


def _read_model(transformers: Any, checkpoint: str, config: Any) -> Any:
    import safetensors.torch

    path = _find(checkpoint, "model.safetensors", "pytorch_model.bin")
    try:
        if path.suffix == ".safetensors":
            stored = safetensors.torch.load_file(path)
        else:
            stored = torch.load(path, map_location="cpu", weights_only=True)
    except (safetensors.SafetensorError, pickle.UnpicklingError, EOFError, OSError, RuntimeError):
        raise UserError(f"{path} is cut short, or holds something other than weights. Download it again.") from None
    weights = {
        name.replace("bleurt.", "rembert.").replace("embedding_projection", "embedding_hidden_mapping_in"): tensor
        for name, tensor in stored.items()
        if not name.endswith("_ids")  # counters that older versions of transformers saved
    }
    with torch.device("meta"):  # half a billion random weights would take longer to draw than these do to read
        model = transformers.RemBertForSequenceClassification(config)
    try:
        model.load_state_dict(weights, assign=True)
    except RuntimeError as error:
        reason = str(error).splitlines()[1].strip()[:150]
        raise UserError(f"{path} does not fit its config.json ({reason}). {_CURE}") from None
    model.rembert.embeddings.position_ids = torch.arange(config.max_position_embeddings)[None]
    return model.float().eval()
